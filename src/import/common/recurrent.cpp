#include "import/common/recurrent.hpp"

#include <algorithm>
#include <map>
#include <memory>
#include <set>

#include "import/common/layout.hpp"
#include "import/common/run_facts.hpp"
#include "ir/scan.hpp"

namespace cuboid::importer {
namespace {

Dim common_length(const std::vector<Sequence>& sequences) {
  expect(!sequences.empty(), "a recurrence has a sequence");
  GraphBuilder& builder = sequences[0].values.builder();
  Dim length = sequences[0].values.extent(sequences[0].time_axis);
  for (const Sequence& sequence : sequences) {
    const Dim own = sequence.values.extent(sequence.time_axis);
    builder.require_equal(length, own, "the lengths of the sequences");
    length = plainer(length, own);
  }
  builder.require_at_least(length, 1, "the number of steps");
  return length;
}

// `next`, with its extents spelled as those of `state`.
Value like_state(Value next, Value state) {
  if (next.type() != state.type() || next.rank() != state.rank()) {
    fail("a state must keep its type from step to step, but {} becomes {}", state.to_text(),
         next.to_text());
  }
  for (int axis = 0; axis < state.rank(); ++axis) {
    state.builder().require_equal(state.extent(axis), next.extent(axis),
                                  "a state's extents before and after a step");
  }
  return reshape(next, state.shape());
}

StepResults checked_step(const Step& step, std::span<const Value> states,
                         std::span<const Value> items) {
  StepResults results = step(states, items);
  expect(results.states.size() == states.size(), "a step returns every state");
  for (size_t i = 0; i < states.size(); ++i) {
    results.states[i] = like_state(results.states[i], states[i]);
  }
  return results;
}

Value item_at(const Sequence& sequence, int64_t position) {
  const int axis = checked_axis(sequence.time_axis, sequence.values.rank());
  return squeeze(slice_axis(sequence.values, axis, position, 1), {axis});
}

StepResults unrolled(const Recurrence& recurrence, int64_t length, const Step& step) {
  StepResults all{.states = recurrence.initial_states};
  std::vector<std::vector<Value>> parts;
  for (int64_t i = 0; i < length; ++i) {
    std::vector<Value> items;
    for (const Sequence& sequence : recurrence.sequences) {
      items.push_back(item_at(sequence, recurrence.reverse ? length - 1 - i : i));
    }
    const StepResults results = checked_step(step, all.states, items);
    all.states = results.states;
    parts.resize(results.outputs.size());
    for (size_t k = 0; k < parts.size(); ++k) {
      parts[k].push_back(unsqueeze(results.outputs[k], {recurrence.output_time_axis}));
    }
  }
  for (std::vector<Value>& part : parts) {
    if (recurrence.reverse) std::reverse(part.begin(), part.end());
    all.outputs.push_back(concat(part, recurrence.output_time_axis));
  }
  return all;
}

// A value like `example` that nothing can fold or look through, to record a step with.
Value stand_in(Value example) {
  Expr copy;
  copy.operand(0, example.type());
  return {example.builder(), example.builder().graph().add(Map{copy}, {example.id()})};
}

// Copies the nodes that follow from the stand-ins into a body. The rest of what a step made stays
// outside and is computed once; the originals of the copies die unread.
class BodyMaker {
 public:
  BodyMaker(const Graph& graph, const std::vector<Value>& stand_ins)
      : graph_(graph), body_(graph.new_body()), first_(graph.producer_id(stand_ins[0].id())) {
    for (const Value& value : stand_ins) {
      inside_[value.id()] = add_body_input(body_, graph.type(value.id()));
      varying_.insert(value.id());
    }
  }

  std::shared_ptr<const Graph> make(const std::vector<Value>& results) {
    for (const Node* node : nodes_between(results)) {
      std::vector<ValueId> inputs;
      for (const ValueId input : node->inputs) inputs.push_back(inside(input));
      ValueId next = body_.add(node->op, inputs, node->origin);
      for (const ValueId output : node->outputs) inside_[output] = next++;
    }
    for (const Value& result : results) add_body_output(body_, inside(result.id()));
    return std::make_shared<Graph>(std::move(body_));
  }

