#pragma once

#include <cstdint>

namespace cuboid {

class Graph;

enum class ScoreKind : uint8_t { kUnknown, kLogits, kProbabilities };

// What the first output holds, by the ops that make it. Its values alone cannot tell a sigmoid's
// results from small logits.
ScoreKind score_kind(const Graph& graph);

}  // namespace cuboid
