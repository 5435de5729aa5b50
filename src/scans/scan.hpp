#pragma once

#include <string>
#include <vector>

#include "scans/formats.hpp"

namespace cuboid {

// The files of one case, which share a grid.
struct ScanFiles {
  std::vector<std::string> paths;
  std::vector<Volume> volumes;
  std::vector<std::string> warnings;  // kept, since a scan may be read on another thread

  int64_t channels() const;
  std::array<int64_t, 3> kji() const;
  // The order of its voxels does not matter if the scan `is_turned` to a given orientation.
  void warn(const Reporter& reporter, bool is_turned) const;
  void check_one_grid(Reader reader) const;
  const std::optional<Geometry>& geometry() const { return volumes.at(0).geometry; }
};

// Each file's format is known by its content. `series` chooses from DICOM, for all paths or for
// each.
ScanFiles read_scan(const std::vector<std::string>& paths,
                    const std::vector<std::string>& series = {}, int threads = 0);

// These paths, and the files that are read with them.
std::vector<std::string> files_of_scans(const std::vector<std::string>& paths);

}  // namespace cuboid
