#pragma once

#include <optional>
#include <string>

#include "base/limits.hpp"
#include "base/text.hpp"
#include "ir/graph.hpp"

namespace cuboid::importer {

// Why an import must stop that has met `model_nodes` of the model's nodes, and made `graph` of
// them.
inline std::optional<std::string> too_many_nodes(size_t model_nodes, const Graph& graph = {}) {
  constexpr size_t kMostOps = 2'000'000;
  if (model_nodes <= kMostModelNodes && graph.nodes().size() <= kMostOps) return std::nullopt;
  const std::string excess = model_nodes > kMostModelNodes
                                 ? text("has more than {} nodes", kMostModelNodes)
                                 : text("makes more than {} of cuboid's ops", kMostOps);
  return text("it {}, with its functions, loops and inner models spelled out; split the model",
              excess);
}

}  // namespace cuboid::importer
