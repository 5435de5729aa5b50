#include "jobs/video/score_kind.hpp"

#include <algorithm>
#include <set>

#include "ir/graph.hpp"

namespace cuboid {
namespace {

const Instruction& before_casts(const Expr& expr, int index) {
  while (expr.code[index].op == ScalarOp::kCast) index = expr.code[index].arguments[0];
  return expr.code[index];
}

const Instruction& result_of(const Map& map) {
  return before_casts(map.expr, static_cast<int>(map.expr.code.size()) - 1);
}

// The values that a node only moves, picks from, averages or casts.
std::vector<ValueId> passed_on(const Node& node) {
  if (node.as<Concat>() != nullptr) return node.inputs;
  if (const auto* map = node.as<Map>(); map != nullptr && result_of(*map).op == ScalarOp::kOperand)
    return {node.inputs[result_of(*map).integer]};
  const auto* reduce = node.as<Reduce>();
  const auto* pool = node.as<Pool>();
  const bool moves = node.as<Reshape>() != nullptr || node.as<Transpose>() != nullptr ||
                     node.as<Slice>() != nullptr || node.as<Gather>() != nullptr;
  if (moves || (pool != nullptr && pool->kind != Pool::Kind::kSum) ||
      (reduce != nullptr && reduce->kind != Reduce::Kind::kSum))
    return {node.inputs[0]};
  return {};
}

bool is_product(const Graph& graph, ValueId value) {
  for (std::vector next = {value}; next.size() == 1; next = passed_on(graph.producer(value)))
    value = next[0];
  const Node& node = graph.producer(value);
  return node.as<MatMul>() != nullptr || node.as<Conv>() != nullptr;
}

ScoreKind kind_made_by(const Graph& graph, const Node& node) {
  if (const auto* softmax = node.as<Softmax>())
    return softmax->logarithm ? ScoreKind::kLogits : ScoreKind::kProbabilities;
  const auto* map = node.as<Map>();
  if (map == nullptr)
    return is_product(graph, node.outputs[0]) ? ScoreKind::kLogits : ScoreKind::kUnknown;
  if (result_of(*map).op == ScalarOp::kSigmoid) return ScoreKind::kProbabilities;
  const bool adds_bias = std::ranges::all_of(map->expr.code, [](const Instruction& each) {
    return each.op <= ScalarOp::kCast || each.op == ScalarOp::kAdd || each.op == ScalarOp::kMul;
  });
  const auto is_a_product = [&](ValueId input) { return is_product(graph, input); };
  return adds_bias && std::ranges::any_of(node.inputs, is_a_product) ? ScoreKind::kLogits
                                                                     : ScoreKind::kUnknown;
}

}  // namespace

ScoreKind score_kind(const Graph& graph) {
  if (graph.outputs().empty()) return ScoreKind::kUnknown;
  std::set<ScoreKind> kinds;
  std::set<ValueId> pending = {graph.outputs()[0]};
  while (!pending.empty()) {
    // The last first, so that no value is seen twice.
    const Node& node = graph.producer(pending.extract(*pending.rbegin()).value());
    const std::vector<ValueId> sources = passed_on(node);
    if (sources.empty()) kinds.insert(kind_made_by(graph, node));
    pending.insert(sources.begin(), sources.end());
  }
  return kinds.size() == 1 ? *kinds.begin() : ScoreKind::kUnknown;
}

}  // namespace cuboid
