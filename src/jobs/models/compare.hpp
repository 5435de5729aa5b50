#pragma once

#include <string>
#include <vector>

#include "jobs/arrays/run.hpp"
#include "jobs/models/options.hpp"

namespace cuboid {

// Holds each layer, on the options' device and in their precision, to the CPU in FP32. Where one
// departs, it finds the layers to keep in FP32, and tries that. With no GPU, the CPU rounds as one
// would. With no files it takes random data, on which only FP32 can be said to agree.
Json compare(const std::string& source, const std::vector<InputFile>& files,
             const ModelOptions& model_options, const BuildOptions& given);

}  // namespace cuboid
