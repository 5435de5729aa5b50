#include "import/common/layers.hpp"

#include "import/common/elementwise.hpp"
#include "import/common/layout.hpp"

namespace cuboid::importer {
namespace {

Value with_channels_of(Value x, Value weights, int64_t groups) {
  if (groups < 1) fail("the number of groups is {}, but must be at least 1", groups);
  return with_extent(x, -1, weights.extent(-1) * groups,
                     "the input's channels and those that the weights expect");
}

}  // namespace

void check_window(const Window& window) {
  const auto check = [](int64_t value, std::string_view what) {
    constexpr int64_t kLargest = int64_t{1} << 30;
    if (value < 1 || value > kLargest) {
      fail("a {} is {}, but must be from 1 to {}", what, value, kLargest);
    }
  };
  for (const WindowAxis& axis : window) {
    check(axis.size, "kernel size");
    check(axis.stride, "stride");
    check(axis.dilation, "dilation");
  }
}

void set_same_padding(Window& window, Value x, bool odd_unit_first) {
  set_same_padding(window, x.shape(), odd_unit_first);
}

void set_same_padding(Window& window, const Shape& shape, bool odd_unit_first) {
  const Shape spatial = subshape(shape, 1, static_cast<int>(window.size()) + 1);
  for (size_t i = 0; i < window.size(); ++i) {
    WindowAxis& axis = window[i];
    const Dim& input = spatial[i];
    const Dim last_start = (ceil_div(input, Dim(axis.stride)) - 1) * axis.stride;
    Dim total = last_start + axis.span() - input;
    if (axis.span() == 1) {
      total = 0;
    } else if (axis.span() < axis.stride) {
      total = max(total, 0);
    }
    const Dim half = floor_div(total, 2);
    axis.pad_before = odd_unit_first ? total - half : half;
    axis.pad_after = total - axis.pad_before;
  }
}

Value convolve(Value x, Value weights, const Window& window, int64_t groups) {
  return x.builder().add(Conv{window, groups}, {with_channels_of(x, weights, groups), weights});
}

Value convolve_transposed(Value x, Value weights, const Window& window, int64_t groups) {
  return x.builder().add(ConvTranspose{window, groups},
                         {with_channels_of(x, weights, groups), weights});
}

Value affine(Value x, std::optional<Value> scale, std::optional<Value> shift) {
  if (scale && is_filled_with(*scale, 1)) scale.reset();
  if (shift && is_filled_with(*shift, 0)) shift.reset();
  if (scale && shift) {
    return map(x, *scale, *shift, [](Scalar v, Scalar a, Scalar b) {
      return ((v.cast(a.type()) * a) + b.cast(a.type())).cast(v.type());
    });
  }
  if (scale) return x * cast(*scale, x.type());
  return shift ? x + cast(*shift, x.type()) : x;
}

Value batch_normalise(Value x, const BatchStatistics& statistics, Value scale, Value shift) {
  const DType wide = working_type(x.type());
  const Value factor = map(scale, statistics.variance, [&](Scalar gamma, Scalar variance) {
    return gamma.cast(wide) / sqrt(variance.cast(wide) + statistics.epsilon);
  });
  const Value offset = map(shift, statistics.mean, factor, [&](Scalar beta, Scalar mean, Scalar a) {
    return beta.cast(wide) - (mean.cast(wide) * a);
  });
  return affine(x, factor, offset);
}

}  // namespace cuboid::importer
