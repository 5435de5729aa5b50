#pragma once

#include <cstdint>
#include <span>

// Max pools, a row at a time. Neighbouring outputs share each load.
namespace cuboid::cpu::simd {

constexpr int kLeastSlidingOutputs = 7;

// There are at least a vector of channels, and kLeastSlidingOutputs outputs. No window lies wholly
// in a pad of the row.
struct SlidingRow {
  std::span<const float* const> lines;  // of the input, under this row of windows
  int64_t channels;
  int64_t inputs;
  int64_t outputs;
  int64_t pad;
  float* output;
  bool pads_are_zeros;
  bool lacks_lines;  // some lie in a pad
};

// Null for a window that has no such kernel.
using SlidingFunction = void (*)(const SlidingRow&);
SlidingFunction sliding_maximum(int64_t size, int64_t stride);

}  // namespace cuboid::cpu::simd
