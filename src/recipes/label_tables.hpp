#pragma once

#include <optional>
#include <string_view>

#include "recipes/label_names.hpp"

// Label files of lines: lists, tables and viewers' colour tables.
namespace cuboid {

// Fails with the cause if the lines could mean two things. The caller's message names the file.
LabelNames names_in_lines(std::string_view content);

// From "3", or "3.0" as in a column of floats.
std::optional<int> label_number(std::string_view cell);

}  // namespace cuboid
