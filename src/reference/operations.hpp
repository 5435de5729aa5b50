#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "ir/ops.hpp"

// One function per op. Each is called only when its first result has elements.
namespace cuboid::reference {

struct Call {
  std::span<const Tensor> inputs;
  std::span<const int64_t> symbols;
  DType type = DType::kF32;  // of the first result
  Extents extents;
};

std::vector<Tensor> compute_op(const Op& op, const Call& call);

// windows.cpp
Tensor compute(const Conv& op, const Call& call);
Tensor compute(const ConvTranspose& op, const Call& call);
Tensor compute(const Pool& op, const Call& call);
Tensor compute(const PoolIndices& op, const Call& call);

// sampling.cpp
Tensor compute(const Resize& op, const Call& call);
Tensor compute(const GridSample& op, const Call& call);

// detection.cpp
Tensor compute(const RoiAlign& op, const Call& call);
Tensor compute(const Suppress& op, const Call& call);

// map.cpp
Tensor compute_map(const Expr& expr, std::span<const Tensor> operands, const Extents& extents);
Tensor compute(const Map& op, const Call& call);
Tensor compute(const Quantize& op, const Call& call);

// reductions.cpp
Tensor compute(const MatMul& op, const Call& call);
Tensor compute(const Reduce& op, const Call& call);
Tensor compute(const ArgReduce& op, const Call& call);
Tensor compute(const Norm& op, const Call& call);
std::vector<Tensor> compute(const NormCoefficients& op, const Call& call);
Tensor compute(const Softmax& op, const Call& call);
Tensor compute(const Cumulate& op, const Call& call);
std::vector<Tensor> compute(const TopK& op, const Call& call);

// movement.cpp
Tensor compute(const Input& op, const Call& call);
Tensor compute(const Constant& op, const Call& call);
Tensor compute(const DimValues& op, const Call& call);
Tensor compute(const Iota& op, const Call& call);
Tensor compute(const Reshape& op, const Call& call);
Tensor compute(const Transpose& op, const Call& call);
Tensor compute(const Slice& op, const Call& call);
Tensor compute(const Concat& op, const Call& call);
Tensor compute(const Pad& op, const Call& call);
Tensor compute(const Expand& op, const Call& call);

// indexing.cpp
[[noreturn]] void fail_index(std::string_view index, int axis, const Extents& extents);
Tensor compute(const Gather& op, const Call& call);
Tensor compute(const Scatter& op, const Call& call);

// scan.cpp and plugin.cpp: also called when the first result is empty.
std::vector<Tensor> compute(const Scan& op, const Call& call);
std::vector<Tensor> compute(const Plugin& op, const Call& call);

}  // namespace cuboid::reference
