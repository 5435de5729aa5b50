#include <array>

#include "import/common/contraction.hpp"
#include "import/common/elementwise.hpp"
#include "import/common/layers.hpp"
#include "import/common/layout.hpp"
#include "import/onnx/op_table.hpp"

namespace cuboid::importer::onnx {
namespace {

Value mean_of(Value x, const std::vector<int>& axes) {
  return reduce(x, Reduce::Kind::kMean, axes);
}

Value variance_of(Value x, Value mean, const std::vector<int>& axes) {
  return mean_of(map(x, mean, [](Scalar v, Scalar centre) { return power(v - centre, 2); }), axes);
}

// Statistics are always kept in float32 at least, so only a wish for float64 changes anything.
Value in_stash_type(Call& call, Value x) {
  return dtype_of(call.integer("stash_type", 1)) == DType::kF64 ? cast(x, DType::kF64) : x;
}

Value per_channel(Value parameter, Value x) {
  x.builder().require_equal(x.extent(1), element_count(parameter.shape()),
                            "the input's channels and the length of a parameter");
  return along_axis(parameter, 1, x.rank());
}

// A parameter that must not stretch x.
Value broadcast_to(Value parameter, Value x) {
  parameter = with_rank(parameter, x.rank());
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (parameter.extent(axis) == Dim(1)) continue;
    x.builder().require_equal(x.extent(axis), parameter.extent(axis),
                              "the extents of the input and of its scale or bias");
  }
  return parameter;
}

void import_batch_norm(Call& call) {
  const Value given = call.input(0);
  const Value x = given.rank() == 1 ? unsqueeze(given, {1}) : given;
  const bool is_spatial = call.flag("spatial", true);
  const auto parameter = [&](int index) {
    const Value value = call.input(index);
    return is_spatial || value.rank() == 1 ? per_channel(value, x) : broadcast_to(value, x);
  };
  BatchStatistics statistics{parameter(3), parameter(4), call.real("epsilon", 1e-5)};
  const double momentum = call.real("momentum", 0.9);
  bool is_training = call.opset() < 14 ? call.wants_output(1) : call.flag("training_mode");
  if (call.opset() < 7) is_training = !call.flag("is_test");

  if (is_training) {
    call.services().warn(
        "BatchNormalization is in training mode, so it uses each batch's own statistics; export "
        "the model in evaluation mode if that is not meant");
    std::vector<int> axes = axis_range(2, is_spatial ? x.rank() : 0);
    axes.push_back(0);
    const Value wide = cast(x, working_type(x.type()));
    const Value mean = mean_of(wide, axes);
    const Value variance = variance_of(wide, mean, axes);
    const auto blend = [&](Scalar running, Scalar batch) {
      return (running * momentum) + (batch.cast(running.type()) * (1 - momentum));
    };
    call.set_output(1, reshape(map(statistics.mean, mean, blend), call.input(3).shape()));
    call.set_output(2, reshape(map(statistics.variance, variance, blend), call.input(4).shape()));
    statistics.mean = mean;
    statistics.variance = variance;
  }
  call.set_result(
      reshape(batch_normalise(x, statistics, parameter(1), parameter(2)), given.shape()));
}

// `scale` and `bias` have a value per channel, or one per group.
Value group_norm(Value x, int64_t groups, double epsilon, Value scale, Value bias) {
  const int64_t channels = fixed_extent(x, 1, "the number of channels");
  if (groups < 1 || channels % groups != 0) {
    fail("{} channels cannot be split into {} groups", channels, groups);
  }
  const auto parameter = [&](Value value) {
    const bool is_per_group = value.shape() == Shape{groups};
    return per_channel(is_per_group ? repeat_each(value, 0, channels / groups) : value, x);
  };
  const Norm norm{axis_range(2, x.rank()), 1, channels / groups, epsilon};
  return affine(x.builder().add(norm, {x}), parameter(scale), parameter(bias));
}

// PyTorch exports a group norm as an instance norm of x.reshape(batch, groups, -1). That reshape
// would force the channels first in memory, so the norm is taken of x itself.
std::optional<Value> before_grouping(Value x, int64_t groups) {
  const auto source = x.source_through<Reshape>();
  if (!source || source->rank() < 3 || source->extent(0) != x.extent(0)) return std::nullopt;
  const Dim channels = source->extent(1);
  return channels.is_constant() && groups > 0 && channels.value() % groups == 0 ? source
                                                                                : std::nullopt;
}

void import_instance_norm(Call& call) {
  const Value scale = call.input(1);
  const int64_t groups = fixed_extent(scale, 0, "the length of the scale");
  const Value x = with_extent(call.input(0), 1, groups, "the input's channels and the scale's");
  const Value result = group_norm(before_grouping(x, groups).value_or(x), groups,
                                  call.real("epsilon", 1e-5), scale, call.input(2));
  call.set_result(reshape(result, x.shape()));
}

void import_group_norm(Call& call) {
  Value x = call.input(0);
  const Value scale = call.input(1);
  const int64_t groups = call.integer("num_groups");
  if (scale.shape() != Shape{groups}) {
    x = with_extent(x, 1, scale.extent(0), "the input's channels and the scale's");
  }
  const Value result =
      group_norm(in_stash_type(call, x), groups, call.real("epsilon", 1e-5), scale, call.input(2));
  call.set_result(cast(result, x.type()));
}

void import_layer_norm(Call& call) {
  const Value x = call.input(0);
  const std::vector<int> axes = axis_range(call.axis(-1, x.rank()), x.rank());
  const double epsilon = call.real("epsilon", 1e-5);
  const Value normalised =
      call.builder().add(Norm{.axes = axes, .epsilon = epsilon}, {in_stash_type(call, x)});
  std::optional<Value> bias = call.optional_input(2);
  if (bias) bias = broadcast_to(*bias, x);
  call.set_result(affine(cast(normalised, x.type()), broadcast_to(call.input(1), x), bias));

  if (!call.wants_output(1) && !call.wants_output(2)) return;
  const DType stash = dtype_of(call.integer("stash_type", 1));
  const Value wide = cast(x, working_type(stash));
  const Value mean = mean_of(wide, axes);
  call.set_output(1, cast(mean, stash));
  call.set_output(2, map(variance_of(wide, mean, axes), [&](Scalar variance) {
                    return reciprocal(sqrt(variance + epsilon)).cast(stash);
                  }));
}

void import_rms_norm(Call& call) {
  const Value x = call.input(0);
  const Value scale = call.input(1);
  const double epsilon = call.real("epsilon", 1e-5);
  const Value wide = in_stash_type(call, cast(x, working_type(x.type())));
  const Value mean_square = mean_of(wide * wide, axis_range(call.axis(-1, x.rank()), x.rank()));
  call.set_result(map(wide, mean_square, broadcast_to(scale, x), [&](Scalar v, Scalar m, Scalar a) {
    return (v / sqrt(m + epsilon)).cast(a.type()) * a;
  }));
}

void import_mean_variance_norm(Call& call) {
  const Value x = cast(call.input(0), working_type(call.input(0).type()));
  std::vector<int> axes =
      checked_axes(call.has("axes") ? call.integers("axes") : Extents{0, 2, 3}, x.rank());
  if (axes.empty()) axes = axis_range(0, x.rank());
  const double epsilon = call.real("epsilon", 1e-9);
  const Value mean = mean_of(x, axes);
  const Value result = map(x, mean, variance_of(x, mean, axes), [&](Scalar v, Scalar m, Scalar s) {
    return (v - m) / (sqrt(s) + epsilon);
  });
  call.set_result(cast(result, call.input(0).type()));
}

void import_lp_norm(Call& call) {
  const DType type = call.input(0).type();
  const Value x = cast(call.input(0), working_type(type));
  const int64_t p = call.integer("p", 2);
  if (p != 1 && p != 2) fail("p is {}, but must be 1 or 2", p);
  const Value total = reduce(p == 1 ? unary(ScalarOp::kAbs, x) : x * x, Reduce::Kind::kSum,
                             {call.axis(-1, x.rank())});
  call.set_result(map(x, total, [&](Scalar v, Scalar sum) {
    return sum.apply(ScalarOp::kEqual, 0)
        .select(v.number(0), v / (p == 1 ? sum : sqrt(sum)))
        .cast(type);
  }));
}

void import_lrn(Call& call) {
  const DType type = call.input(0).type();
  const Value x = cast(call.input(0), working_type(type));
  const int64_t size = call.integer("size");
  const double alpha = call.real("alpha", 1e-4);
  const double beta = call.real("beta", 0.75);
  const double bias = call.real("bias", 1);
  Window window = {{.size = size}};
  check_window(window);
  window[0].pad_before = (size - 1) / 2;
  window[0].pad_after = size / 2;

  // The window slides along the channels, so they stand where a pool has its spatial axis.
  const Value squares = to_channels_last(x * x);
  const Dim voxels = element_count(subshape(squares.shape(), 0, x.rank() - 1));
  const Value sums = call.builder().add(Pool{Pool::Kind::kSum, window},
                                        {reshape(squares, {voxels, x.extent(1), 1})});
  call.set_result(
      map(x, to_channels_first(reshape(sums, squares.shape())), [&](Scalar v, Scalar sum) {
        return (v / power((sum * (alpha / static_cast<double>(size))) + bias, beta)).cast(type);
      }));
}

constexpr auto kOps = std::to_array<OpEntry>({
    {"BatchNormalization", 6, import_batch_norm},
    {"GroupNormalization", 18, import_group_norm},
    {"InstanceNormalization", 6, import_instance_norm},
    {"LRN", 1, import_lrn},
    {"LayerNormalization", 17, import_layer_norm},
    {"LpNormalization", 1, import_lp_norm},
    {"MeanVarianceNormalization", 9, import_mean_variance_norm},
    {"RMSNormalization", 23, import_rms_norm},
});

}  // namespace

OpList norm_ops() { return kOps; }

}  // namespace cuboid::importer::onnx
