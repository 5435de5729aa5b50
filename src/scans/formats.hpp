#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/files.hpp"
#include "base/reporter.hpp"
#include "base/tensor.hpp"
#include "recipes/label_names.hpp"
#include "scans/space.hpp"

namespace cuboid {

struct Volume {
  Tensor voxels;  // as stored, [channels, k, j, i]; i runs fastest
  double slope = 1;
  double intercept = 0;
  bool channels_are_times = false;
  std::optional<Geometry> geometry;  // a NumPy array has none
  std::string order_warning;         // if tools would give these voxels in different orders
};

struct ScanRequest {
  std::string path;
  Reporter reporter;
  std::string series;  // which of a DICOM folder's, if it has several
  int threads = 1;
};

struct LabelMap {
  Tensor labels;                     // uint8 or uint16, [k, j, i]
  std::optional<Geometry> geometry;  // of their scan
  LabelNames names;
  std::string_view ending;  // of the file to write
  int threads = 1;
  bool stores_names = false;  // also in NIfTI, where few programs look for them
};

// All that cuboid knows of one kind of file. Messages leave the file's name to the caller.
struct ScanFormat {
  std::string_view name;
  std::vector<std::string_view> endings;  // of the files that a folder offers as scans
  bool (*recognises)(const std::string& path, const Bytes& content);
  Volume (*read)(const ScanRequest& request);
  // The files that are read with `path`. This and the next may be null.
  std::vector<std::string> (*other_files)(const std::string& path);
  // For a header that tools read differently.
  Space (*space)(const Bytes& header, Reader reader, const std::string& orient);

  std::vector<std::string_view> label_endings;  // the first is for a folder's results
  // Fails if a scan's labels cannot be written in this format. It may be null.
  void (*check_scan)(const std::optional<Geometry>& geometry);
  void (*write_labels)(AtomicFile& file, const LabelMap& map);
  bool (*is_label_map)(const Bytes& content);  // and so may be replaced by another
};

std::span<const ScanFormat* const> scan_formats();

// By its content, or failing that by its ending. A folder is DICOM. Fails if it is none of them.
const ScanFormat& format_of_scan(const std::string& path);

struct Ending {
  const ScanFormat* format = nullptr;  // null if the name has none of the endings
  std::string_view text;
};
Ending scan_ending(const std::string& path);  // in any case
Ending label_ending(const std::string& path);
std::string label_endings_text();  // ".nii.gz, .nii or .npy"

// The ending of `path` chooses the format. The caller commits the file.
void write_labels(AtomicFile& file, const std::string& path, LabelMap map);

}  // namespace cuboid
