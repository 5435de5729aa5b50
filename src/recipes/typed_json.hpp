#pragma once

#include <nlohmann/json.hpp>
#include <string>

// JSON that a person may have edited. The caller's message names the file.
namespace cuboid {

// Takes comments, a comma before a closing bracket, and Python's NaN. Refuses a repeated key.
nlohmann::json parse_typed_json(const std::string& content);

}  // namespace cuboid
