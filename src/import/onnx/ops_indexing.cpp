#include <algorithm>
#include <array>

#include "import/common/counts.hpp"
#include "import/common/elementwise.hpp"
#include "import/common/indexing.hpp"
#include "import/common/layout.hpp"
#include "import/onnx/op_table.hpp"

namespace cuboid::importer::onnx {
namespace {

using Combine = Scatter::Combine;

void import_gather(Call& call) {
  const Value data = call.input(0);
  call.set_result(take(data, call.input(1), call.axis(0, data.rank())));
}

void import_gather_elements(Call& call) {
  const Value data = call.input(0);
  call.set_result(gather_elements(data, call.input(1), call.axis(0, data.rank())));
}

void import_gather_nd(Call& call) {
  const int64_t batch_axes = std::clamp<int64_t>(call.integer("batch_dims", 0), -1, kMaxRank);
  call.set_result(gather_nd(call.input(0), call.input(1), static_cast<int>(batch_axes)));
}

// Applies the node's reduction through `scatter`, which takes data, updates and how to combine.
void scatter_with(Call& call, const std::function<Value(Value, Value, Combine)>& scatter) {
  const Value data = call.input(0);
  const Value updates = call.input(2);
  const auto combine =
      call.choice<std::optional<Combine>>("reduction", {{"none", Combine::kReplace},
                                                        {"add", Combine::kAdd},
                                                        {"mul", Combine::kMultiply},
                                                        {"max", Combine::kMax},
                                                        {"min", Combine::kMin},
                                                        {"mean", std::nullopt}});
  if (combine) {
    call.set_result(scatter(data, updates, *combine));
    return;
  }
  const DType wide = is_float(data.type()) ? working_type(data.type()) : DType::kI64;
  const Value one = call.builder().scalar(1, wide);
  const Value sums = scatter(cast(data, wide), cast(updates, wide), Combine::kAdd);
  const Value counts =
      scatter(expand(one, data.shape()), expand(one, updates.shape()), Combine::kAdd);
  call.set_result(map(sums, counts, [&](Scalar sum, Scalar count) {
    if (!is_float(wide)) sum = sum - sum.apply(ScalarOp::kMod, count);  // rounds down
    return (sum / count).cast(data.type());
  }));
}

void import_scatter_elements(Call& call) {
  scatter_with(call, [&](Value data, Value updates, Combine combine) {
    return scatter_elements(data, call.input(1), updates, call.axis(0, data.rank()), combine);
  });
}

void import_scatter_nd(Call& call) {
  scatter_with(call, [&](Value data, Value updates, Combine combine) {
    return scatter_nd(data, call.input(1), updates, combine);
  });
}

void import_tensor_scatter(Call& call) {
  GraphBuilder& builder = call.builder();
  const Value cache = call.input(0);
  const Value update = call.input(1);
  const int axis = call.axis(-2, cache.rank());
  if (axis == 0) fail("its axis must not be the batch");
  Value positions = iota(builder, update.extent(axis), axis, cache.rank());
  if (const auto starts = call.optional_input(2)) {
    positions = positions + along_axis(*starts, 0, cache.rank());
  }
  if (call.choice<bool>("mode", {{"linear", false}, {"circular", true}})) {
    positions = binary(ScalarOp::kMod, positions, builder.dim_scalar(cache.extent(axis)));
  }
  call.set_result(builder.add(Scatter{axis}, {cache, positions, update}));
}

void import_one_hot(Call& call) {
  GraphBuilder& builder = call.builder();
  const Value indices = cast(call.input(0), DType::kI64);
  const Ratios depths = call.ratios(1, "the depth");
  if (depths.size() != 1) fail("the depth must be one number, but has {}", depths.size());
  const Dim depth = floor_div(depths.front().numerator, depths.front().denominator);
  const int rank = indices.rank() + 1;
  const int axis = call.axis(-1, rank);
  const bool wraps = call.opset() >= 11;
  const Value is_hot = map(unsqueeze(indices, {axis}), iota(builder, depth, axis, rank),
                           builder.dim_scalar(depth), [&](Scalar index, Scalar at, Scalar count) {
                             if (wraps) index = (index < 0).select(index + count, index);
                             return index.apply(ScalarOp::kEqual, at);
                           });
  const std::vector<Value> off_on = split(reshape(call.input(2), {2}), 0, {1, 1});
  call.set_result(map(is_hot, off_on[1], off_on[0],
                      [](Scalar hot, Scalar on, Scalar off) { return hot.select(on, off); }));
}

void import_reverse_sequence(Call& call) {
  const Value x = call.input(0);
  const std::vector<int> axes =
      checked_axes(Extents{call.integer("batch_axis", 1), call.integer("time_axis", 0)}, x.rank());
  const Value sources =
      map(iota(call.builder(), x.extent(axes[1]), axes[1], x.rank()),
          along_axis(call.input(1), axes[0], x.rank()),
          [](Scalar at, Scalar length) { return (at < length).select(length - at - 1, at); });
  call.set_result(call.builder().add(Gather{axes[1]}, {x, sources}));
}

void import_non_zero(Call& call) {
  GraphBuilder& builder = call.builder();
  const Value x = call.input(0);
  const Shape shape = x.shape();
  Shape strides;
  for (int axis = 0; axis < x.rank(); ++axis)
    strides.push_back(element_count(subshape(shape, axis + 1, x.rank())));
  const Value positions = unsqueeze(true_positions(x), {0});
  if (x.rank() <= 1) return call.set_result(slice_axis(positions, 0, 0, x.rank()));
  call.set_result(map(positions, builder.dim_values(strides, {x.rank(), 1}),
                      builder.dim_values(shape, {x.rank(), 1}),
                      [](Scalar position, Scalar stride, Scalar extent) {
                        return (position / stride).apply(ScalarOp::kMod, extent);
                      }));
}

void import_compress(Call& call) {
  Value x = call.input(0);
  if (!call.has("axis")) x = reshape(x, {element_count(x.shape())});
  const int axis = call.axis(0, x.rank());
  const Value condition = call.input(1);
  if (condition.rank() != 1) fail("its condition must be a list, but is {}", condition.to_text());
  // What lies beyond the shorter of the two is dropped.
  const Dim length = call.builder().smaller(condition.extent(0), x.extent(axis));
  call.set_result(take(x, true_positions(slice_axis(condition, 0, 0, length)), axis));
}

constexpr auto kOps = std::to_array<OpEntry>({
    {"Compress", 9, import_compress},
    {"Gather", 1, import_gather},
    {"GatherElements", 11, import_gather_elements},
    {"GatherND", 11, import_gather_nd},
    {"NonZero", 9, import_non_zero},
    {"OneHot", 9, import_one_hot},
    {"ReverseSequence", 10, import_reverse_sequence},
    {"Scatter", 9, import_scatter_elements, 10},
    {"ScatterElements", 11, import_scatter_elements},
    {"ScatterND", 11, import_scatter_nd},
    {"TensorScatter", 24, import_tensor_scatter},
});

}  // namespace

OpList indexing_ops() { return kOps; }

}  // namespace cuboid::importer::onnx
