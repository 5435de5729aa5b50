#include "fuzz/graphs.hpp"

#include <algorithm>

#include "fuzz/harness.hpp"
#include "passes/pipeline.hpp"
#include "reference/evaluate.hpp"
#include "runtime/stored_graph.hpp"

namespace cuboid::fuzz {
namespace {

constexpr double kMostElements = 512;

bool is_small(const Shape& shape) {
  double count = 1;
  for (const Dim& extent : shape) {
    if (!extent.is_constant()) return false;
    count *= std::max(1.0, static_cast<double>(extent.value()));
  }
  return count <= kMostElements;
}

bool is_small(const Window& window) {
  Shape sizes;
  for (const WindowAxis& axis : window) sizes.emplace_back(axis.size);
  return is_small(sizes);
}

// A valid model may take any time to run, which is no fault.
bool runs_quickly(const Graph& graph) {
  return std::ranges::all_of(graph.nodes(), [&](const Node& node) {
    if (node.as<Scan>() != nullptr || node.as<Plugin>() != nullptr) return false;
    if (const auto* op = node.as<Pool>(); op != nullptr && !is_small(op->window)) return false;
    if (const auto* op = node.as<PoolIndices>(); op != nullptr && !is_small(op->window)) {
      return false;
    }
    return std::ranges::all_of(node.outputs, [&](ValueId id) { return is_small(graph.shape(id)); });
  });
}

}  // namespace

void use_graph(const Graph& graph) {
  const Graph optimised = passes::optimise(graph);
  if (!runs_quickly(optimised)) return;
  std::vector<Tensor> zeros;
  for (const Port& input : graph.signature().inputs) {
    zeros.emplace_back(input.type.element, evaluate(input.type.shape, {}));
  }
  reference::evaluate(optimised, zeros);
}

void use_import(const ImportResult& result) {
  for (const ImportProblem& problem : result.problems) check_refusal(problem.reason);
  if (!result.problems.empty()) return;
  const StoredGraph stored = store_graph(result.graph);
  Graph restored;
  try {
    restored = restore_graph(stored, result.graph.signature());
  } catch (const Error& error) {
    report_fault(text("its engine would not load: {}", error.what()));
  }
  use_graph(restored);
}

}  // namespace cuboid::fuzz
