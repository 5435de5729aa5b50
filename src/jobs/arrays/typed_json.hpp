#pragma once

#include <nlohmann/json.hpp>
#include <string>

#include "jobs/arrays/label_names.hpp"

// JSON that a person may have edited. The caller's message names the file.
namespace cuboid {

// Takes comments, a comma before a closing bracket, and Python's NaN. Refuses a repeated key.
nlohmann::json parse_typed_json(const std::string& content);

// From a list of names, or an object from numbers to names or the other way round.
LabelNames label_names_of(const nlohmann::json& value);

}  // namespace cuboid
