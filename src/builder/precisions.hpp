#pragma once

#include <optional>

#include "cuda/exec/device_spec.hpp"
#include "ir/graph.hpp"
#include "runtime/engine_file.hpp"

namespace cuboid {

// What a choice of precision comes to on one device.
struct Precisions {
  Graph graph;         // whose nodes may have precisions of their own
  Precision usual;     // of the other nodes
  Precision reported;  // the usual one, or the 16-bit type that the model keeps
};

// The one place that knows the default. No `gpu` stands for the CPU, where a named precision stays
// as it is, for those who simulate it.
Precisions precisions_on(const std::optional<cuda::DeviceSpec>& gpu, const Graph& imported,
                         const PrecisionChoice& choice);

// From this width, a unit of levels, a Q/DQ convolution runs faster in integers on a GPU.
constexpr int64_t kFewestIntegerChannels = 16;

// Whether someone who named no precision should hear of FP16.
bool would_gain_by_fp16(const cuda::DeviceSpec& gpu, const Precisions& precisions);

}  // namespace cuboid
