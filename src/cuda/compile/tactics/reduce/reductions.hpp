#pragma once

#include "cuda/compile/tactics/reduce/statistics.hpp"

// Ops that work along lines of a tensor, in any layout.
namespace cuboid::cuda {

Kernel reduce_kernel(const Setting& setting, const Reduce& op, const View& x, const View& y);
Kernel arg_reduce_kernel(const Setting& setting, const ArgReduce& op, const View& x, const View& y);
Kernel softmax_kernel(const Setting& setting, const Softmax& op, const View& x, const View& y);
Kernel norm_lines_kernel(const Setting& setting, const View& x, const Statistics& wanted);
Kernel cumulate_kernel(const Cumulate& op, const View& x, const View& y);
Kernel top_k_kernel(const TopK& op, const View& x, const View& values, const View& indices);

}  // namespace cuboid::cuda
