#include <array>

#include "import/common/elementwise.hpp"
#include "import/common/layers.hpp"
#include "import/common/layout.hpp"
#include "import/tensorflow/op_table.hpp"
#include "import/tensorflow/patterns.hpp"
#include "import/tensorflow/training.hpp"

namespace cuboid::importer::tensorflow {
namespace {

void import_fused_batch_norm(Call& call) {
  call.accept("exponential_avg_factor");  // it is for the running statistics, which are not offered
  const Value x = call.input(0);
  const std::string_view format = call.string("data_format", "NHWC");
  if (format != "NHWC" && format != "NDHWC" && format != "NCHW" && format != "NCDHW") {
    call.refuse_attribute("data_format", format);
  }
  const int axis = checked_axis(format.ends_with('C') ? -1 : 1, x.rank());
  const auto per_channel = [&](int index) { return along_axis(call.input(index), axis, x.rank()); };
  const double epsilon = call.real("epsilon", 0.0001F);
  if (!call.flag("is_training", true)) {
    call.add_result(batch_normalise(x, {per_channel(3), per_channel(4), epsilon}, per_channel(1),
                                    per_channel(2)));
    return;
  }

  // Keras 2 writes a layer norm so: each row is a channel of a batch of one.
  const bool is_layer_norm = axis == 1 && x.extent(0) == Dim(1) && x.extent(-1) == Dim(1);
  if (!is_layer_norm) call.warn(std::string(kTrainingNormWarning));
  std::vector<int> axes = axis_range(0, x.rank());
  axes.erase(axes.begin() + axis);
  const Value normed = call.builder().add(Norm{.axes = axes, .epsilon = epsilon}, {x});
  const auto unless_all = [&](int index, double idle) {
    const std::optional<Value> fill = fill_of(call.input(index));
    return fill && is_filled_with(*fill, idle) ? std::nullopt : std::optional(per_channel(index));
  };
  call.add_result(affine(normed, unless_all(1, 1), unless_all(2, 0)));
}

void import_global_batch_norm(Call& call) {
  const Value x = call.input(0);
  const Value scale =
      call.flag("scale_after_normalization") ? call.input(4) : call.builder().scalar(1, x.type());
  call.add_result(batch_normalise(x, {call.input(1), call.input(2), call.real("variance_epsilon")},
                                  scale, call.input(3)));
}

// The channels are pooled as one more spatial axis.
void import_lrn(Call& call) {
  const DType type = call.input(0).type();
  const Value x = cast(call.input(0), working_type(type));
  const int64_t radius = call.integer("depth_radius", 5);
  if (x.rank() != 4 || radius < 0 || radius > INT32_MAX) fail("it needs rank 4, and a sane radius");
  const double bias = call.real("bias", 1);
  const double alpha = call.real("alpha", 1);
  const double beta = call.real("beta", 0.5);
  Window window(3);
  window.back() = {.size = (2 * radius) + 1, .pad_before = radius, .pad_after = radius};
  check_window(window);
  const Value sums = call.builder().add(Pool{Pool::Kind::kSum, window}, {unsqueeze(x * x, {4})});
  call.add_result(map(x, reshape(sums, x.shape()), [&](Scalar v, Scalar sum) {
    return (v * power((sum * alpha) + bias, -beta)).cast(type);
  }));
}

constexpr auto kOps = std::to_array<OpEntry>({
    {"BatchNormWithGlobalNormalization", import_global_batch_norm},
    {"FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3", import_fused_batch_norm,
     "y batch_mean batch_variance reserve_space_1 reserve_space_2 reserve_space_3"},
    {"LRN", import_lrn},
});

}  // namespace

OpList norm_ops() { return kOps; }

}  // namespace cuboid::importer::tensorflow
