#include "runtime/guessed_size.hpp"

#include <algorithm>
#include <cmath>

#include "base/error.hpp"
#include "ir/scan.hpp"

namespace cuboid {
namespace {

using Symbols = std::vector<int64_t>;

// Enough to fill the largest GPU, and some seconds on a small CPU.
constexpr double kMostLayerBytes = 1 << 30;
constexpr double kMostOperations = 3e11;
// Memory also holds what later layers need, and a tactic's copies of its operands.
constexpr double kLayersInMemory = 8;
constexpr double kOperationsPerByte = 8;

bool is_named(std::span<const int64_t> named, size_t symbol) {
  return symbol < named.size() && named[symbol] != 0;
}

Symbols typical_symbols_besides(Signature signature, std::span<const int64_t> named) {
  for (size_t i = 0; i < named.size(); ++i) {
    if (!is_named(named, i)) continue;
    signature.requirements.insert(
        signature.requirements.begin(),
        {named[i], Requirement::Relation::kEqual, Dim::symbol(static_cast<int>(i))});
  }
  return typical_symbols(signature);
}

Requirement at_most(size_t symbol, int64_t limit) {
  return {limit, Requirement::Relation::kAtLeast, Dim::symbol(static_cast<int>(symbol))};
}

// From the typical size down to the smallest that the model accepts.
std::vector<Symbols> candidates(const Signature& signature, std::span<const int64_t> named) {
  std::vector<Symbols> found = {typical_symbols_besides(signature, named)};
  for (const int64_t limit : {128, 64, 48, 32, 24, 16, 12, 8, 4, 2, 1}) {
    Signature limited = signature;
    Symbols best = found.back();
    // One by one, since the model may hold some symbols above the limit.
    for (size_t i = 0; i < best.size(); ++i) limited.requirements.push_back(at_most(i, best[i]));
    for (size_t i = 0; i < best.size(); ++i) {
      if (is_named(named, i) || best[i] <= limit) continue;
      limited.requirements.insert(limited.requirements.begin(), at_most(i, limit));
      try {
        best = typical_symbols_besides(limited, named);
      } catch (const Error&) {
        limited.requirements.erase(limited.requirements.begin());
      }
    }
    if (best != found.back()) found.push_back(std::move(best));
  }
  return found;
}

Symbols guess(const Signature& signature, std::span<const int64_t> named, int64_t free_bytes,
              const std::function<Demand(const Symbols&)>& demand_at) {
  if (named.size() == signature.symbols.size() && std::ranges::count(named, 0) == 0)
    return {named.begin(), named.end()};
  const auto demand_or_infinity = [&](const Symbols& symbols) {
    try {
      return demand_at(symbols);
    } catch (const Error&) {  // a size overflows
      return Demand{INFINITY, INFINITY};
    }
  };
  const std::vector<Symbols> sizes = candidates(signature, named);
  // What is large even at the smallest size, such as weights, is no reason to shrink.
  const Demand least = demand_or_infinity(sizes.back());
  const double most_bytes =
      std::min(kMostLayerBytes, static_cast<double>(free_bytes) / kLayersInMemory);
  return *std::find_if(sizes.begin(), sizes.end() - 1, [&](const Symbols& symbols) {
    const Demand demand = demand_or_infinity(symbols);
    return demand.layer_bytes <= least.layer_bytes + most_bytes &&
           demand.operations <= least.operations + kMostOperations;
  });
}

}  // namespace

void Demand::add_layer(double bytes, double flops) {
  layer_bytes = std::max(layer_bytes, bytes);
  operations += flops + (kOperationsPerByte * bytes);
}

Demand demand_of(const Graph& graph, std::span<const int64_t> symbols) {
  const auto real = [&](const Dim& dim) { return static_cast<double>(dim.evaluate(symbols)); };
  const auto count = [&](ValueId value, size_t skipped_axes = 0) {
    const Shape& shape = graph.shape(value);
    double product = 1;
    for (size_t i = 0; i + skipped_axes < shape.size(); ++i) product *= real(shape[i]);
    return product;
  };
  Demand demand;
  for (const Node& node : graph.nodes()) {
    double bytes = 0;
    for (const std::vector<ValueId>& values : {node.reads(), node.outputs}) {
      for (const ValueId value : values)
        bytes += count(value) * static_cast<double>(size_bytes(graph.type(value).element));
    }
    double products = 0;
    if (node.as<Conv>() != nullptr) products = count(node.inputs[1]) * count(node.outputs[0], 1);
    if (node.as<ConvTranspose>() != nullptr)
      products = count(node.inputs[1]) * count(node.inputs[0], 1);
    if (node.as<MatMul>() != nullptr)
      products = count(node.outputs[0]) * real(graph.shape(node.inputs[0]).back());
    if (node.as<Attention>() != nullptr) {
      const Shape& keys = graph.shape(node.inputs[1]);
      const double scores = count(node.outputs[0], 1) * real(keys.end()[-2]);
      products = scores * real(keys.back() + graph.shape(node.outputs[0]).back());
      bytes += scores * sizeof(float);  // a GPU stores them in FP32
    }
    demand.add_layer(bytes, 2 * products);
    if (const auto* scan = node.as<Scan>()) {
      const Demand step = demand_of(*scan->body, symbols);
      demand.layer_bytes = std::max(demand.layer_bytes, step.layer_bytes);
      demand.operations += step.operations * real(step_count(graph, node));
    }
  }
  return demand;
}

Symbols guess_symbols(const Graph& graph, std::span<const int64_t> named, int64_t free_bytes) {
  return guess(graph.signature(), named, free_bytes,
               [&](const Symbols& symbols) { return demand_of(graph, symbols); });
}

Symbols guess_symbols(const Engine& engine) {
  return guess(engine.signature, engine.tuning_symbols, engine.device->free_bytes(),
               [&](const Symbols& symbols) { return engine.program->demand(symbols); });
}

}  // namespace cuboid
