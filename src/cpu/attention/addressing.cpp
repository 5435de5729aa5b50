#include "cpu/attention/addressing.hpp"

#include <algorithm>

#include "fusion/strides.hpp"
#include "ir/op_traits.hpp"
#include "reference/strided.hpp"

namespace cuboid::cpu {
namespace {

class Planner {
 public:
  Planner(const Graph& graph, const std::vector<Operand>& values, std::span<const int64_t> symbols)
      : graph_(graph), values_(values), symbols_(symbols) {}

  Strided read(ValueId value) const {
    std::vector<const Node*> views;
    for (; has_role(graph_.producer(value), kView); value = views.back()->inputs[0])
      views.push_back(&graph_.producer(value));
    Strided place = dense(value);
    for (auto view = views.rbegin(); view != views.rend(); ++view) {
      if (!follow(**view, place)) place = dense((*view)->outputs[0]);
    }
    return place;
  }

  // Straight into the last of the transposes and reshapes after it that strides can reach.
  Strided written(ValueId value, const fusion::Candidates& candidates) const {
    std::vector<const Node*> views;
    for (ValueId last = value; candidates.has_one_use(last) && !candidates.readers(last).empty();
         last = views.back()->outputs[0]) {
      const Node& reader = graph_.nodes()[candidates.readers(last)[0]];
      if (reader.as<Transpose>() == nullptr && reader.as<Reshape>() == nullptr) break;
      views.push_back(&reader);
    }
    for (; !views.empty(); views.pop_back()) {
      Strided place = dense(views.back()->outputs[0]);
      if (std::all_of(views.rbegin(), views.rend(),
                      [&](const Node* view) { return undo(*view, place); }))
        return place;
    }
    return dense(value);
  }

 private:
  const Extents& extents(ValueId value) const { return values_[value].extents; }
  Strided dense(ValueId value) const {
    return {value, 0, reference::broadcast_strides(extents(value))};
  }

  bool reshape(ValueId from, ValueId to, Strided& place) const {
    const auto strides = fusion::strides_after_reshape(
        to_shape(extents(from)), to_shape(place.strides), to_shape(extents(to)));
    if (strides) place.strides = evaluate(*strides, {});
    return strides.has_value();
  }

  bool follow(const Node& view, Strided& place) const {
    if (view.as<Reshape>() != nullptr) return reshape(view.inputs[0], view.outputs[0], place);
    const Extents before = place.strides;
    for (size_t axis = 0; axis < before.size(); ++axis) {
      if (const auto* transpose = view.as<Transpose>()) {
        place.strides[axis] = before[transpose->permutation[axis]];
      } else if (const auto* slice = view.as<Slice>()) {
        place.offset += slice->ranges[axis].start.evaluate(symbols_) * before[axis];
        place.strides[axis] *= extents(view.outputs[0])[axis] > 1 ? slice->ranges[axis].step : 0;
      } else if (extents(view.inputs[0])[axis] == 1) {
        place.strides[axis] = 0;
      }
    }
    return true;
  }

  bool undo(const Node& view, Strided& place) const {
    const auto* transpose = view.as<Transpose>();
    if (transpose == nullptr) return reshape(view.outputs[0], view.inputs[0], place);
    const Extents after = place.strides;
    for (size_t axis = 0; axis < after.size(); ++axis)
      place.strides[transpose->permutation[axis]] = after[axis];
    return true;
  }

  const Graph& graph_;
  const std::vector<Operand>& values_;
  std::span<const int64_t> symbols_;
};

}  // namespace

std::vector<ValueId> Addressing::reads(const Node& attention) const {
  std::vector<ValueId> values = attention.inputs;
  for (size_t i = 0; i < inputs.size(); ++i) values[i] = inputs[i].within;
  return values;
}

std::map<const Node*, Addressing> plan_addressing(const Graph& graph,
                                                  const std::vector<Operand>& values,
                                                  std::span<const int64_t> symbols,
                                                  const fusion::Candidates& candidates,
                                                  std::vector<bool>& is_absorbed) {
  const Planner planner(graph, values, symbols);
  std::map<const Node*, Addressing> planned;
  std::vector<bool> is_read(graph.value_count());
  for (const ValueId output : graph.outputs()) is_read[output] = true;
  const auto is_empty = [&](ValueId value) { return values[value].count() == 0; };
  for (size_t id = graph.nodes().size(); id-- > 0;) {
    const Node& node = graph.nodes()[id];
    if (has_role(node, kView) && !is_read[node.outputs[0]]) {
      is_absorbed[id] = true;
      continue;
    }
    std::vector<ValueId> reads = node.reads();
    if (node.as<Attention>() != nullptr && std::ranges::none_of(reads, is_empty)) {
      Addressing& addressing = planned[&node];
      for (size_t i = 0; i < addressing.inputs.size(); ++i)
        addressing.inputs[i] = planner.read(node.inputs[i]);
      addressing.output = planner.written(node.outputs[0], candidates);
      reads = addressing.reads(node);
      for (ValueId value = addressing.output.within; value != node.outputs[0];
           value = graph.producer(value).inputs[0])
        is_absorbed[graph.producer_id(value)] = true;
    }
    for (const ValueId value : reads) is_read[value] = true;
  }
  return planned;
}

}  // namespace cuboid::cpu
