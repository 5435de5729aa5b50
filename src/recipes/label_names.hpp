#pragma once

#include <cstdint>
#include <map>
#include <nlohmann/json_fwd.hpp>
#include <string>

namespace cuboid {

using LabelNames = std::map<int, std::string>;

// Any of the formats in docs/labels.md. A plain list counts from 0.
LabelNames read_label_names(const std::string& path);

// From a list of names, an object that pairs names and numbers, or a document that holds one.
LabelNames label_names_of(const nlohmann::json& value);

// Both fail unless the names are those of a model with so many classes. A classifier's may count
// from 1, and a label map's may leave out 0, the background.
LabelNames names_of_classes(const LabelNames& names, int64_t classes);
LabelNames names_of_labels(const LabelNames& names, int64_t classes);

}  // namespace cuboid
