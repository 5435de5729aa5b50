// The two ways in which TensorFlow writes a loop.
#include <map>

#include "import/tensorflow/loops.hpp"
#include "import/tensorflow/op_table.hpp"

namespace cuboid::importer::tensorflow {
namespace {

Loop while_loop(Frames& frames, Endpoint at) {
  const Body& condition = frames.function(at.node->function("cond"));
  const Body& body = frames.function(at.node->function("body"));
  Loop loop{.name = at.node_name(), .initial = frames.inputs(at)};
  const size_t count = loop.initial.size();
  if (condition.argument_count != count || body.argument_count != count) {
    fail("its condition and body must take its {} inputs", count);
  }
  for (size_t i = 0; i < count; ++i) loop.exits.emplace_back(at.output(static_cast<int>(i)), i);
  loop.new_iteration = [&frames, &condition, &body, at, count] {
    const Frame& test = frames.iteration(at, condition);
    const Frame& step = frames.iteration(at, body);
    Iteration iteration{.condition = frames.result(test, 0)};
    for (size_t i = 0; i < count; ++i) {
      iteration.variables.push_back({{&test, &condition.nodes[i]}, {&step, &body.nodes[i]}});
      iteration.next.push_back(frames.result(step, i));
    }
    return iteration;
  };
  return loop;
}

std::string_view frame_name(Endpoint enter) {
  return enter.node->attribute("frame_name").bytes(kStringField);
}

// The input of a Merge that has one of these ops.
std::optional<Endpoint> merged(const Frames& frames, Endpoint merge, std::string_view ops) {
  if (!merge.node->is(kMergeOps)) return std::nullopt;
  for (const Endpoint& input : frames.inputs(merge)) {
    if (input.node->is(ops)) return input;
  }
  return std::nullopt;
}

// A variable goes Enter, Merge, Switch, and then either to its Exit or through the body and
// NextIteration back to the Merge. An Enter with no Merge brings in a constant.
Loop cycle_loop(Frames& frames, Endpoint exit) {
  const Endpoint gate = frames.input(exit, 0);
  const auto entry =
      gate.node->is(kSwitchOps) ? merged(frames, frames.input(gate, 0), kEnterOps) : std::nullopt;
  if (!entry || frames.input(gate, 1).node->op != "LoopCond") {
    refuse("its loop does not have the form that tf.while_loop writes");
  }
  const Endpoint loop_condition = frames.input(gate, 1);
  const std::string_view name = frame_name(*entry);
  const std::vector<Endpoint> nodes = nodes_of(*exit.frame);

  Loop loop{.name = exit.node_name()};
  Iteration pattern{.condition = frames.input(loop_condition, 0)};
  std::map<Endpoint, size_t> variable_of;
  for (const Endpoint& at : nodes) {
    if (!at.node->is(kEnterOps) || frame_name(at) != name) continue;
    variable_of[at] = loop.initial.size();
    loop.initial.push_back(frames.input(at, 0));
    pattern.variables.push_back({at});
    pattern.next.push_back(at);
  }
  for (const Endpoint& at : nodes) {
    const auto enter = merged(frames, at, kEnterOps);
    const auto next = merged(frames, at, "NextIteration RefNextIteration");
    if (!enter || !next || !variable_of.contains(*enter)) continue;
    const size_t variable = variable_of[at] = variable_of.at(*enter);
    pattern.variables[variable] = {at};
    pattern.next[variable] = frames.input(*next, 0);
  }
  for (const Endpoint& at : nodes) {
    if (!at.node->is(kSwitchOps) || frames.input(at, 1) != loop_condition) continue;
    const auto found = variable_of.find(frames.input(at, 0));
    if (found == variable_of.end()) continue;
    variable_of[at] = found->second;
    pattern.variables[found->second].push_back(at.output(1));
  }
  for (const Endpoint& at : nodes) {
    if (!at.node->is(kExitOps)) continue;
    const auto found = variable_of.find(frames.input(at, 0));
    if (found != variable_of.end()) loop.exits.emplace_back(at, found->second);
  }

  loop.new_iteration = [&frames, pattern, exit] {
    const Frame* frame = &frames.iteration(exit, *exit.frame->body);
    Iteration iteration = pattern;
    iteration.condition.frame = frame;
    for (Endpoint& next : iteration.next) next.frame = frame;
    for (std::vector<Endpoint>& places : iteration.variables) {
      for (Endpoint& place : places) place.frame = frame;
    }
    return iteration;
  };
  return loop;
}

}  // namespace

Loop find_loop(Frames& frames, Endpoint at) {
  return at.node->is(kWhileOps) ? while_loop(frames, at) : cycle_loop(frames, at);
}

}  // namespace cuboid::importer::tensorflow
