#pragma once

#include <string>
#include <vector>

#include "jobs/volume/segment.hpp"

namespace cuboid {

// The scans in `folder`, by name. nnU-Net's NAME_0000, NAME_0001... are the channels of NAME,
// unless the model takes only one. Makes the folders for the results.
std::vector<Case> cases_in(const std::string& folder, const std::string& output,
                           const ExtraFiles& extras, bool takes_one_channel);

}  // namespace cuboid
