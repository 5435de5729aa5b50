#pragma once

#include <cstdint>
#include <vector>

#include "cpu/layer.hpp"

namespace cuboid::cpu {

struct Location {
  enum class Space : uint8_t { kArena, kInput, kOutput, kKnown };
  Space space = Space::kArena;
  int index = 0;  // of the input, the output or the known value
  int64_t offset_bytes = 0;

  bool operator==(const Location&) const = default;
};

struct Storage {
  std::vector<Location> values;
  std::vector<int64_t> scratch_offsets_bytes;  // in the arena, for each layer
  int64_t arena_bytes = 0;                     // without the threads' own memory
};

// Decides where every value lies. Views lie in their inputs, a result may take the place of an
// input that dies with it, and the parts of a Concat and the graph's outputs are made where they
// are wanted, if they can be.
Storage plan_storage(const Graph& graph, const Schedule& schedule);

}  // namespace cuboid::cpu
