#pragma once

#include <string>

#include "recipes/label_names.hpp"

namespace cuboid {

// A NIfTI header's extension that names the labels in Caret's XML, as TotalSegmentator reads it.
std::string label_table_extension(const LabelNames& names);

}  // namespace cuboid
