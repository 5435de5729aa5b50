#pragma once

#include <optional>

#include "fusion/candidates.hpp"

// A RowNorm can read its rows from anywhere, so it can do a Gather of rows on either side of it,
// such as a window's partition or its reversal.
namespace cuboid::fusion {

struct GatherAfterNorm {
  const Node* gather = nullptr;   // an index past the norm's rows gives zeros
  std::vector<ValueId> unstored;  // the norm's result, and what lies between the two
};
std::optional<GatherAfterNorm> gather_after(const Graph& graph, const Candidates& candidates,
                                            const Node& norm);

struct NormAfterGather {
  const Node* norm = nullptr;
  bool is_only_reader = true;
};
std::optional<NormAfterGather> norm_after(const Graph& graph, const Candidates& candidates,
                                          const Node& gather);

}  // namespace cuboid::fusion
