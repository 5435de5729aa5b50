#pragma once

#include <optional>

#include "import/common/builder.hpp"

namespace cuboid::importer {

// Fails unless sizes, strides and dilations are positive and of a sane size.
void check_window(const Window& window);

// TensorFlow's "same": pads so that the output has ceil(input / stride) positions. An odd unit
// goes after the input, unless `odd_unit_first`. x is channels-last.
void set_same_padding(Window& window, Value x, bool odd_unit_first = false);
void set_same_padding(Window& window, const Shape& shape, bool odd_unit_first = false);

// x is channels-last, and the weights are [filters, taps..., channels / groups].
Value convolve(Value x, Value weights, const Window& window, int64_t groups);
Value convolve_transposed(Value x, Value weights, const Window& window, int64_t groups);

// x * scale + shift, all broadcast, leaving out what is absent or changes nothing.
Value affine(Value x, std::optional<Value> scale, std::optional<Value> shift);

struct BatchStatistics {
  Value mean;
  Value variance;
  double epsilon;
};

// Every operand broadcasts against x, and may have a float type of its own.
Value batch_normalise(Value x, const BatchStatistics& statistics, Value scale, Value shift);

}  // namespace cuboid::importer
