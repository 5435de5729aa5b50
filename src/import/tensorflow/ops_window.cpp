#include <algorithm>
#include <array>

#include "import/common/elementwise.hpp"
#include "import/common/indexing.hpp"
#include "import/common/layers.hpp"
#include "import/common/layout.hpp"
#include "import/tensorflow/op_table.hpp"
#include "import/tensorflow/padding.hpp"

namespace cuboid::importer::tensorflow {
namespace {

// A node's data_format, and the way from it to channels-last and back.
class Layout {
 public:
  Layout(Call& call, Value x) : rank_(x.rank()) {
    if (rank_ < 3) fail("{} has no spatial axis", x.to_text());
    const std::string_view format = call.string("data_format", "CHANNELS_LAST");
    const auto is_among = [&](std::string_view names) {
      return std::ranges::count(words_of(names), format) > 0;
    };
    is_first_ = is_among("NCHW NCDHW CHANNELS_FIRST");
    if (!is_first_ && !is_among("NHWC NDHWC CHANNELS_LAST")) {
      call.refuse_attribute("data_format", format);
    }
  }

  Value in(Value x) const { return is_first_ ? to_channels_last(x) : x; }
  Value out(Value y) const { return is_first_ ? to_channels_first(y) : y; }

  // `values` has `per_axis` entries for every axis; an absent list is all `idle`.
  template <typename T>
  std::vector<T> in(std::vector<T> values, std::string_view what, int idle = 1,
                    int per_axis = 1) const {
    if (values.empty()) values.assign(static_cast<size_t>(rank_) * per_axis, idle);
    if (std::ssize(values) != static_cast<int64_t>(rank_) * per_axis) {
      fail("its {} has {} entries, which does not fit rank {}", what, values.size(), rank_);
    }
    const auto channels = values.begin() + per_axis;
    if (is_first_) std::rotate(channels, channels + per_axis, values.end());
    return values;
  }

