#include "ir/node_checks.hpp"

#include <algorithm>

#include "base/checked.hpp"

namespace cuboid {
namespace {

using Relation = Requirement::Relation;

void check_rank(size_t rank) {
  if (rank > kMaxRank) {
    fail(ErrorKind::kUnsupported, "a tensor has {} axes, but at most {} are supported", rank,
         kMaxRank);
  }
}

}  // namespace

std::optional<bool> decide(const Dim& left, Relation relation, const Dim& right) {
  if (left == right) return true;
  const bool equal = relation == Relation::kEqual;
  if (left.is_constant() && right.is_constant()) return !equal && left.value() > right.value();
  const Dim excess = left - right;
  const std::optional<int64_t> low = excess.lower_bound();
  if (!equal && low && *low >= 0) return true;
  const std::optional<int64_t> high = excess.upper_bound();
  if ((high && *high < 0) || (low && *low > 0)) return false;
  if (low == 0 && high == 0) return true;
  return std::nullopt;
}

// Empty axes are left out, so that the strides of an empty tensor cannot overflow either.
void check_size(const TensorType& type) {
  check_enum(type.element, kLastType, "the element type");
  check_rank(type.shape.size());
  int64_t bytes = size_bytes(type.element);
  for (const Dim& dim : type.shape) {
    if (dim.is_constant() && dim != 0) bytes = checked_multiply(bytes, dim.value());
  }
}

std::string NodeChecks::text_of(const Shape& shape) const {
  return to_text(shape, graph_.signature().symbols);
}

std::string NodeChecks::inputs_text() const {
  constexpr size_t kMostShown = 8;
  std::vector<std::string> parts;
  for (size_t i = 0; i < std::min(node_.inputs.size(), kMostShown); ++i) {
    parts.push_back(text("{}{}", name_of(input(i).element), text_of(input(i).shape)));
  }
  if (node_.inputs.size() > kMostShown) parts.emplace_back("...");
  return parts.empty() ? "no inputs" : join(parts, ", ");
}

void NodeChecks::need(const Dim& left, Relation relation, const Dim& right,
                      std::string_view reason) {
  const std::optional<bool> holds = decide(left, relation, right);
  if (holds == true) return;
  const std::vector<std::string>& names = graph_.signature().symbols;
  if (holds == false) {
    fail("{}, but {} is {} {} (given {})", reason, left.to_text(names),
         relation == Relation::kEqual ? "not" : "less than", right.to_text(names), inputs_text());
  }
  const std::string where = node_.origin.names.empty()
                                ? std::string(name_of(node_.op))
                                : text("node \"{}\"", node_.origin.to_text());
  requirements_.push_back({left, relation, right, text("at {}, {}", where, reason)});
}

void NodeChecks::at_least(const Dim& left, const Dim& right, std::string_view reason) {
  need(left, Relation::kAtLeast, right, reason);
}

Dim NodeChecks::equal(const Dim& a, const Dim& b, std::string_view reason) {
  need(a, Relation::kEqual, b, reason);
  return plainer(a, b);
}

Dim NodeChecks::broadcast(const Dim& a, const Dim& b) {
  if (a == 1 || b == 1) return a == 1 ? b : a;
  return equal(a, b, "the shapes must broadcast");
}

void NodeChecks::stretch(const Shape& from, const Shape& to) {
  for (size_t i = 0; i < from.size(); ++i) {
    if (from[i] != 1) equal(from[i], to[i], "only an extent of 1 can stretch");
  }
}

Shape NodeChecks::broadcast_inputs() {
  needs_equal_ranks(0);
  Shape shape = input(0).shape;
  for (size_t i = 1; i < node_.inputs.size(); ++i) {
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      shape[axis] = broadcast(shape[axis], input(i).shape[axis]);
    }
  }
  return shape;
}

Shape NodeChecks::checked(const Shape& shape) {
  check_rank(shape.size());
  for (const Dim& dim : shape) at_least(dim, 0, "an extent must not be negative");
  return shape;
}

void NodeChecks::takes(size_t count) const {
  if (node_.inputs.size() != count) fail("takes {} inputs, but got {}", count, node_.inputs.size());
}

void NodeChecks::needs(bool holds, size_t i, std::string_view kind) const {
  if (!holds) fail("input {} must hold {}, but got {}", i, kind, inputs_text());
}

void NodeChecks::needs_float(size_t i) const {
  needs(is_float(input(i).element), i, "floating-point numbers");
}

void NodeChecks::needs_integer(size_t i) const {
  needs(is_integer(input(i).element), i, "integers");
}

void NodeChecks::needs_number(size_t i) const {
  needs(input(i).element != DType::kBool, i, "numbers");
}

void NodeChecks::needs_type_of_first(size_t i) const {
  needs(input(i).element == input(0).element, i, name_of(input(0).element));
}

void NodeChecks::needs_equal_ranks(int least) const {
  if (input(0).rank() < least) fail("needs at least {} axes, but got {}", least, inputs_text());
  for (size_t i = 1; i < node_.inputs.size(); ++i) {
    if (input(i).rank() != input(0).rank()) {
      fail("the inputs must have equal ranks, but got {}", inputs_text());
    }
  }
}

void NodeChecks::one_per_axis(size_t count, std::string_view what) const {
  if (count != input(0).shape.size()) {
    fail("{} has {} entries, but needs one per axis of {}", what, count, text_of(input(0).shape));
  }
}

void NodeChecks::check_axis(int axis) const {
  if (axis < 0 || axis >= input(0).rank()) {
    fail("the shape {} has no axis {}", text_of(input(0).shape), axis);
  }
}

void NodeChecks::check_axes(std::span<const int> axes) const {
  for (size_t i = 0; i < axes.size(); ++i) {
    check_axis(axes[i]);
    if (i > 0 && axes[i] <= axes[i - 1]) {
      fail("axes must ascend, but {} follows {}", axes[i], axes[i - 1]);
    }
  }
}

}  // namespace cuboid
