#pragma once

#include <string>
#include <vector>

#include "base/outputs.hpp"
#include "jobs/volume/file_options.hpp"

namespace cuboid {

// The files of one scan and of its results.
struct Case {
  std::vector<std::string> scans;  // its channels
  std::string output;
  ExtraFiles extras;
};

// Fails if a result has the wrong ending, or would replace what it must not.
void claim_results(Outputs& outputs, const Case& files);

}  // namespace cuboid
