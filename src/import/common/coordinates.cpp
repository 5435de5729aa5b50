#include "import/common/coordinates.hpp"

#include <algorithm>

namespace cuboid::importer {
namespace {

// Element i of a coordinate's list is values[i / run % values.size()].
struct Cycle {
  Extents values;
  int64_t run = 1;
};

// Of one column of a row-major table, with its shortest period.
std::optional<Cycle> cycle_of(const Tensor& table, int64_t column, int64_t columns) {
  const auto at = [&](int64_t row) { return table.integer((row * columns) + column); };
  Extents extents = table.extents();
  if (columns > 1) extents.pop_back();
  int64_t run = element_count(extents);
  const int64_t rows = run;
  if (rows == 0) return std::nullopt;
  for (const int64_t extent : extents) {
    run /= extent;
    Cycle cycle{.run = run};
    for (int64_t i = 0; i < extent; ++i) cycle.values.push_back(at(i * run));
    int64_t row = 0;
    while (row < rows && at(row) == cycle.values[row / run % extent]) ++row;
    if (row == rows) return cycle;
  }
  return rows == 1 ? std::optional(Cycle{{at(0)}}) : std::nullopt;
}

Value before_reshapes(Value x) {
  while (const std::optional<Value> source = x.source_through<Reshape>()) x = *source;
  return x;
}

// Of a constant, or of a constant vector that is broadcast.
std::optional<Cycle> cycle_of(Value coordinate) {
  coordinate = before_reshapes(coordinate);
  if (const std::optional<Tensor> known = coordinate.constant()) return cycle_of(*known, 0, 1);
  const std::optional<Value> source = coordinate.source_through<Expand>();
  const std::optional<Tensor> known = source ? source->constant() : std::nullopt;
  if (!known || known->count() == 0 || !is_static(coordinate.shape())) return std::nullopt;
  Cycle cycle;
  int axis = known->rank() - 1;
  for (; axis >= 0 && known->extents()[axis] != known->count(); --axis)
    cycle.run *= coordinate.extent(axis).value();
  if (axis < 0) return std::nullopt;
  for (int64_t i = 0; i < known->count(); ++i) cycle.values.push_back(known->integer(i));
  return cycle;
}

std::vector<std::optional<Cycle>> cycles_of(Value indices) {
  const int64_t count = indices.extent(-1).value();
  std::vector<std::optional<Cycle>> cycles;
  if (const std::optional<Tensor> known = indices.constant()) {
    for (int64_t i = 0; i < count; ++i) cycles.push_back(cycle_of(*known, i, count));
    return cycles;
  }
  const Node& node = indices.builder().graph().producer(indices.id());
  const auto* concat = node.as<Concat>();
  if (concat == nullptr || concat->axis != indices.rank() - 1) return {};
  for (const ValueId part : node.inputs) {
    const Value coordinate(indices.builder(), part);
    if (coordinate.extent(-1) != Dim(1)) return {};
    cycles.push_back(cycle_of(coordinate));
  }
  return cycles;
}

}  // namespace

std::optional<std::vector<Extents>> grid_positions(Value indices) {
  if (!is_static(indices.shape()) || element_count(indices.shape()) == Dim(0)) return std::nullopt;
  std::vector<std::optional<Cycle>> cycles = cycles_of(indices);
  if (cycles.empty()) return std::nullopt;
  std::vector<Extents> positions(cycles.size());
  int64_t rows = 1;
  for (size_t axis = cycles.size(); axis-- > 0;) {
    std::optional<Cycle>& cycle = cycles[axis];
    if (!cycle) return std::nullopt;
    Extents& values = cycle->values;
    if (std::ranges::count(values, values[0]) == std::ssize(values)) values.resize(1);
    if (values.size() > 1 && cycle->run != rows) return std::nullopt;
    rows *= std::ssize(values);
    positions[axis] = std::move(values);
  }
  const bool is_whole = Dim(rows) * indices.extent(-1) == element_count(indices.shape());
  return is_whole ? std::optional(positions) : std::nullopt;
}

}  // namespace cuboid::importer
