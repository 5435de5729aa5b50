// A window's padding, roll and partition, or the reverse of those, only move whole rows. However
// many copies they are, one Gather does them all.
#include <algorithm>
#include <map>
#include <utility>

#include "ir/op_traits.hpp"
#include "passes/rules.hpp"
#include "reference/evaluate.hpp"

namespace cuboid::passes {
namespace {

constexpr size_t kMostNodes = 32;
// A row's index must cost far less than the row, and the table little beside the weights.
constexpr int64_t kShortestRow = 16;
constexpr int64_t kMostRows = int64_t{1} << 22;
// A partition into windows has two axes for each of at least two, besides the batch and the rows.
constexpr int kPartitionRank = 6;

bool is_zero(const Tensor* fill) {
  return fill != nullptr &&
         std::ranges::all_of(fill->bytes().chars(), [](char byte) { return byte == 0; });
}

// `graph` has the node's inputs.
bool moves_rows(const Graph& graph, const Node& node, const TensorType& result) {
  if (!has_role(node, kMoves) || node.as<Gather>() != nullptr || node.as<Expand>() != nullptr ||
      result.element != DType::kF32 || result.rank() < 2 || !is_static(result.shape))
    return false;
  const Shape& input = graph.shape(node.inputs[0]);
  const int64_t width = result.shape.back().value();
  if (input.empty() || !is_static(input) || input.back() != width || width < kShortestRow)
    return false;
  for (const Shape* shape : {&input, &result.shape}) {
    const int64_t rows = element_count(*shape).value() / width;
    if (rows == 0 || rows > kMostRows) return false;
  }
  if (const auto* op = node.as<Transpose>()) return op->permutation.back() == result.rank() - 1;
  if (const auto* op = node.as<Concat>()) return op->axis != result.rank() - 1;
  if (const auto* op = node.as<Slice>()) {
    return op->ranges.back().step == 1 && std::ranges::all_of(op->ranges, [](const auto& range) {
             return range.start.is_constant();
           });
  }
  if (const auto* op = node.as<Pad>()) {
    return is_static(op->before) &&
           (op->mode != Pad::Mode::kConstant || is_zero(graph.constant(node.inputs[1])));
  }
  return node.as<Reshape>() != nullptr;
}

std::span<const ValueId> moved_inputs(const Node& node) {
  return {node.inputs.data(), node.as<Pad>() != nullptr ? 1 : node.inputs.size()};
}

// Nodes that move the rows of one source, and whose results nothing else reads.
struct Chain {
  ValueId source = 0;
  std::vector<Node> nodes;  // the last comes first
};

std::optional<Chain> chain_to(const Rewriter& edit, const Node& last) {
  std::vector<Node> nodes;
  std::map<ValueId, int> open_reads;
  std::optional<Chain> longest;
  for (const Node* node = &last; nodes.size() < kMostNodes;) {
    nodes.push_back(*node);
    for (const ValueId input : moved_inputs(*node)) ++open_reads[input];
    const auto [value, reads] = *open_reads.rbegin();
    if (open_reads.size() == 1) longest = {value, nodes};
    node = &edit.graph().producer(value);
    if (reads != edit.uses(value) || !node->epilogue.expr.empty() ||
        !moves_rows(edit.graph(), *node, edit.graph().type(value)))
      break;
    open_reads.erase(value);
  }
  return longest;
}

// A norm can read its rows from anywhere. Its weight and bias may still be Maps.
bool follows_norm(const Graph& graph, ValueId value) {
  const Node* node = &graph.producer(value);
  for (int maps = 0; maps < 2 && node->as<Map>() != nullptr; ++maps)
    node = &graph.producer(
        node->inputs[graph.constant(node->inputs[0]) != nullptr ? node->inputs.size() - 1 : 0]);
  return node->as<Norm>() != nullptr;
}

// A partition must be among them, since other moves are often views or a neighbour's addressing.
bool gains(const Rewriter& edit, const Chain& chain, bool takes_epilogue) {
  bool partitions = false;
  int other_passes = takes_epilogue || follows_norm(edit.graph(), chain.source) ? 1 : 0;
  for (const Node& node : chain.nodes) {
    const Shape& input = edit.shape(node.inputs[0]);
    const auto* transpose = node.as<Transpose>();
    if (transpose != nullptr && std::ssize(input) >= kPartitionRank &&
        !moves_only_unit_axes(input, transpose->permutation)) {
      other_passes += std::exchange(partitions, true) ? 1 : 0;
    } else if (node.as<Reshape>() == nullptr && transpose == nullptr) {
      ++other_passes;
    }
  }
  return partitions && other_passes > 0;
}

// For each row of the result, that of the source, or the source's count of rows for zeros.
Tensor trace_rows(const Rewriter& edit, const Chain& chain) {
  const auto one_column = [](Shape shape) {
    shape.back() = 1;
    return shape;
  };
  Tensor rows(DType::kI32, evaluate(one_column(edit.shape(chain.source)), {}));
  for (int64_t row = 0; row < rows.count(); ++row) rows.set_integer(row, row);
  Graph graph;
  std::map<ValueId, ValueId> traced = {{chain.source, graph.add_constant(rows)}};
  const ValueId zeros = graph.add_constant(Tensor::of_integers(DType::kI32, {}, {{rows.count()}}));
  ValueId last = 0;
  for (auto node = chain.nodes.rbegin(); node != chain.nodes.rend(); ++node) {
    Op op = node->op;
    if (auto* reshape = std::get_if<Reshape>(&op)) reshape->shape.back() = 1;
    if (auto* slice = std::get_if<Slice>(&op)) slice->ranges.back().count = 1;
    std::vector<ValueId> inputs(node->inputs.size(), zeros);
    std::ranges::transform(moved_inputs(*node), inputs.begin(),
                           [&](ValueId input) { return traced.at(input); });
    last = traced[node->outputs[0]] = graph.add(op, inputs);
  }
  graph.add_output("rows", last);
  const Tensor result = reference::evaluate(graph, {})[0];
  return result.reshaped({result.count(), 1});
}

ValueId add_gather(Rewriter& edit, const Chain& chain) {
  Origin origin;
  for (auto node = chain.nodes.rbegin(); node != chain.nodes.rend(); ++node)
    origin.merge(node->origin);
  const Tensor table = trace_rows(edit, chain);
  const int64_t width = edit.shape(chain.source).back().value();
  const int64_t count = element_count(edit.shape(chain.source)).value() / width;
  ValueId rows = edit.reshape(chain.source, {count, width}, origin);
  // Back ends write the parts of a Concat in place, so a row of zeros costs no copy of the rest.
  if (std::ranges::count(std::span(table.data<int32_t>(), table.count()), count) > 0)
    rows = edit.add(Concat{0}, {rows, edit.add_constant(Tensor(DType::kF32, {1, width}))}, origin);
  return edit.add(Gather{0}, {rows, edit.add_constant(table)}, origin);
}

class RowGatherer {
 public:
  Replacement operator()(Rewriter& edit, const Node& node) {
    const Graph& source = edit.source();
    if (!moves_rows(edit.graph(), node, edit.result_type(node))) return {};
    if (readers_.empty()) readers_ = source.readers();
    bool goes_on = edit.source_uses(node.outputs[0]) == std::ssize(readers_[node.outputs[0]]);
    bool is_mapped = edit.source_uses(node.outputs[0]) == 1 && goes_on;
    for (const NodeId id : readers_[node.outputs[0]]) {
      const Node& reader = source.nodes()[id];
      if (reader.as<Attention>() != nullptr) return {};  // it reads views where they lie
      goes_on = goes_on && moves_rows(source, reader, source.type(reader.outputs[0]));
      is_mapped = is_mapped && reader.as<Map>() != nullptr;
    }
    const std::optional<Chain> chain = goes_on ? std::nullopt : chain_to(edit, node);
    if (!chain || !gains(edit, *chain, is_mapped)) return {};
    return {edit.reshape(add_gather(edit, *chain), edit.result_type(node).shape, node.origin)};
  }

 private:
  std::vector<std::vector<NodeId>> readers_;  // by the source graph's values
};

}  // namespace

Rule gather_moved_rows() { return RowGatherer(); }

}  // namespace cuboid::passes