  const std::vector<ValueId>& invariants() const { return invariants_; }

 private:
  // Those that follow from a stand-in and lead to a result, in order.
  std::vector<const Node*> nodes_between(const std::vector<Value>& results) {
    std::vector<const Node*> nodes;
    for (const Node& node : std::span(graph_.nodes()).subspan(first_)) {
      const auto varies = [&](ValueId value) { return varying_.contains(value); };
      if (std::none_of(node.inputs.begin(), node.inputs.end(), varies)) continue;
      varying_.insert(node.outputs.begin(), node.outputs.end());
      nodes.push_back(&node);
    }
    std::set<const Node*> needed;
    for (const Value& result : results) needed.insert(&graph_.producer(result.id()));
    for (auto node = nodes.rbegin(); node != nodes.rend(); ++node) {
      if (!needed.contains(*node)) continue;
      for (const ValueId input : (*node)->inputs) needed.insert(&graph_.producer(input));
    }
    std::erase_if(nodes, [&](const Node* node) { return !needed.contains(node); });
    return nodes;
  }

  ValueId inside(ValueId value) {
    if (const auto found = inside_.find(value); found != inside_.end()) return found->second;
    if (const Tensor* constant = graph_.constant(value)) {
      return inside_[value] = body_.add_constant(*constant);
    }
    invariants_.push_back(value);
    return inside_[value] = add_body_input(body_, graph_.type(value));
  }

  const Graph& graph_;
  Graph body_;
  NodeId first_;
  std::set<ValueId> varying_;
  std::map<ValueId, ValueId> inside_;
  std::vector<ValueId> invariants_;
};

StepResults scanned(const Recurrence& recurrence, const Dim& length, const Step& step) {
  GraphBuilder& builder = recurrence.sequences[0].values.builder();
  Scan scan{.states = static_cast<int>(recurrence.initial_states.size()),
            .reverse = recurrence.reverse};
  std::vector<Value> operands = recurrence.initial_states;
  std::vector<Value> stand_ins;
  for (const Value& state : operands) stand_ins.push_back(stand_in(state));
  for (const auto& [values, time_axis] : recurrence.sequences) {
    scan.sequence_axes.push_back(checked_axis(time_axis, values.rank()));
    operands.push_back(with_extent(values, time_axis, length, "the lengths of the sequences"));
    stand_ins.push_back(stand_in(item_at({values, time_axis}, 0)));
  }

  const std::span<const Value> given = stand_ins;
  const RunFacts before = builder.run_facts();
  auto [results, outputs] =
      checked_step(step, given.first(scan.states), given.subspan(scan.states));
  RunFacts& facts = builder.run_facts();
  if (facts.counts.size() != before.counts.size() || facts.checks.size() != before.checks.size())
    refuse("a size or a place inside this loop depends on the data");
  // A branch of one step says nothing of the others.
  facts.branches = before.branches;
  for (const Value& output : outputs) {
    scan.output_axes.push_back(checked_axis(recurrence.output_time_axis, output.rank() + 1));
    results.push_back(output);
  }
  if (results.empty()) return {};
  BodyMaker maker(builder.graph(), stand_ins);
  scan.body = maker.make(results);
  for (const ValueId invariant : maker.invariants()) operands.emplace_back(builder, invariant);

  const std::vector<Value> all = builder.add_with_all_outputs(scan, operands);
  return {{all.begin(), all.begin() + scan.states}, {all.begin() + scan.states, all.end()}};
}

}  // namespace

StepResults recur(const Recurrence& recurrence, const Step& step) {
  // Each unrolled step gets its own packed copy of the weights.
  constexpr int64_t kLongestUnrolled = 4;
  const Dim length = common_length(recurrence.sequences);
  if (!length.is_constant() || length.value() > kLongestUnrolled) {
    return scanned(recurrence, length, step);
  }
  return unrolled(recurrence, length.value(), step);
}

}  // namespace cuboid::importer
