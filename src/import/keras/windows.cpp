#include "import/keras/windows.hpp"

#include <algorithm>

#include "import/common/contraction.hpp"
#include "import/common/elementwise.hpp"
#include "import/common/layers.hpp"
#include "import/common/layout.hpp"
#include "import/keras/arrays.hpp"

namespace cuboid::importer::keras {
namespace {

int spatial_rank_of(Value x) { return x.rank() - 2; }

// TensorFlow's functions may also list the batch and the channels, with a 1 for each.
std::vector<int64_t> per_axis(Call& call, std::string_view name, int rank,
                              std::optional<int64_t> fallback) {
  if (!call[name].is_list() || std::ssize(call[name].items()) != rank + 2) {
    return call.integers(name, rank, fallback);
  }
  std::vector<int64_t> all = call.integers(name, rank + 2);
  const int channel = call.is_channels_first() ? 1 : rank + 1;
  if (all[0] != 1 || all[channel] != 1) refuse_setting(name, call[name]);
  all.erase(all.begin() + channel);
  all.erase(all.begin());
  return all;
}

Window window_of_kernel(Value x, Value kernel, int first_tap_axis) {
  if (kernel.rank() != x.rank()) fail("the kernel {} does not fit the input", kernel.to_text());
  Window window(spatial_rank_of(x));
  for (int i = 0; i < std::ssize(window); ++i)
    window[i].size = fixed_extent(kernel, first_tap_axis + i, "a kernel size");
  return window;
}

Window strided_window(Call& call, Value x, Value kernel) {
  Window window = window_of_kernel(x, kernel, 0);
  const auto strides = per_axis(call, "strides", spatial_rank_of(x), 1);
  const auto dilations = per_axis(call, "dilation_rate", spatial_rank_of(x), 1);
  for (size_t i = 0; i < window.size(); ++i) {
    window[i].stride = strides[i];
    window[i].dilation = dilations[i];
  }
  check_window(window);
  return window;
}

void set_padding(Call& call, Window& window, Value x) {
  if (call["padding"].is_list()) refuse_setting("padding", call["padding"]);
  const std::string padding = call.word("padding", "valid");
  if (padding == "same") {
    set_same_padding(window, x);
  } else if (padding == "causal" && window.size() == 1) {
    window[0].pad_before = window[0].span() - 1;
  } else if (padding != "valid") {
    refuse_setting("padding", call["padding"]);
  }
}

Value crop_to_aspect(Value x, const Dim& height, const Dim& width) {
  const Shape kept = {max(min(x.extent(1), floor_div(x.extent(2) * height, width)), 1),
                      max(min(x.extent(2), floor_div(x.extent(1) * width, height)), 1)};
  for (const int axis : {1, 2}) {
    x = slice_axis(x, axis, floor_div(x.extent(axis) - kept[axis - 1], 2), kept[axis - 1]);
  }
  return x;
}

Value pad_to_aspect(Value x, const Dim& height, const Dim& width, double fill) {
  const Shape border = {
      0, floor_div(max(floor_div(x.extent(2) * height, width) - x.extent(1), 0), 2),
      floor_div(max(floor_div(x.extent(1) * width, height) - x.extent(2), 0), 2), 0};
  return pad(x, Pad::Mode::kConstant, border, border, x.builder().scalar(fill, x.type()));
}

}  // namespace

Value in_channels_last(Call& call, Value x, int spatial_rank,
                       const std::function<Value(Value)>& work) {
  const int batch_axes = x.rank() - spatial_rank - 1;
  if (spatial_rank < 1 || batch_axes < 0) {
    fail("its input {} must have a batch, {} spatial axes and channels", x.to_text(), spatial_rank);
  }
  const bool is_first = call.is_channels_first();
  return with_one_batch_axis(x, batch_axes, [&](Value batch) {
    return is_first ? to_channels_first(work(to_channels_last(batch))) : work(batch);
  });
}

Value convolution(Call& call, Value x, Value kernel) {
  Window window = strided_window(call, x, kernel);
  set_padding(call, window, x);
  // A function has no such setting, and finds its groups from the channels.
  const int64_t per_group = std::max<int64_t>(fixed_extent(kernel, -2, "the kernel's channels"), 1);
  const bool is_inferred =
      call.layer().family != Layer::Family::kLayer && x.extent(-1).is_constant();
  const int64_t groups = call.integer("groups", is_inferred ? x.extent(-1).value() / per_group : 1);
  return convolve(x, move_axis(kernel, -1, 0), window, groups);
}

Value depthwise_convolution(Call& call, Value x, Value kernel) {
  Window window = strided_window(call, x, kernel);
  set_padding(call, window, x);
  const int64_t channels = fixed_extent(kernel, -2, "the kernel's channels");
  const Shape taps = subshape(kernel.shape(), 0, spatial_rank_of(x));
  const Value filters = reshape(kernel, joined(taps, {1, kernel.extent(-1) * channels}));
  return convolve(x, move_axis(filters, -1, 0), window, channels);
}

Value transposed_convolution(Call& call, Value x, Value kernel) {
  Window window = strided_window(call, x, kernel);
  const std::string padding = call.word("padding", "valid");
  if (padding != "same" && padding != "valid") refuse_setting("padding", call["padding"]);
  const std::vector<int64_t> extra = call.integers("output_padding", spatial_rank_of(x), 0);
  for (size_t i = 0; i < window.size(); ++i) {
    WindowAxis& axis = window[i];
    if (extra[i] < 0 || extra[i] > axis.stride + axis.span()) {
      refuse_setting("output_padding", call["output_padding"]);
    }
    // What the output has beyond (input - 1) * stride.
    int64_t tail = padding == "same" ? axis.stride : std::max(axis.span(), axis.stride);
    if (call.has("output_padding"))
      tail = (padding == "same" ? axis.span() % 2 : axis.span()) + extra[i];
    axis.pad_before = std::max<int64_t>(axis.span() - tail, 0) / 2;
    axis.pad_after = Dim(axis.span() - tail) - axis.pad_before;
  }
  if (call.integer("groups", 1) != 1) refuse_setting("groups", call["groups"]);
  return convolve_transposed(x, move_axis(kernel, -2, 0), window, 1);
}

Value same_size_convolution(Value x, Value filters) {
  Window window = window_of_kernel(x, filters, 1);
  check_window(window);
  set_same_padding(window, x);
  return convolve(x, filters, window, 1);
}

Value pooling(Call& call, Value x, Pool::Kind kind) {
  const int rank = spatial_rank_of(x);
  const auto sizes = per_axis(call, "pool_size", rank, {});
  const auto strides = call.has("strides") ? per_axis(call, "strides", rank, {}) : sizes;
  Window window;
  for (int i = 0; i < rank; ++i) window.push_back({.size = sizes[i], .stride = strides[i]});
  check_window(window);
  set_padding(call, window, x);
  return call.builder().add(Pool{kind, window}, {x});
}

// Output o covers the inputs from floor(o * input / output) to ceil((o + 1) * input / output).
Value adaptive_pooling(Call& call, Value x, Pool::Kind kind) {
  constexpr int64_t kMostBins = 4096;
  const std::vector<int64_t> sizes = call.integers("output_size", spatial_rank_of(x));
  const auto reduction = kind == Pool::Kind::kMax ? Reduce::Kind::kMax : Reduce::Kind::kMean;
  for (int axis = 1; axis <= std::ssize(sizes); ++axis) {
    const int64_t count = sizes[axis - 1];
    if (count < 1 || count > kMostBins) refuse_setting("output_size", call["output_size"]);
    const Dim extent = x.extent(axis);
    if (extent.is_constant() && extent.value() > 0 && extent.value() % count == 0) {
      Window window(sizes.size());
      window[axis - 1] = {.size = extent.value() / count, .stride = extent.value() / count};
      x = call.builder().add(Pool{kind, window}, {x});
      continue;
    }
    std::vector<Value> bins;
    for (int64_t i = 0; i < count; ++i) {
      const Dim start = floor_div(extent * i, count);
      const Dim end = ceil_div(extent * (i + 1), Dim(count));
      bins.push_back(reduce(slice_axis(x, axis, start, end - start), reduction, {axis}));
    }
    x = concat(bins, axis);
  }
  return x;
}

Value resize_image(Value x, const Resizing& resizing) {
  x.builder().require_at_least(resizing.height, 1, "the new height");
  x.builder().require_at_least(resizing.width, 1, "the new width");
  if (resizing.crops) x = crop_to_aspect(x, resizing.height, resizing.width);
  if (resizing.pads_with)
    x = pad_to_aspect(x, resizing.height, resizing.width, *resizing.pads_with);
  Resize resize{.axes = {{1, resizing.height}, {2, resizing.width}},
                .coordinates = resizing.coordinates};
  if (resizing.method == "nearest") {
    resize.coordinates = Resize::Coordinates::kTfHalfPixelForNearest;
    resize.rounding = Resize::Rounding::kFloor;
    return x.builder().add(resize, {x});
  }
  if (resizing.method != "bilinear" && resizing.method != "bicubic") {
    refuse(text("cuboid resizes by nearest, bilinear and bicubic, but not by {}", resizing.method));
  }
  const bool is_cubic = resizing.method == "bicubic";
  resize.interpolation = is_cubic ? Interpolation::kCubic : Interpolation::kLinear;
  resize.antialias = resizing.antialias;
  resize.exclude_outside = is_cubic || resizing.antialias;
  if (is_cubic) resize.cubic_coefficient = -0.5;
  return x.builder().add(resize, {is_float(x.type()) ? x : cast(x, DType::kF32)});
}

}  // namespace cuboid::importer::keras
