#pragma once

#include "cuda/compile/tactics/reduce/statistics.hpp"

// Ops that work along lines of a tensor, in any layout.
namespace cuboid::cuda {

Kernels reduce_kernels(const Setting& setting, const Reduce& op, const View& x, const View& y);
Kernels arg_reduce_kernels(const Setting& setting, const ArgReduce& op, const View& x,
                           const View& y);
Kernels softmax_kernels(const Setting& setting, const Softmax& op, const View& x, const View& y);
Kernels norm_lines_kernels(const Setting& setting, const View& x, const Statistics& wanted);
Kernels cumulate_kernels(const Setting& setting, const Cumulate& op, const View& x, const View& y);

}  // namespace cuboid::cuda
