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
  std::string volumes;  // empty in a batch, which has one table for all
  std::vector<std::string> series;
  int threads = 0;
  bool stores_names = false;  // as in LabelMap
};

// Fails if a result has the wrong ending, or would replace what it must not.
void claim_results(Outputs& outputs, const Case& files);
void claim_labels(Outputs& outputs, const std::string& path);

void make_folder(const std::string& path);  // with its parents

}  // namespace cuboid
