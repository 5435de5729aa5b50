#include "scans/scan.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/files.hpp"
#include "cpu/machine.hpp"
#include "scans/dicom/dicom.hpp"
#include "scans/space.hpp"

namespace cuboid {
namespace {

Volume read_volume(const ScanRequest& request) {
  const std::string& path = request.path;
  if (!is_folder(path)) map_file(path);  // its message names the file
  try {
    return format_of_scan(path).read(request);
  } catch (const Error& error) {
    fail(error.kind(), "cannot read the scan \"{}\": {}", path, error.what());
  }
}

std::string ijk_text(const Volume& volume) {
  const Extents& ckji = volume.voxels.extents();
  return text("{}x{}x{}", ckji[3], ckji[2], ckji[1]);
}

// Tools round a header's numbers differently, which is no reason to refuse.
constexpr double kMostVoxelsApart = 0.1;

// Such as a shell makes of *.dcm.
bool are_slices(const Volume& first, const Volume& other) {
  const auto is_slice = [](const Volume& volume) {
    return volume.voxels.extents()[1] == 1 && volume.geometry &&
           volume.geometry->format == &dicom_format();
  };
  return is_slice(first) && is_slice(other) &&
         space_of(*first.geometry, Reader::kUnnamed)
                 .distance_to(space_of(*other.geometry, Reader::kUnnamed), {1, 1, 1}) >
             kMostVoxelsApart;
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

void ScanFiles::warn(const Reporter& reporter, bool is_turned) const {
  for (const std::string& warning : warnings) reporter.warn(warning);
  if (!is_turned && !volumes.at(0).order_warning.empty()) reporter.warn(volumes[0].order_warning);
}

void ScanFiles::check_one_grid(Reader reader) const {
  for (size_t i = 1; i < volumes.size(); ++i) {
    const std::optional<Geometry>& first = geometry();
    const std::optional<Geometry>& other = volumes[i].geometry;
    if (!first || !other) continue;
    const double apart = space_of(*first, reader).distance_to(space_of(*other, reader), kji());
    if (apart <= kMostVoxelsApart) continue;
    fail("it and \"{}\" lie up to {:.2g} voxels apart in space; resample one onto the other's grid",
         paths[i], apart);
  }
}

ScanFiles read_scan(const std::vector<std::string>& paths, const std::vector<std::string>& series,
                    int threads) {
  if (series.size() > 1 && series.size() != paths.size()) {
    fail("--series is given {} times for {} scan(s); give it once, or once for each", series.size(),
         paths.size());
  }
  if (threads == 0) threads = cpu::default_thread_count();
  ScanFiles scan{.paths = paths};
  const Reporter keeper{.on_message = [&](Reporter::Level, std::string_view message) {
    scan.warnings.emplace_back(message);
  }};
  for (const std::string& path : paths) {
    const std::string chosen = series.empty() ? "" : series[scan.volumes.size() % series.size()];
    const Volume& volume = scan.volumes.emplace_back(read_volume({path, keeper, chosen, threads}));
    if (are_slices(scan.volumes[0], volume))
      fail("\"{}\" and \"{}\" are slices, not channels; give the folder of the series", paths[0],
           path);
    if (ijk_text(volume) != ijk_text(scan.volumes[0])) {
      fail("\"{}\" has {} voxels and \"{}\" has {}; the channels of a scan must share one grid",
           paths[0], ijk_text(scan.volumes[0]), path, ijk_text(volume));
    }
  }
  return scan;
}

std::vector<std::string> files_of_scans(const std::vector<std::string>& paths) {
  std::vector<std::string> files = paths;
  for (const std::string& path : paths) {
    try {
      const ScanFormat& format = format_of_scan(path);
      if (format.other_files != nullptr)
        std::ranges::move(format.other_files(path), std::back_inserter(files));
    } catch (const Error&) {
      continue;  // reading it will say why
    }
  }
  return files;
}

}  // namespace cuboid
