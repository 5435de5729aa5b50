#pragma once

#include <string>

#include "arguments.hpp"

namespace cuboid::cli {

struct Outcome {
  std::string text;  // for standard output
  int status = kSuccess;
};

// Turns the library's JSON report into what the command prints.
Outcome render(const Arguments& arguments, const std::string& report);

}  // namespace cuboid::cli
