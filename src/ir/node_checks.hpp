#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.hpp"
#include "ir/graph.hpp"

namespace cuboid {

// Empty when the answer depends on the symbols' values.
std::optional<bool> decide(const Dim& left, Requirement::Relation relation, const Dim& right);

template <typename Enum>
void check_enum(Enum value, Enum last, std::string_view what) {
  if (value > last) fail("{} {} is unknown", what, static_cast<int>(value));
}

void check_size(const TensorType& type);

// What shape inference asks of a node. Each check fails with what was found and expected; a
// condition that only the symbols' values can decide becomes a requirement.
class NodeChecks {
 protected:
  NodeChecks(const Graph& graph, const Node& node) : graph_(graph), node_(node) {}

  const TensorType& input(size_t i) const { return graph_.type(node_.inputs[i]); }
  std::string text_of(const Shape& shape) const;
  std::string inputs_text() const;

  void at_least(const Dim& left, const Dim& right, std::string_view reason);
  Dim equal(const Dim& a, const Dim& b, std::string_view reason);  // gives the plainer
  Dim broadcast(const Dim& a, const Dim& b);
  Shape broadcast_inputs();
  void stretch(const Shape& from, const Shape& to);
  Shape checked(const Shape& shape);

  void takes(size_t count) const;
  void needs_float(size_t i) const;
  void needs_integer(size_t i) const;
  void needs_number(size_t i) const;
  void needs_type_of_first(size_t i) const;
  void needs_equal_ranks(int least) const;
  // Of the first input.
  void one_per_axis(size_t count, std::string_view what) const;
  void check_axis(int axis) const;
  void check_axes(std::span<const int> axes) const;

  const Graph& graph_;
  const Node& node_;
  std::vector<Requirement> requirements_;

 private:
  void need(const Dim& left, Requirement::Relation relation, const Dim& right,
            std::string_view reason);
  void needs(bool holds, size_t i, std::string_view kind) const;
};

}  // namespace cuboid
