#pragma once

#include <cstdint>
#include <functional>
#include <optional>

#include "cuda/compile/tactics/conv/conv_problem.hpp"

// What the tactics of the wgmma kernels share.
namespace cuboid::cuda {

inline bool suits_wgmma(const Setting& setting, const ConvProblem& problem) {
  return setting.device.features.wgmma && problem.suits_tensor_cores() &&
         !problem.pads_with_levels() && setting.device.has_mma(problem.operand_type());
}

// Of integers, wgmma has fewer widths.
inline bool has_wgmma(DType operands, int64_t columns) {
  return columns <= 256 && (is_float(operands) || columns <= 32 || columns % 16 == 0);
}

// How a block's registers are dealt out; both are 0 where an even share is enough.
struct RegisterSplit {
  int64_t producer = 0;
  int64_t consumer = 0;
};

// Nothing if the warpgroups' needs do not fit a multiprocessor.
std::optional<RegisterSplit> split_registers(int64_t producers, int64_t producer_needs,
                                             int64_t consumers, int64_t consumer_needs,
                                             int64_t columns, int64_t blocks_per_multiprocessor);

// Defines the wgmma instruction of this width, and what hopper.cuh needs.
void define_wgmma(KernelSource& source, DType operands, int64_t columns, int64_t stages,
                  const RegisterSplit& registers, int64_t blocks_per_multiprocessor);

// The shared memory to ask for. Blocks that start early crowd onto the first multiprocessors to
// come free, so those of a long kernel claim enough to leave no room for more than their even
// share.
int64_t bytes_to_spread(const Setting& setting, int64_t needed_bytes, const Dim& blocks,
                        int64_t blocks_per_multiprocessor, double estimate_us);

// A map over the rows of `x`, seen as these axes behind the channels, innermost first. The box
// starts with the channels, whose bytes set the swizzle. The map takes channels of a byte in pairs.
TensorMap channels_last_map(const View& x, const Shape& extents, const Extents& steps,
                            std::vector<int> box);

// Defines what parts.cuh needs, for an input that is `parts` along the depth.
void define_input_maps(KernelSource& source, const std::vector<View>& parts,
                       const std::function<TensorMap(const View&)>& map_of);

constexpr int64_t kSliceRows = 64, kStepBytes = 32;  // of one wgmma
constexpr double kSharedBytesPerCycle = 128;

// One wgmma is bound by arithmetic, or by reading its two sides from shared memory.
inline double wgmma_cycles(int64_t columns) {
  constexpr double kColumnsPerCycle = 2;
  return std::max(real(columns) / kColumnsPerCycle,
                  real((kSliceRows + columns) * kStepBytes) / kSharedBytesPerCycle);
}

}  // namespace cuboid::cuda
