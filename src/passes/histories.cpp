#include "passes/histories.hpp"

#include <algorithm>
#include <map>
#include <numeric>

#include "ir/states.hpp"

namespace cuboid::passes {
namespace {

struct History {
  NodeId join = 0;
  std::vector<int> order;  // of its axes in memory
  int axis = 0;            // that of time, in this order
  bool is_in_place = false;
};

bool is_tail(const Graph& graph, ValueId part, ValueId whole, int axis) {
  if (part == whole) return true;
  const Node& node = graph.producer(part);
  const auto* slice = node.as<Slice>();
  if (slice == nullptr || node.inputs[0] != whole) return false;
  for (int i = 0; i < std::ssize(slice->ranges); ++i) {
    const Slice::Range& range = slice->ranges[i];
    if (range.step != 1 || range.start + range.count != graph.shape(whole)[i]) return false;
    if (i != axis && range.start != 0) return false;
  }
  return true;
}

// The order that a Transpose on the way to a convolution gives it, or else its own.
std::vector<int> order_for(const Graph& graph, const std::vector<std::vector<NodeId>>& readers,
                           ValueId value) {
  for (const NodeId id : readers[value]) {
    const Node& reader = graph.nodes()[id];
    if (const auto* transpose = reader.as<Transpose>()) return transpose->permutation;
    if (reader.as<Pad>() != nullptr) return order_for(graph, readers, reader.outputs[0]);
  }
  std::vector<int> own(graph.type(value).rank());
  std::iota(own.begin(), own.end(), 0);
  return own;
}

Shape permuted(const Shape& shape, const std::vector<int>& order) {
  Shape result;
  for (const int axis : order) result.push_back(shape[axis]);
  return result;
}

// A GPU needs each frame to start at a multiple of 16 bytes, also when it stores them in 16 bits.
bool can_slide(DType type, const Shape& shape, int axis) {
  return element_count(Shape(shape.begin(), shape.begin() + axis)) == 1 &&
         element_count(Shape(shape.begin() + axis + 1, shape.end()))
             .is_multiple_of(size_bytes(type) == 1 ? 16 : 8);
}

std::optional<History> history_of(const Graph& graph,
                                  const std::vector<std::vector<NodeId>>& readers, ValueId past,
                                  ValueId next) {
  if (readers[past].size() != 1 || std::ranges::count(graph.outputs(), past) > 0) return {};
  const Node& join = graph.nodes()[readers[past][0]];
  const auto* concat = join.as<Concat>();
  if (concat == nullptr || join.inputs.size() < 2 || join.inputs[0] != past) return {};
  if (graph.type(next) != graph.type(past)) return {};
  if (!is_tail(graph, next, join.outputs[0], concat->axis) &&
      !is_tail(graph, next, join.inputs.back(), concat->axis))
    return {};
  History history{readers[past][0], order_for(graph, readers, join.outputs[0])};
  history.axis =
      static_cast<int>(std::ranges::find(history.order, concat->axis) - history.order.begin());
  const Shape window = permuted(graph.shape(join.outputs[0]), history.order);
  const Dim added = window[history.axis] - graph.shape(past)[concat->axis];
  history.is_in_place =
      added.lower_bound() >= 0 && can_slide(graph.type(past).element, window, history.axis);
  return history;
}

struct Joined {
  ValueId as_before = 0;
  ValueId next = 0;
};

Joined add_join(Graph& graph, const History& history, std::vector<ValueId> parts,
                const Origin& origin) {
  for (size_t i = 1; i < parts.size(); ++i)
    parts[i] = graph.add(Transpose{history.order}, {parts[i]}, origin);
  const ValueId window = graph.add(Concat{history.axis}, parts, origin);
  std::vector<int> back(history.order.size());
  for (int i = 0; i < std::ssize(back); ++i) back[history.order[i]] = i;
  Joined joined{graph.add(Transpose{back}, {window}, origin), window};
  if (history.is_in_place) return joined;
  Slice tail;
  for (const Dim& extent : graph.shape(parts[0])) tail.ranges.push_back({0, extent});
  Slice::Range& time = tail.ranges[history.axis];
  time.start = graph.shape(window)[history.axis] - time.count;
  joined.next = graph.add(tail, {window}, origin);
  return joined;
}

}  // namespace

Graph with_histories_in_place(const Graph& graph) {
  const Signature& old = graph.signature();
  if (old.state_count == 0) return graph;
  const std::vector<std::vector<NodeId>> readers = graph.readers();
  Graph result = empty_graph_like(old);
  std::vector<ValueId> new_id(graph.value_count());
  std::map<NodeId, std::pair<History, size_t>> joins;  // each with its state's output
  for (size_t i = 0; i < old.inputs.size(); ++i) {
    const ValueId input = graph.inputs()[i];
    Port port = old.inputs[i];
    if (i + old.state_count < old.inputs.size()) {
      new_id[input] = result.add_input(port.name, port.type);
      continue;
    }
    const size_t output = old.outputs.size() + i - old.inputs.size();
    if (const auto history = history_of(graph, readers, input, graph.outputs()[output])) {
      joins[history->join] = {*history, output};
      port.type.shape = permuted(port.type.shape, history->order);
    }
    new_id[input] = result.add_state(port.name, port.type);
  }

  std::map<size_t, ValueId> written;
  for (NodeId id = 0; id < std::ssize(graph.nodes()); ++id) {
    const Node& node = graph.nodes()[id];
    if (node.as<Input>() != nullptr) continue;
    std::vector<ValueId> inputs = node.inputs;
    for (ValueId& input : inputs) input = new_id[input];
    if (const auto join = joins.find(id); join != joins.end()) {
      const Joined joined = add_join(result, join->second.first, inputs, node.origin);
      new_id[node.outputs[0]] = joined.as_before;
      written[join->second.second] = joined.next;
      continue;
    }
    ValueId next = result.add(node.op, inputs, node.origin);
    for (const ValueId output : node.outputs) new_id[output] = next++;
  }
  for (size_t i = 0; i < old.outputs.size(); ++i) {
    result.add_output(old.outputs[i].name,
                      written.contains(i) ? written[i] : new_id[graph.outputs()[i]]);
  }
  return result;
}

}  // namespace cuboid::passes
