#pragma once

#include "cpu/kernels/chunked.hpp"

namespace cuboid::cpu {

// Those of the problem's neighbours. The kernel applies its epilogue, each of its units is whole
// voxels of one item, and the channels fill a vector.
std::unique_ptr<Kernel> with_statistics(const Problem& problem,
                                        std::unique_ptr<ChunkedKernel> kernel);

}  // namespace cuboid::cpu
