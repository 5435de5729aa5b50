#pragma once

#include <optional>

#include "import/common/builder.hpp"

namespace cuboid::importer {

// The elements of a node's result in terms of the symbols, when its inputs' are known and the op
// is one that exporters use on shapes.
std::optional<Ratios> evaluate_symbolically(GraphBuilder& builder, const Node& node);

// False when an op needs the symbols' values although its operands and result may be static.
bool has_constant_attributes(const Op& op);

// 1 where left < right, else 0.
Dim less_than(const Dim& left, const Dim& right);

}  // namespace cuboid::importer
