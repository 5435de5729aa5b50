#include <array>

#include "import/common/contraction.hpp"
#include "import/common/elementwise.hpp"
#include "import/common/layers.hpp"
#include "import/common/layout.hpp"
#include "import/keras/activation.hpp"
#include "import/keras/arrays.hpp"
#include "import/keras/layer_table.hpp"
#include "import/keras/windows.hpp"

namespace cuboid::importer::keras {
namespace {

Value kernel_of(Call& call, const std::string& key, int64_t second_last, int64_t last) {
  Extents extents = call.integers("kernel_size", call.spatial_rank());
  extents.insert(extents.end(), {second_last, last});
  return call.weight(key, extents);
}

// The activation sees the model's own layout, which matters to a softmax.
void finish_convolution(Call& call, const std::function<Value(Value)>& convolve_channels_last) {
  const Value y = in_channels_last(call, call.float_input(), call.spatial_rank(), [&](Value x) {
    const Value sums = convolve_channels_last(x);
    return plus_bias(sums, call.optional_weight("bias", {fixed_extent(sums, -1, "the filters")}));
  });
  call.add_output(activate(call, y));
}

void import_convolution(Call& call) {
  const Value kernel = kernel_of(call, "kernel", kAnyExtent, call.integer("filters"));
  finish_convolution(call, [&](Value x) { return convolution(call, x, kernel); });
}

void import_transposed(Call& call) {
  const Value kernel = kernel_of(call, "kernel", call.integer("filters"), kAnyExtent);
  finish_convolution(call, [&](Value x) { return transposed_convolution(call, x, kernel); });
}

Value depthwise_kernel(Call& call) {
  if (call.integer("groups", 1) != 1) refuse_setting("groups", call["groups"]);
  return kernel_of(call, "depthwise_kernel", kAnyExtent, call.integer("depth_multiplier", 1));
}

void import_depthwise(Call& call) {
  const Value kernel = depthwise_kernel(call);
  finish_convolution(call, [&](Value x) { return depthwise_convolution(call, x, kernel); });
}

void import_separable(Call& call) {
  const Value kernel = depthwise_kernel(call);
  Extents extents(call.spatial_rank(), 1);
  extents.insert(extents.end(), {kAnyExtent, call.integer("filters")});
  const Value pointwise = move_axis(call.weight("pointwise_kernel", extents), -1, 0);
  finish_convolution(call, [&](Value x) {
    return same_size_convolution(depthwise_convolution(call, x, kernel), pointwise);
  });
}

// A convolution with weights of its own at each position: [positions, taps x channels, filters].
void import_locally_connected(Call& call) {
  constexpr int64_t kMostTaps = 4096;
  if (call.integer("implementation", 1) != 1)
    refuse_setting("implementation", call["implementation"]);
  if (call.word("padding", "valid") != "valid") refuse_setting("padding", call["padding"]);
  if (call.is_channels_first()) refuse_setting("data_format", call["data_format"]);
  const int rank = call.spatial_rank();
  const int64_t filters = call.integer("filters");
  const auto sizes = call.integers("kernel_size", rank);
  const auto strides = call.integers("strides", rank, 1);
  Value patches = call.float_input();
  if (patches.rank() != rank + 2) fail("its input must have {} axes", rank + 2);
  for (int axis = rank; axis >= 1; --axis) {
    const WindowAxis window{.size = sizes[axis - 1], .stride = strides[axis - 1]};
    check_window({window});
    if (window.size > kMostTaps) refuse_setting("kernel_size", call["kernel_size"]);
    const Dim count = output_extent(window, patches.extent(axis));
    std::vector<Value> taps;
    for (int64_t tap = 0; tap < window.size; ++tap) {
      taps.push_back(slice_axis(patches, axis, tap, count, window.stride));
    }
    patches = concat(taps, -1);
  }
  const Shape positions = subshape(patches.shape(), 1, rank + 1);
  const Value rows =
      reshape(patches, {patches.extent(0), element_count(positions), patches.extent(-1)});
  const Value sums =
      einsum("bpk,pkf->bpf", {rows, call.weight("kernel", {kAnyExtent, kAnyExtent, filters})});
  const Value y = reshape(sums, joined(joined({patches.extent(0)}, positions), {filters}));
  call.add_output(
      activate(call, plus_bias(y, call.optional_weight("bias", Extents(rank + 1, kAnyExtent)))));
}

template <Pool::Kind kKind>
void import_pooling(Call& call) {
  call.add_output(in_channels_last(call, call.float_input(), call.spatial_rank(),
                                   [&](Value x) { return pooling(call, x, kKind); }));
}

template <Pool::Kind kKind>
void import_adaptive_pooling(Call& call) {
  call.add_output(in_channels_last(call, call.float_input(), call.spatial_rank(),
                                   [&](Value x) { return adaptive_pooling(call, x, kKind); }));
}

template <Reduce::Kind kKind>
void import_global_pooling(Call& call) {
  const Value x = call.float_input();
  const int rank = call.spatial_rank();
  if (x.rank() != rank + 2) fail("its input must have {} axes", rank + 2);
  const int first = call.is_channels_first() ? 2 : 1;
  const std::vector<int> axes = axis_range(first, first + rank);
  const bool keeps = call.flag("keepdims");
  const std::optional<Value> mask = call.mask();
  if (kKind != Reduce::Kind::kMean || rank != 1 || !mask) {
    return call.add_output(reduce(x, kKind, axes, keeps));
  }
  const Value counts = cast(unsqueeze(*mask, {3 - first}), x.type());
  call.add_output(reduce(x * counts, Reduce::Kind::kSum, axes, keeps) /
                  reduce(counts, Reduce::Kind::kSum, axes, keeps));
}

Slots kernel_slots(const Data& config) { return with_bias({{"kernel"}}, config); }

constexpr auto kLayers = std::to_array<LayerEntry>({
    {"Conv1D Conv2D Conv3D", import_convolution, kernel_slots},
    {"Conv1DTranspose Conv2DTranspose Conv3DTranspose", import_transposed, kernel_slots},
    {"DepthwiseConv1D DepthwiseConv2D", import_depthwise,
     [](const Data& config) { return with_bias({{"depthwise_kernel"}}, config); }},
    {"SeparableConv1D SeparableConv2D", import_separable,
     [](const Data& config) {
       return with_bias({{"depthwise_kernel"}, {"pointwise_kernel"}}, config);
     }},
    {"LocallyConnected1D LocallyConnected2D", import_locally_connected, kernel_slots},
    {"MaxPooling1D MaxPooling2D MaxPooling3D", import_pooling<Pool::Kind::kMax>},
    {"AveragePooling1D AveragePooling2D AveragePooling3D", import_pooling<Pool::Kind::kMean>},
    {"AdaptiveMaxPooling1D AdaptiveMaxPooling2D AdaptiveMaxPooling3D",
     import_adaptive_pooling<Pool::Kind::kMax>},
    {"AdaptiveAveragePooling1D AdaptiveAveragePooling2D AdaptiveAveragePooling3D",
     import_adaptive_pooling<Pool::Kind::kMean>},
    {"GlobalMaxPooling1D GlobalMaxPooling2D GlobalMaxPooling3D",
     import_global_pooling<Reduce::Kind::kMax>},
    {"GlobalAveragePooling1D GlobalAveragePooling2D GlobalAveragePooling3D",
     import_global_pooling<Reduce::Kind::kMean>, nullptr, Masks::kOwn, "inputs mask"},
});

}  // namespace

LayerList window_layers() { return kLayers; }

}  // namespace cuboid::importer::keras
