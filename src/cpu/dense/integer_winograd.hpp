#pragma once

#include <memory>

#include "cpu/dense/dense.hpp"

namespace cuboid::cpu {

// For a problem whose first input is levels. Null unless it is exact, and faster than summing each
// window by itself.
std::unique_ptr<Kernel> make_integer_winograd(const Problem& problem, const DenseShape& shape,
                                              int64_t zero_point);

}  // namespace cuboid::cpu
