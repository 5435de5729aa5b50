#include "cuda/compile/scan.hpp"

#include <algorithm>

#include "cuda/compile/tactics/move/movement.hpp"
#include "ir/scan.hpp"

namespace cuboid::cuda {
namespace {

static_assert(kMaxScanDepth <= kStepSymbols);

View item_of(const View& sequence, int axis, const Dim& position) {
  View item = sliced(sequence, axis, {position, 1});
  if (axis == item.rank() - 1) item.padding = 0;
  item.shape.erase(item.shape.begin() + axis);
  item.strides_elems.erase(item.strides_elems.begin() + axis);
  return item;
}

// Two of the state, along a first axis.
View state_buffer(const Graph& body, ValueId state, const std::vector<NodeId>& readers,
                  Workspace& workspace) {
  const auto convolves = [&](NodeId id) {
    return body.nodes()[id].as<Conv>() != nullptr && body.nodes()[id].inputs[0] == state;
  };
  const DType type = body.stored_type(state);
  Shape shape = body.shape(state);
  shape.insert(shape.begin(), 2);
  const bool is_padded = std::any_of(readers.begin(), readers.end(), convolves) &&
                         shape.back().is_constant() && shape.back().value() > 4;
  return is_padded ? workspace.padded(type, shape) : workspace.dense(type, shape);
}

LoweredLayer first_state_layer(const Node& node, const View& source, const View& target) {
  const Dim bytes =
      element_count(target.shape) * (size_bytes(source.type) + size_bytes(target.type));
  return {{.nodes = node.origin.to_text(), .op = "Copy of a first state", .bytes = bytes},
          {"copy", {copy_kernel(source, target)}},
          {target}};
}

void add_as_repeat(std::vector<LoweredLayer> layers, const Dim& steps, LoweredScan& scan) {
  if (layers.empty()) return;
  layers.front().opened_repeats.insert(layers.front().opened_repeats.begin(), steps);
  ++layers.back().closed_repeats;
  for (LoweredLayer& layer : layers) {
    PlanLayer& description = layer.description;
    description.op = "Each step: " + description.op;
    description.flops = description.flops * steps;
    description.bytes = description.bytes * steps;
    // A result may have been written in pieces, each under a region of its own.
    for (const View& written : layer.results) {
      for (View& result : scan.results) {
        if (result.space != written.space || result.index != written.index) continue;
        result.regions.insert(result.regions.end(), written.regions.begin(), written.regions.end());
      }
    }
    scan.layers.push_back(std::move(layer));
  }
}

}  // namespace

LoweredScan lower_scan(const ScanProblem& problem, const Setting& setting) {
  const Scan& op = *problem.node.as<Scan>();
  const Graph& body = *op.body;
  const std::vector<std::vector<NodeId>> readers = body.readers();
  const Dim step = Dim::symbol(problem.step_symbol);
  const Dim position = op.reverse ? problem.steps - step : step - 1;

  LoweredScan scan;
  BodyPorts ports{.origin = problem.node.origin, .step_symbol = problem.step_symbol + 1};
  for (int i = 0; i < op.states; ++i) {
    const ValueId state = body.inputs()[i];
    const View both = state_buffer(body, state, readers[state], setting.workspace);
    // Nothing would make the steps wait for a first state that they do not read.
    const bool is_read = !readers[state].empty() ||
                         std::count(body.outputs().begin(), body.outputs().end(), state) > 0;
    if (is_read && element_count(both.shape) != 0) {
      scan.layers.push_back(
          first_state_layer(problem.node, problem.inputs[i], item_of(both, 0, 0)));
    }
    ports.inputs.push_back(item_of(both, 0, floor_mod(step - 1, 2)));
    ports.outputs.push_back(item_of(both, 0, floor_mod(step, 2)));
    scan.results.push_back(item_of(both, 0, floor_mod(problem.steps, 2)));
  }
  for (int i = first_sequence(op); i < std::ssize(problem.inputs); ++i) {
    View view = problem.inputs[i];
    if (i < first_invariant(op)) {
      view = item_of(view, op.sequence_axes[i - first_sequence(op)], position);
    }
    ports.inputs.push_back(broadcast(view, body.shape(body.inputs()[i])));  // in its spelling
  }
  for (size_t i = 0; i < problem.stacks.size(); ++i) {
    ports.outputs.push_back(item_of(problem.stacks[i], op.output_axes[i], position));
    scan.results.push_back(problem.stacks[i]);
  }
  add_as_repeat(lower_body(body, setting, ports), problem.steps, scan);
  return scan;
}

}  // namespace cuboid::cuda
