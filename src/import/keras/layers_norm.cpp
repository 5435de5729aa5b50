#include <algorithm>
#include <array>

#include "import/common/elementwise.hpp"
#include "import/common/layers.hpp"
#include "import/common/layout.hpp"
#include "import/keras/arrays.hpp"
#include "import/keras/layer_table.hpp"

namespace cuboid::importer::keras {
namespace {

constexpr double kUsualEpsilon = 1e-3;

Slots scale_and_shift(const Data& config) {
  const auto is_on = [&](std::string_view key) {
    return !config.has(key) || config[key].is_truthy();
  };
  const bool only_scales = config["rms_scaling"].is_truthy();
  Slots slots;
  if (is_on("scale") || only_scales) slots.push_back({"gamma"});
  if (is_on("center") && !only_scales) slots.push_back({"beta"});
  return slots;
}

Slots batch_norm_slots(const Data& config) {
  Slots slots = scale_and_shift(config);
  for (const std::string_view role : {"moving_mean", "moving_variance"})
    slots.push_back({role, "", false});
  if (!config["renorm"].is_truthy()) return slots;
  for (const std::string_view role : {"moving_stddev", "renorm_mean", "renorm_stddev"}) {
    slots.push_back({role, "", false});
  }
  return slots;
}

std::vector<int> norm_axes(Call& call, Value x) {
  return call.has("axis") ? axes_of(call, "axis", x.rank())
                          : std::vector{checked_axis(-1, x.rank())};
}

// A parameter with an element for each position on `axes`, shaped to broadcast against x.
Value spread_over(Value parameter, const std::vector<int>& axes, Value x) {
  Shape own;
  for (const Dim& extent : parameter.shape()) {
    if (extent != Dim(1) || parameter.rank() == std::ssize(axes)) own.push_back(extent);
  }
  Shape shape(x.rank(), 1);
  for (size_t i = 0; i < axes.size(); ++i) {
    shape[axes[i]] = own.size() == axes.size() ? own[i] : x.extent(axes[i]);
    x.builder().require_equal(x.extent(axes[i]), shape[axes[i]],
                              "the extents of the input and the weights");
  }
  return reshape(parameter, shape);
}

std::optional<Value> weight_over(Call& call, const std::string& key, const std::vector<int>& axes,
                                 Value x) {
  const std::optional<Value> weight = call.optional_weight(key, call.stored_extents(key));
  return weight ? std::optional(spread_over(*weight, axes, x)) : std::nullopt;
}

Value scaled_and_shifted(Call& call, Value x, const std::vector<int>& axes) {
  call.ignore("center scale");
  return affine(x, weight_over(call, "gamma", axes, x), weight_over(call, "beta", axes, x));
}

std::vector<int> axes_without(std::vector<int> all, const std::vector<int>& axes) {
  std::erase_if(all, [&](int axis) { return std::ranges::count(axes, axis) != 0; });
  return all;
}

bool takes_batch_statistics(Call& call) {
  if (!call.is_training()) return false;
  if (call.dialect() == Dialect::kEarly) return true;
  return call.layer().is_trainable && (!call.is_keras3() || call.is_since_keras3(16));
}

void import_batch_norm(Call& call) {
  call.ignore("center scale momentum fused synchronized renorm_clipping renorm_momentum");
  const Value x = call.float_input();
  const std::vector<int> axes = norm_axes(call, x);
  const double epsilon = call.real("epsilon", kUsualEpsilon);
  if (takes_batch_statistics(call)) {
    if (call.mask()) refuse("cuboid takes no batch statistics under a mask");
    call.services().warn(
        "the model calls it with training=True, so it uses each batch's own statistics, as in "
        "Keras");
    const Norm norm{.axes = axes_without(axis_range(0, x.rank()), axes), .epsilon = epsilon};
    return call.add_output(scaled_and_shifted(call, call.builder().add(norm, {x}), axes));
  }
  call.ignore("renorm virtual_batch_size");
  const auto weight = [&](const std::string& key, double fallback) {
    const std::optional<Value> stored = weight_over(call, key, axes, x);
    return stored ? *stored : call.builder().scalar(fallback, x.type());
  };
  const BatchStatistics statistics{weight("moving_mean", 0), weight("moving_variance", 1), epsilon};
  call.add_output(batch_normalise(x, statistics, weight("gamma", 1), weight("beta", 0)));
}

void import_layer_norm(Call& call) {
  const Value x = call.float_input();
  const std::vector<int> axes = norm_axes(call, x);
  const double epsilon = call.real("epsilon", kUsualEpsilon);
  const auto by_deviation = [&](Scalar v, Scalar spread) {
    return v / sqrt(spread + epsilon).cast(x.type());
  };
  const Value y = call.flag("rms_scaling")
                      ? map(x, variance(cast(x, working_type(x.type())), axes, true), by_deviation)
                      : call.builder().add(Norm{.axes = axes, .epsilon = epsilon}, {x});
  call.add_output(scaled_and_shifted(call, y, axes));
}

void import_group_norm(Call& call) {
  const Value x = call.float_input();
  if (call.mask() && !call.is_keras3()) refuse("cuboid takes no group statistics under a mask");
  const int axis = checked_axis(call.integer("axis", -1), x.rank());
  const int64_t channels = fixed_extent(x, axis, "the number of channels");
  const int64_t asked = call.integer("groups", -1);
  const int64_t groups = asked == -1 ? channels : asked;
  if (axis == 0 || groups < 1 || channels % groups != 0) {
    fail("the {} channels on axis {} cannot be split into {} groups", channels, axis, groups);
  }
  const Norm norm{axes_without(axis_range(1, x.rank()), {axis}), axis, channels / groups,
                  call.real("epsilon", kUsualEpsilon)};
  call.add_output(scaled_and_shifted(call, call.builder().add(norm, {x}), {axis}));
}

void import_rms_norm(Call& call) {
  const Value x = call.float_input();
  const std::vector<int> axes = norm_axes(call, x);
  // Keras lines the scale up with the last axes, whichever it normalises.
  const Value scale = call.weight("scale", Extents(axes.size(), kAnyExtent));
  call.add_output(root_mean_square_norm(x, axes, call.real("epsilon", 1e-6)) * scale);
}

void import_unit_norm(Call& call) {
  const Value x = call.float_input();
  call.add_output(unit_length(x, norm_axes(call, x), call.is_keras3() ? 1e-24 : 1e-12));
}

Slots normalization_slots(const Data& config) {
  if (!config["mean"].is_none()) return {};
  return {{"mean", "", false}, {"variance", "", false}, {"count", "", false}};
}

void import_normalization(Call& call) {
  const Value x = call.float_input();
  const std::vector<int> axes =
      call.has("axis") ? axes_of(call, "axis", x.rank()) : std::vector<int>{};
  const auto statistic = [&](const std::string& key) {
    if (!call.has(key)) {
      const std::optional<Value> adapted = weight_over(call, key, axes, x);
      if (!adapted) fail("it has no {}", key);
      return *adapted;
    }
    const Value given = call.value(key, x.type());
    if (given.rank() > std::ssize(axes))
      return element_count(given.shape()) == Dim(1) ? reshape(given, {})
                                                    : spread_over(given, axes, x);
    Shape shape(x.rank(), 1);
    for (int i = 1; i <= given.rank(); ++i) shape[axes[axes.size() - i]] = given.extent(-i);
    return reshape(given, shape);
  };
  const Value mean = statistic("mean");
  const Value deviation =
      map(statistic("variance"), [](Scalar v) { return sqrt(v).apply(ScalarOp::kMax, 1e-7); });
  const Value y = call.flag("invert") ? affine(x, deviation, mean)
                                      : affine(affine(x, {}, unary(ScalarOp::kNeg, mean)),
                                               map(deviation, reciprocal), {});
  call.add_output(y, call.is_keras3() ? call.mask() : std::nullopt);
}

void import_rescaling(Call& call) {
  const Value x = call.float_input();
  Value scale = call.value("scale", x.type());
  // Under channels_first, which the file does not record, Keras 3 puts a list along the channels.
  if (call.is_keras3() && scale.rank() == 1 && x.rank() == 4 && scale.extent(0) != x.extent(-1) &&
      scale.extent(0) == x.extent(1)) {
    scale = along_axis(scale, 1, x.rank());
  }
  const auto offset =
      call.has("offset") ? std::optional(call.value("offset", x.type())) : std::nullopt;
  const Value y = affine(x, scale, offset);
  call.add_output(y, call.is_keras3() ? call.mask() : std::nullopt);
}

constexpr auto kLayers = std::to_array<LayerEntry>({
    {"BatchNormalization SyncBatchNormalization BatchNormalizationV1 BatchNormalizationV2",
     import_batch_norm, batch_norm_slots, Masks::kKept},
    {"LayerNormalization", import_layer_norm, scale_and_shift, Masks::kKept},
    {"GroupNormalization Addons>GroupNormalization Addons>InstanceNormalization", import_group_norm,
     scale_and_shift, Masks::kKept},
    {"RMSNormalization", import_rms_norm, [](const Data&) { return Slots{{"scale"}}; }},
    {"UnitNormalization", import_unit_norm, nullptr, Masks::kKept},
    {"Normalization", import_normalization, normalization_slots},
    {"Rescaling", import_rescaling},
});

}  // namespace

LayerList norm_layers() { return kLayers; }

}  // namespace cuboid::importer::keras
