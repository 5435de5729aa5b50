#include "jobs/volume/scan.hpp"

#include <algorithm>
#include <cmath>

#include "base/error.hpp"
#include "base/files.hpp"
#include "jobs/arrays/npy.hpp"

namespace cuboid {
namespace {

Volume array_volume(const Bytes& bytes) {
  const Tensor array = decode_npy(bytes);
  Extents extents = array.extents();
  if (extents.size() == 5 && extents[0] == 1) extents.erase(extents.begin());
  if (extents.size() == 3) extents.insert(extents.begin(), 1);
  if (extents.size() != 4 || array.count() == 0) {
    fail("it is {}, but must be [k, j, i] or [channels, k, j, i], with some voxels",
         to_text(array.extents()));
  }
  return {.voxels = array.reshaped(extents)};
}

Volume read_volume(const std::string& path, const Reporter& reporter) {
  const Bytes bytes = map_file(path);
  try {
    return is_npy(bytes) ? array_volume(bytes) : read_nifti(path, reporter);
  } catch (const Error& error) {
    fail(error.kind(), "cannot read the scan \"{}\": {}", path, error.what());
  }
}

std::string ijk_text(const Volume& volume) {
  const Extents& ckji = volume.voxels.extents();
  return text("{}x{}x{}", ckji[3], ckji[2], ckji[1]);
}

bool same_placement(const Volume& a, const Volume& b) {
  return !a.geometry || !b.geometry ||
         std::ranges::equal(a.geometry->affine(), b.geometry->affine(),
                            [](double x, double y) { return std::abs(x - y) <= 1e-3; });
}

}  // namespace

int64_t ScanFiles::channels() const {
  int64_t count = 0;
  for (const Volume& volume : volumes) count += volume.voxels.extents()[0];
  return count;
}

std::array<int64_t, 3> ScanFiles::kji() const {
  const Extents& ckji = volumes.at(0).voxels.extents();
  return {ckji[1], ckji[2], ckji[3]};
}

ScanFiles read_scan(const std::vector<std::string>& paths) {
  ScanFiles scan{.paths = paths};
  const Reporter keeper{.on_message = [&](Reporter::Level, std::string_view message) {
    scan.warnings.emplace_back(message);
  }};
  for (const std::string& path : paths) {
    const Volume& volume = scan.volumes.emplace_back(read_volume(path, keeper));
    if (ijk_text(volume) != ijk_text(scan.volumes[0])) {
      fail("\"{}\" has {} voxels and \"{}\" has {}; the channels of a scan must share one grid",
           paths[0], ijk_text(scan.volumes[0]), path, ijk_text(volume));
    }
    if (scan.volumes.size() > 1 && !same_placement(volume, scan.volumes[0])) {
      fail("\"{}\" and \"{}\" lie differently in space; resample one onto the other's grid",
           paths[0], path);
    }
  }
  return scan;
}

}  // namespace cuboid
