#pragma once

#include <string>
#include <vector>

#include "jobs/volume/results.hpp"

namespace cuboid {

struct PassedOver {
  std::string path;
  std::string reason;
};

struct Batch {
  std::vector<Case> cases;
  std::vector<PassedOver> passed_over;  // what could be a scan, and is in no case
  std::string volumes;
  bool resume = false;

  std::vector<std::string> scans() const;
};

// Whether `scans` is a folder of scans, and not one scan. A folder of DICOM is one scan if
// `output` names a file.
bool is_batch(const std::vector<std::string>& scans, const std::string& output);

// The scans in `folder`, by name, and the DICOM series in its folders. nnU-Net's NAME_0000,
// NAME_0001... are the channels of NAME, unless `are_single`. Makes the folders for the results.
Batch batch_in(const std::string& folder, const std::string& output, const FileOptions& options,
               bool are_single);

}  // namespace cuboid
