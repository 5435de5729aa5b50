#pragma once

#include <map>
#include <string>

namespace cuboid {

using LabelNames = std::map<int, std::string>;

// A name on each line, counted from 0; "number,name" on each, under an optional heading; or JSON.
LabelNames read_label_names(const std::string& path);

}  // namespace cuboid
