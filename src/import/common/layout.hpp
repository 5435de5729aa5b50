#pragma once

#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "import/common/builder.hpp"

// Ops that rearrange a tensor. Each adds no node where it would change nothing.
namespace cuboid::importer {

// Negative axes count from the end. These fail on one out of range, or named twice.
int checked_axis(int64_t axis, int rank);
std::vector<int> checked_axes(std::span<const int64_t> axes, int rank);  // in the order given
std::vector<int> axis_range(int first, int end);

Shape subshape(const Shape& shape, int first, int end);
Shape joined(Shape head, const Shape& tail);
// The extent as a number; else a refusal that names it as `what` and suggests --shape.
int64_t fixed_extent(Value x, int axis, std::string_view what);

Value reshape(Value x, const Shape& shape);
Value reshape_inferring(Value x, Shape shape);  // one extent may be -1
Value with_rank(Value x, int rank);             // adds leading axes of extent 1
// Requires that extent, and goes on with the plainer of its two spellings.
Value with_extent(Value x, int axis, const Dim& extent, std::string_view what);
Value along_axis(Value vector, int axis, int rank);  // shaped to broadcast along `axis`
Value squeeze(Value x, const std::vector<int>& axes);
Value unsqueeze(Value x, std::vector<int> result_axes);

Value transpose(Value x, const std::vector<int>& permutation);
Value move_axis(Value x, int from, int to);
Value to_channels_last(Value x);
Value to_channels_first(Value x);

// Python's begin:end:step on an axis of that extent.
Slice::Range python_range(GraphBuilder& builder, const Dim& extent, const Dim& begin,
                          const Dim& end, int64_t step);
std::vector<Slice::Range> whole_ranges(const Shape& shape);
Value slice(Value x, const std::vector<Slice::Range>& ranges);
Value slice_axis(Value x, int axis, const Dim& start, const Dim& count, int64_t step = 1);
std::vector<Value> split(Value x, int axis, const std::vector<Dim>& sizes);
Value concat(const std::vector<Value>& parts, int axis);

// Negative amounts crop. `fill` is for kConstant, and defaults to 0.
Value pad(Value x, Pad::Mode mode, std::vector<Dim> before, std::vector<Dim> after,
          std::optional<Value> fill = std::nullopt);

Value expand(Value x, const Shape& shape);  // both sides broadcast, as in NumPy
Value tile(Value x, const std::vector<Dim>& repeats);
Value repeat_each(Value x, int axis, const Dim& count);  // a, b -> a, a, b, b
Value iota(GraphBuilder& builder, const Dim& length, int axis = 0, int rank = 1);  // int64

}  // namespace cuboid::importer
