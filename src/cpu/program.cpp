#include "cpu/program.hpp"

#include <algorithm>
#include <cstring>

#include "base/environment.hpp"
#include "base/error.hpp"
#include "base/files.hpp"
#include "base/os/memory.hpp"
#include "cpu/backend.hpp"
#include "cpu/held_levels.hpp"
#include "cpu/integers.hpp"
#include "cpu/layer.hpp"
#include "cpu/machine.hpp"
#include "cpu/simd/products.hpp"
#include "runtime/guessed_size.hpp"
#include "runtime/states.hpp"

namespace cuboid::cpu {
namespace {

// libgomp ends the process when it cannot start a thread.
constexpr int kMaxThreads = 1024;

int64_t constant_bytes(const Graph& graph) {
  int64_t total = 0;
  for (const Node& node : graph.nodes()) {
    if (const auto* constant = node.as<Constant>()) total += std::ssize(constant->value.bytes());
    if (const auto* scan = node.as<Scan>()) total += constant_bytes(*scan->body);
  }
  return total;
}

// A constant that lay in the model's file would change, or fault, when that is written over.
Graph with_own_constants(const Graph& graph) {
  return graph.rebuilt([&](Graph& target) {
    std::vector<ValueId> ids(graph.value_count());
    const auto renumber = [&](std::vector<ValueId> values) {
      for (ValueId& value : values) value = ids[value];
      return values;
    };
    for (size_t i = 0; i < graph.inputs().size(); ++i) ids[graph.inputs()[i]] = target.inputs()[i];
    for (Node node : graph.nodes()) {
      if (node.as<Input>() != nullptr) continue;
      if (auto* op = std::get_if<Constant>(&node.op);
          op != nullptr && is_mapped(op->value.bytes())) {
        const Bytes mapped = op->value.bytes();
        op->value = {op->value.type(), op->value.extents(),
                     Bytes::copy_of(mapped.data(), mapped.size())};
        release_pages(mapped);
      }
      if (auto* scan = std::get_if<Scan>(&node.op))
        scan->body = std::make_shared<Graph>(with_own_constants(*scan->body));
      ValueId next = target.add(std::move(node.op), renumber(node.inputs), node.origin,
                                {node.epilogue.expr, renumber(node.epilogue.operands)});
      for (const ValueId output : node.outputs) ids[output] = next++;
    }
    return renumber(graph.outputs());
  });
}

class CpuProgram final : public Program, public StateSupport {
 public:
  CpuProgram(Graph graph, ProgramOptions options)
      : graph_(std::move(graph)), options_(std::move(options)) {
    if (graph_.signature().symbols.empty()) pack_weights();
  }

  std::unique_ptr<Executor> create_executor() const override {
    return cpu::create_executor(model_);
  }

  // Tactics depend on the shape, so a dynamic graph shows those of a typical one.
  std::vector<LayerReport> layers() const override {
    std::vector<LayerReport> reports;
    try {
      const Schedule schedule = make_schedule(model_, guess_symbols(model_.graph));
      for (const Layer& layer : schedule.layers) {
        reports.push_back(describe(model_.graph, layer));
      }
    } catch (const Error& error) {
      if (error.kind() == ErrorKind::kInternal) throw;
      for (const Node& node : model_.graph.nodes()) {
        if (node.inputs.empty()) continue;
        reports.push_back(describe(
            model_.graph,
            {.node = &node, .origin = node.origin, .tactic = "chosen when shapes are bound"}));
      }
    }
    return reports;
  }

  int64_t weight_bytes() const override { return constant_bytes(graph_) + weights_.bytes(); }
  Demand demand(std::span<const int64_t> symbols) const override {
    return demand_of(model_.graph, symbols);
  }

  std::vector<StateSize> state_sizes() const override {
    std::vector<StateSize> sizes;
    for (const State& state : states_of(graph_.signature()))
      sizes.push_back(size_in(state.read.type.element, state));
    return sizes;
  }
  void copy(void* target, const void* source, int64_t bytes, Stream /*stream*/) const override {
    std::memcpy(target, source, bytes);
  }

 private:
  // With one shape, every executor wants the weights as they are packed now, so the originals can
  // go.
  void pack_weights() {
    try {
      make_schedule(model_, {}, [&](ValueId weights) { graph_.drop_elements(weights); });
    } catch (const Error& error) {
      if (error.kind() == ErrorKind::kInternal) throw;  // any other comes again when it is bound
    }
    os::return_free_memory();
  }

  Graph graph_;
  ProgramOptions options_;
  WeightCache weights_;
  Tuner tuner_{options_.cache_folder};
  Model model_{graph_, options_, weights_, tuner_};
};

}  // namespace

bool multiplies_bf16() { return simd::multiplies_bf16(); }

std::unique_ptr<Program> create_program(Graph graph, ProgramOptions options) {
  if (options.threads < 0 || options.threads > kMaxThreads) {
    fail("{} threads were asked for; give from 1 to {}, or 0 for all that the process may use",
         options.threads, kMaxThreads);
  }
  if (options.threads == 0) options.threads = default_thread_count();
  graph = with_own_constants(graph);
  mark_integer_convolutions(graph);
  graph = with_levels_held(graph);
  return std::make_unique<CpuProgram>(std::move(graph), std::move(options));
}

std::unique_ptr<Program> create_program(Graph graph, int threads, bool tunes, bool allows_bf16) {
  return create_program(
      std::move(graph),
      ProgramOptions{.threads = threads,
                     .cache_folder = tunes ? Environment::read().cache_folder : "",
                     .allows_bf16 = allows_bf16});
}

}  // namespace cuboid::cpu
