#pragma once

#include <string>
#include <vector>

#include "jobs/volume/nifti.hpp"

namespace cuboid {

// The files of one case, which share a grid.
struct ScanFiles {
  std::vector<std::string> paths;
  std::vector<Volume> volumes;
  std::vector<std::string> warnings;  // kept, since a scan may be read on another thread

  int64_t channels() const;
  std::array<int64_t, 3> kji() const;
  void check_one_grid(Reader reader) const;
  const std::optional<Geometry>& geometry() const { return volumes.at(0).geometry; }
};

// NIfTI files or NumPy arrays, known by their content.
ScanFiles read_scan(const std::vector<std::string>& paths);

}  // namespace cuboid
