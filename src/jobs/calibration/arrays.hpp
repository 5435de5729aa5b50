#pragma once

#include <string>
#include <vector>

#include "builder/calibration/calibrate.hpp"

namespace cuboid {

// The runs that a .npy or .npz file holds the inputs of. An array is one input, with or without its
// batch axis, or several of them: in a longer batch, or along one more axis.
std::vector<calibration::Sample> samples_in(const std::string& path, const Graph& graph,
                                            const Reporter& reporter);

}  // namespace cuboid
