#pragma once

#include <vector>

#include "import/common/builder.hpp"

namespace cuboid::importer {

// ONNX's Slice, from integer lists of `starts` and `ends` that only a run gives. Where an end is
// its start plus a known size, the result has that size, and a run in which it leaves x fails. Any
// other extent is counted.
Value computed_slice(Value x, Value starts, Value ends, const std::vector<int>& axes,
                     const Extents& steps);

}  // namespace cuboid::importer
