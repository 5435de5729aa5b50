#include "jobs/volume/masks.hpp"

#include <algorithm>
#include <filesystem>
#include <map>
#include <set>

#include "base/printable.hpp"
#include "recipes/typed_text.hpp"
#include "scans/scan.hpp"

namespace cuboid {
namespace {

namespace fs = std::filesystem;

// Fit for one file's name on any system, and for no more than that.
std::string file_stem(const std::string& name) {
  constexpr size_t kMostBytes = 120;
  std::string stem = printable(name);
  std::ranges::replace_if(
      stem,
      [](char c) { return std::string_view("/\\:*?\"<>|").find(c) != std::string_view::npos; },
      '_');
  if (stem.starts_with('.') || stem.starts_with('-')) stem[0] = '_';
  size_t size = std::min(stem.size(), kMostBytes);
  while ((stem[size] & 0xc0) == 0x80) --size;
  return stem.substr(0, size);
}

std::map<int, std::string> mask_paths(const fs::path& folder, std::string_view ending,
                                      const LabelNames& names, std::span<const int64_t> counts) {
  std::set<std::string> older;
  std::error_code error;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, error))
    older.insert(entry.path().filename());
  std::map<int, std::string> paths;
  std::set<std::string> taken;
  for (int label = 1; label <= UINT16_MAX; ++label) {
    const auto named = names.find(label);
    const bool has_name = named != names.end() && !named->second.empty();
    std::string stem = has_name ? file_stem(named->second) : text("label_{}", label);
    const bool occurs = label < std::ssize(counts) && counts[label] > 0;
    // An earlier run's mask of a label that is gone is emptied.
    if (!has_name && !occurs && !older.contains(text("{}{}", stem, ending))) continue;
    while (!taken.insert(lower_case(stem)).second) stem += text("_{}", label);
    paths[label] = folder / text("{}{}", stem, ending);
  }
  return paths;
}

template <typename T>
Tensor mask_of(const Tensor& labels, int label) {
  Tensor mask(DType::kU8, labels.extents());
  std::transform(labels.data<T>(), labels.data<T>() + labels.count(), mask.mutable_data<uint8_t>(),
                 [label](T value) { return static_cast<uint8_t>(value == label); });
  return mask;
}

}  // namespace

std::deque<AtomicFile> write_masks(const Case& files, const LabelMap& map,
                                   std::span<const int64_t> counts) {
  constexpr size_t kMostOpenFiles = 256;
  const std::string_view own = label_ending(files.output).text;
  // A SEG has a mask for each label already.
  const std::string_view ending = own == ".dcm" ? ".nii.gz" : own;
  const std::map<int, std::string> paths =
      mask_paths(files.extras.masks, ending, map.names, counts);
  Outputs outputs(files_of_scans(files.scans));
  claim_results(outputs, files);
  for (const auto& [label, path] : paths) claim_labels(outputs, path);
  std::deque<AtomicFile> written;
  for (const auto& [label, path] : paths) {
    if (written.size() == kMostOpenFiles) {
      for (AtomicFile& file : written) file.commit();
      written.clear();
    }
    const Tensor mask = map.labels.type() == DType::kU8 ? mask_of<uint8_t>(map.labels, label)
                                                        : mask_of<uint16_t>(map.labels, label);
    write_labels(written.emplace_back(path), path, {mask, map.geometry, {}, {}, map.threads});
  }
  return written;
}

}  // namespace cuboid
