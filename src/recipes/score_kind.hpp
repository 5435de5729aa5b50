#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace cuboid {

class Graph;

enum class ScoreKind : uint8_t { kUnknown, kLogits, kProbabilities, kLabels };

// What the first output holds, by the ops that make it. Its values alone cannot tell a sigmoid's
// results from small logits. Whole numbers are labels, but a mask of 0 and 1 is probabilities.
ScoreKind score_kind(const Graph& graph);

// As --scores takes it.
constexpr const char* name_of(ScoreKind kind) {
  constexpr std::array kNames = {"unknown", "logits", "probabilities", "labels"};
  return kNames[static_cast<size_t>(kind)];
}

}  // namespace cuboid