 private:
  int rank_;
  bool is_first_ = false;
};

// All three are channels-last, with an entry for every axis.
Window window_of(const Extents& sizes, const Extents& strides, const Extents& dilations) {
  for (const Extents* list : {&sizes, &strides, &dilations}) {
    if (list->front() != 1 || list->back() != 1) {
      refuse("a window along the batch or the channels is not supported");
    }
  }
  Window window;
  for (size_t i = 1; i + 1 < sizes.size(); ++i) {
    window.push_back({sizes[i], strides[i], dilations[i]});
  }
  check_window(window);
  return window;
}

// `input` is the shape on the window's wide side.
void set_padding(Call& call, const Layout& layout, Window& window, const Shape& input) {
  const std::string_view padding = call.string("padding");
  const Extents listed = call.integers("explicit_paddings");
  if (padding == "SAME") {
    set_same_padding(window, input);
  } else if (padding == "EXPLICIT") {
    const Extents pads = layout.in(listed, "explicit_paddings", 0, 2);
    const bool pads_ends = pads[0] != 0 || pads[1] != 0 || pads.back() != 0 || pads.end()[-2] != 0;
    if (pads_ends || std::ranges::min(pads) < 0 || pads.size() != 2 * input.size()) {
      call.refuse_attribute("explicit_paddings", to_text(listed));
    }
    for (size_t i = 0; i < window.size(); ++i) {
      window[i].pad_before = pads[(2 * i) + 2];
      window[i].pad_after = pads[(2 * i) + 3];
    }
  } else if (padding != "VALID") {
    call.refuse_attribute("padding", padding);
  }
}

// -> [taps..., channels of a group, filters]
Value read_filter(Call& call, int rank, int index = 1) {
  const Value filter = call.input(index);
  if (filter.rank() != rank) fail("its filter and its input must have one rank");
  for (int axis = 0; axis < rank; ++axis) {
    if (fixed_extent(filter, axis, "the filter's shape") == 0) fail("its filter is empty");
  }
  if (!call.node().op.starts_with("Depthwise")) return filter;
  return reshape(filter, joined(subshape(filter.shape(), 0, rank - 2),
                                {1, filter.extent(-2) * filter.extent(-1)}));
}

Window convolution_window(Call& call, const Layout& layout, Value filter, const Shape& input) {
  call.accept("use_cudnn_on_gpu");  // a choice of kernel
  Extents sizes = evaluate(joined({1}, subshape(filter.shape(), 0, filter.rank() - 2)), {});
  sizes.push_back(1);
  Window window = window_of(sizes, layout.in(call.integers("strides"), "strides"),
                            layout.in(call.integers("dilations"), "dilations"));
  set_padding(call, layout, window, input);
  return window;
}

// Groups are implied by a filter with fewer channels than the input.
int64_t group_count(Call& call, const Dim& channels, Value filter) {
  if (call.node().op.starts_with("Depthwise")) return call.input(1).extent(-2).value();
  if (call.is("Conv")) return call.integer("groups", 1);
  const int64_t per_group = filter.extent(-2).value();
  const bool divides = channels.is_constant() && channels.value() % per_group == 0;
  const int64_t groups = divides ? std::max<int64_t>(channels.value() / per_group, 1) : 1;
  return filter.extent(-1).value() % groups == 0 ? groups : 1;
}

void import_convolution(Call& call) {
  if (call.is("Conv") && call.integer("batch_dims", 1) != 1) {
    call.refuse_attribute("batch_dims", std::to_string(call.integer("batch_dims")));
  }
  const Layout layout(call, call.input(0));
  const Value x = layout.in(call.input(0));
  const Value filter = read_filter(call, x.rank());
  const Window window = convolution_window(call, layout, filter, x.shape());
  call.add_result(layout.out(
      convolve(x, move_axis(filter, -1, 0), window, group_count(call, x.extent(-1), filter))));
}

// What TensorFlow 1's optimize_for_inference makes of a bilinear resize or a mirror pad before one.
void import_fused_convolution(Call& call) {
  Value x = call.input(0);
  const int last = call.input_count() - 1;
  if (call.is("FusedResizeAndPadConv2D")) {
    const Shape sizes = call.dims(1, "the new size");
    if (x.rank() != 4 || sizes.size() != 2) fail("it needs an input of rank 4, and two sizes");
    const auto coordinates = call.flag("resize_align_corners") ? Resize::Coordinates::kAlignCorners
                                                               : Resize::Coordinates::kAsymmetric;
    x = call.builder().add(
        Resize{{{1, sizes[0]}, {2, sizes[1]}}, Interpolation::kLinear, coordinates}, {x});
  }
  x = padded(call, x, last - 1, mirror_mode(call));
  const Value filter = read_filter(call, x.rank(), last);
  const Window window = convolution_window(call, Layout(call, x), filter, x.shape());
  call.add_result(convolve(x, move_axis(filter, -1, 0), window, 1));
}

// The gradient of the convolution that would take a tensor of the given shape to x.
void import_transposed_convolution(Call& call) {
  const Layout layout(call, call.input(2));
  const Value x = layout.in(call.input(2));
  const int rank = x.rank();
  const Value filter = read_filter(call, rank);
  Shape shape = call.dims(0, "the result's shape");
  shape = std::ssize(shape) == rank - 2 ? joined(joined({x.extent(0)}, shape), {filter.extent(-2)})
                                        : layout.in(shape, "result's shape");
  Window window = convolution_window(call, layout, filter, shape);
  if (shape[0] != Dim(-1)) {
    call.builder().require_equal(shape[0], x.extent(0), "the batches of the input and the result");
  }
  for (int i = 0; i < rank - 2; ++i) {
    WindowAxis& axis = window[i];
    call.builder().require_equal(output_extent(axis, shape[i + 1]), x.extent(i + 1),
                                 "the input's extent and the one that the result's shape implies");
    axis.pad_after =
        ((x.extent(i + 1) - 1) * axis.stride) + axis.span() - axis.pad_before - shape[i + 1];
  }

  const int64_t groups = group_count(call, shape.back(), filter);
  const Dim filters = filter.extent(-2) * groups;
  call.builder().require_equal(shape.back(), filters, "the result's channels and the filter's");
  const Shape taps = subshape(filter.shape(), 0, rank - 2);
  const Dim channels = floor_div(filter.extent(-1), groups);
  const Value grouped = reshape(filter, {element_count(taps), filter.extent(-2), groups, channels});
  const Value weights =
      reshape(transpose(grouped, {2, 1, 0, 3}), joined(joined({filters}, taps), {channels}));
  call.add_result(layout.out(convolve_transposed(x, weights, window, groups)));
}

// Positions in x, flattened with its channels and perhaps its batch.
Value flat_argmax(Call& call, Value x, const Window& window) {
  GraphBuilder& builder = call.builder();
  const Dim channels = x.extent(-1);
  Value positions = (builder.add(PoolIndices{window}, {x}) * builder.dim_scalar(channels)) +
                    iota(builder, channels, x.rank() - 1, x.rank());
  if (call.flag("include_batch_in_index")) {
    const Dim sample_size = element_count(subshape(x.shape(), 1, x.rank()));
    positions =
        positions + (iota(builder, x.extent(0), 0, x.rank()) * builder.dim_scalar(sample_size));
  }
  return cast(positions, call.type("Targmax", DType::kI64));
}

void import_pool(Call& call) {
  const Layout layout(call, call.input(0));
  Value x = layout.in(call.input(0));
  const auto list = [&](std::string_view name, int index) {
    return layout.in(
        call.is("MaxPoolV2") ? call.constant_integers(index, name) : call.integers(name), name);
  };
  Extents sizes = list("ksize", 1);
  Extents strides = list("strides", 2);
  const bool pools_channels =
      call.is("MaxPool MaxPoolV2") && (sizes.back() != 1 || strides.back() != 1);
  if (pools_channels) {
    x = unsqueeze(x, {x.rank()});
    sizes.push_back(1);
    strides.push_back(1);
  }
  Window window = window_of(sizes, strides, Extents(sizes.size(), 1));
  set_padding(call, layout, window, x.shape());
  const auto kind = call.node().op.starts_with("Max") ? Pool::Kind::kMax : Pool::Kind::kMean;
  const Value y = call.builder().add(Pool{kind, window}, {x});
  call.add_result(layout.out(pools_channels ? squeeze(y, {y.rank() - 1}) : y));
  if (call.is("MaxPoolWithArgmax")) call.add_result(flat_argmax(call, x, window));
}

// Each axis in turn gains its taps, which gather just before the channels.
void import_patches(Call& call) {
  Value x = call.input(0);
  const Layout layout(call, x);
  Window window = window_of(layout.in(call.integers("ksizes"), "ksizes"),
                            layout.in(call.integers("strides"), "strides"),
                            layout.in(call.integers("rates"), "rates"));
  set_padding(call, layout, window, x.shape());
  GraphBuilder& builder = call.builder();
  for (int axis = static_cast<int>(window.size()); axis >= 1; --axis) {
    const WindowAxis& along = window[axis - 1];
    const Dim count = output_extent(along, x.extent(axis));
    builder.require_at_least(count, 1, "the number of patches");
    Shape before(x.rank(), 0);
    Shape after = before;
    before[axis] = along.pad_before;
    after[axis] = along.pad_after;
    x = pad(x, Pad::Mode::kConstant, before, after);
    Shape shape = x.shape();
    shape[axis] = count;
    Value taps = x;
    if (along.size == along.stride && along.dilation == 1) {
      Shape split = shape;
      split.insert(split.begin() + axis + 1, along.size);
      taps = reshape(slice_axis(x, axis, 0, count * along.size), split);
    } else {
      taps = take(x,
                  (iota(builder, count, 0, 2) * builder.dim_scalar(along.stride)) +
                      (iota(builder, along.size, 1, 2) * builder.dim_scalar(along.dilation)),
                  axis);
    }
    shape.back() = shape.back() * along.size;
    x = reshape(move_axis(taps, axis + 1, -2), shape);
  }
  call.add_result(x);
}

constexpr auto kOps = std::to_array<OpEntry>({
    {"Conv Conv2D Conv3D DepthwiseConv2dNative", import_convolution},
    {"Conv2DBackpropInput Conv3DBackpropInputV2 DepthwiseConv2dNativeBackpropInput",
     import_transposed_convolution},
    {"FusedPadConv2D FusedResizeAndPadConv2D", import_fused_convolution},
    {"AvgPool AvgPool3D MaxPool MaxPool3D MaxPoolV2", import_pool},
    {"MaxPoolWithArgmax", import_pool, "output argmax"},
    {"ExtractImagePatches ExtractVolumePatches", import_patches},
});

}  // namespace

OpList window_ops() { return kOps; }

}  // namespace cuboid::importer::tensorflow
