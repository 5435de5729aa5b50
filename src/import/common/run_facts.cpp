#include "import/common/run_facts.hpp"

#include <algorithm>

namespace cuboid::importer {

bool has_symbol(const Dim& dim, int first, int end) {
  if (dim.is_constant()) return false;
  if (const auto symbol = dim.as_symbol()) return first <= *symbol && *symbol < end;
  const auto [operation, left, right] = dim.outermost();
  return has_symbol(left, first, end) || has_symbol(right, first, end);
}

bool RunFacts::is_counted(const Dim& dim) const {
  return !counts.empty() && has_symbol(dim, first_symbol, INT32_MAX);
}

bool RunFacts::is_counted(const Shape& shape) const {
  return std::ranges::any_of(shape, [&](const Dim& dim) { return is_counted(dim); });
}

}  // namespace cuboid::importer
