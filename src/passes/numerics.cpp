#include "passes/numerics.hpp"

#include <algorithm>
#include <utility>

#include "base/error.hpp"
#include "ir/op_traits.hpp"
#include "ir/quantised.hpp"
#include "ir/quantiser.hpp"

namespace cuboid::passes {
namespace {

// Whether a small error in an operand can become a large one in the result.
bool has_steps(const Expr& expr) {
  // A quantiser's own error is larger than that of 16 bits.
  return std::any_of(expr.code.begin(), expr.code.end() - (quantiser_end(expr) ? 1 : 0),
                     [&](const Instruction& step) {
                       return step.op == ScalarOp::kFloor || step.op == ScalarOp::kCeil ||
                              (step.op == ScalarOp::kCast && is_integer(step.type) &&
                               is_float(expr.code[step.arguments[0]].type));
                     });
}

// A matrix this small moves points, as an affine map does. Tensor cores would gain it nothing.
bool is_small_matrix_product(const Graph& graph, const Node& node) {
  constexpr int64_t kMostTerms = 32;
  const Conv* conv = node.as<Conv>();
  return (node.as<MatMul>() != nullptr || (conv != nullptr && is_pointwise(conv->window))) &&
         graph.shape(node.inputs[0]).back().upper_bound().value_or(INT64_MAX) <= kMostTerms;
}

// Values that end as sampling positions or indices, back to the nearest convolution.
std::vector<bool> find_coordinates(const Graph& graph) {
  std::vector<bool> is_coordinate(graph.value_count());
  for (auto node = graph.nodes().rbegin(); node != graph.nodes().rend(); ++node) {
    if (node->as<GridSample>() != nullptr) is_coordinate[node->inputs[1]] = true;
    if (node->as<RoiAlign>() != nullptr) is_coordinate[node->inputs[1]] = true;
    if (node->as<Suppress>() != nullptr) is_coordinate[node->inputs[0]] = true;
    // A mask's -1e9 would not survive 16 bits either.
    for (size_t i = 3; node->as<Attention>() != nullptr && i < node->inputs.size(); ++i)
      is_coordinate[node->inputs[i]] = true;
    const Map* map = node->as<Map>();
    const bool moves_points = is_small_matrix_product(graph, *node);
    if (moves_points && has_steps(node->epilogue.expr)) is_coordinate[node->outputs[0]] = true;
    if (!is_coordinate[node->outputs[0]] && (map == nullptr || !has_steps(map->expr))) continue;
    for (const ValueId value :
         has_role(*node, kMultiplies) && !moves_points ? node->epilogue.operands : node->reads()) {
      is_coordinate[value] = true;
    }
  }
  return is_coordinate;
}

Graph assign(const Graph& given, Precision engine, int states);

Graph with_assigned_bodies(const Graph& graph, Precision engine) {
  for (size_t i = 0; i < graph.inputs().size(); ++i)
    expect(std::cmp_equal(graph.inputs()[i], i), "an optimised graph starts with its inputs");
  return graph.rebuilt([&](Graph& target) {
    for (Node node : graph.nodes()) {
      if (node.as<Input>() != nullptr) continue;
      if (auto* scan = std::get_if<Scan>(&node.op))
        scan->body = std::make_shared<Graph>(
            assign(*scan->body, node.origin.precision.value_or(engine), scan->states));
      target.add(node.op, node.inputs, node.origin, node.epilogue);
    }
    return graph.outputs();
  });
}

// A state that only convolutions read is stored as they want it. Any other may gather small amounts
// over many steps.
bool is_only_convolved(const Graph& graph, ValueId state, const std::vector<NodeId>& readers) {
  return !readers.empty() && std::ranges::all_of(readers, [&](NodeId id) {
    const Node& reader = graph.nodes()[id];
    return reader.as<Conv>() != nullptr && reader.inputs[0] == state &&
           std::ranges::count(reader.reads(), state) == 1;
  });
}

// Whether a node only casts a 16-bit input that is then joined with more. It loses nothing.
bool widens_a_past(const Graph& graph, const Node& node, DType narrow,
                   const std::vector<NodeId>& readers) {
  const Map* map = node.as<Map>();
  return map != nullptr && map->expr.code.size() == 2 && map->expr.code[1].op == ScalarOp::kCast &&
         map->expr.code[0].type == narrow && is_half(narrow) &&
         std::ranges::any_of(readers,
                             [&](NodeId id) { return graph.nodes()[id].as<Concat>() != nullptr; });
}

bool may_be_narrow(const Graph& graph, const Node& node, const std::vector<NodeId>& readers) {
  if (node.inputs.empty() || node.as<NormCoefficients>() != nullptr) return false;
  const auto all_readers = [&](Roles role) {
    return !readers.empty() && std::ranges::all_of(readers, [&](NodeId id) {
      return has_role(graph.nodes()[id], role);
    });
  };
  const bool follows_narrow = std::ranges::any_of(node.inputs, [&](ValueId input) {
    return graph.stored_type(input) != graph.type(input).element;
  });
  return has_role(node, kMultiplies) || all_readers(kMultiplies) ||
         (follows_narrow && !has_role(node, kNeedsFloat32) && !all_readers(kNeedsFloat32));
}

// A history is stored as its window is, since nothing else reads it.
void narrow_histories(Graph& graph, const std::vector<std::vector<NodeId>>& readers) {
  for (int back = graph.signature().state_count; back > 0; --back) {
    const ValueId past = *(graph.inputs().end() - back);
    if (readers[past].size() != 1 || std::ranges::count(graph.outputs(), past) > 0) continue;
    const Node& join = graph.nodes()[readers[past][0]];
    ValueId next = *(graph.outputs().end() - back);
    if (graph.producer(next).as<Slice>() != nullptr) next = graph.producer(next).inputs[0];
    if (join.as<Concat>() == nullptr || next != join.outputs[0]) continue;
    Numerics numerics = graph.producer(past).numerics;
    numerics.stored = join.numerics.stored;
    graph.set_numerics(graph.producer_id(past), std::move(numerics));
  }
}

// The first `states` inputs are those of a Scan.
Graph assign(const Graph& given, Precision engine, int states) {
  Graph graph = with_assigned_bodies(given, engine);
  const std::vector<bool> is_coordinate = find_coordinates(graph);
  const std::vector<std::vector<NodeId>> readers = graph.readers();
  for (NodeId id = 0; id < std::ssize(graph.nodes()); ++id) {
    const Node& node = graph.nodes()[id];
    const Arithmetic asked = arithmetic_of(node.origin.precision.value_or(engine));
    const DType given_type =
        graph.type(node.inputs.empty() ? node.outputs[0] : node.inputs[0]).element;
    const bool is_exact = is_coordinate[node.outputs[0]] && is_small_matrix_product(graph, node);
    Numerics numerics = {given_type == DType::kF32 && !is_exact ? asked : Arithmetic{given_type}};
    const std::optional<Levels> levels = convolved_levels(graph, node);
    if (levels) numerics.products = {graph.type(levels->value).element};
    const bool holds_raw_sums = levels && node.epilogue.expr.empty();
    for (const ValueId value : node.outputs) {
      const DType type = graph.type(value).element;
      const bool is_narrow = id < states
                                 ? is_only_convolved(graph, value, readers[value])
                                 : !is_coordinate[value] &&
                                       (may_be_narrow(graph, node, readers[value]) ||
                                        widens_a_past(graph, node, asked.operands, readers[value]));
      if (has_role(node, kView)) {
        numerics.stored.push_back(graph.stored_type(node.inputs[0]));
      } else {
        numerics.stored.push_back(
            type == DType::kF32 && is_narrow && !holds_raw_sums ? asked.operands : type);
      }
    }
    graph.set_numerics(id, std::move(numerics));
  }
  narrow_histories(graph, readers);
  return graph;
}

}  // namespace

Graph assign_numerics(const Graph& graph, Precision engine) { return assign(graph, engine, 0); }

}  // namespace cuboid::passes
