#include "ir/op_traits.hpp"

#include "base/error.hpp"
#include "ir/scan.hpp"

namespace cuboid {

std::string_view name_of(const Op& op) {
  return std::visit([]<typename T>(const T& /*op*/) { return kFacts<T>.name; }, op);
}

bool has_role(const Node& node, Roles role) {
  return (std::visit([]<typename T>(const T& /*op*/) { return kFacts<T>.roles; }, node.op) &
          role) == role;
}

std::optional<ValueId> try_decompose(Graph& graph, const Op& op, const Inputs& inputs,
                                     const Origin& origin) {
  return std::visit(
      [&]<typename T>(const T& known) -> std::optional<ValueId> {
        if constexpr (Decomposable<T>) {
          return decompose(graph, known, inputs, origin);
        } else {
          return std::nullopt;
        }
      },
      op);
}

Graph decomposition_of(const Graph& graph, const Node& node) {
  Graph body = graph.new_body();
  for (const ValueId input : node.inputs) add_body_input(body, graph.type(input));
  const std::optional<ValueId> result =
      try_decompose(body, node.op, Inputs(body.inputs()), node.origin);
  expect(result.has_value(), "the op has a decomposition");
  add_body_output(body, result.value_or(0));
  return body;
}

}  // namespace cuboid
