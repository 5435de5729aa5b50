#include "jobs/volume/masks.hpp"

#include <algorithm>
#include <filesystem>
#include <map>
#include <set>

#include "base/printable.hpp"
#include "cpu/parallel.hpp"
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

template <typename Work>
void for_each_slice(const Tensor& labels, int threads, const Work& work) {
  const int64_t size = labels.extents()[1] * labels.extents()[2];
  cpu::parallel_for(threads, labels.extents()[0], 1, [&](int64_t begin, int64_t end, int) {
    for (int64_t slice = begin; slice < end; ++slice) {
      if (labels.type() == DType::kU8) {
        work(slice, std::span(labels.data<uint8_t>() + (slice * size), size));
      } else {
        work(slice, std::span(labels.data<uint16_t>() + (slice * size), size));
      }
    }
  });
}

}  // namespace

Masks::Masks(Tensor labels, int threads)
    : labels_(std::move(labels)),
      threads_(threads),
      mask_(DType::kU8, labels_.extents()),
      labels_of_slices_(labels_.extents()[0]),
      is_marked_(labels_.extents()[0]) {
  for_each_slice(labels_, threads_, [&]<typename T>(int64_t slice, std::span<const T> voxels) {
    std::array<bool, size_t{1} << (8 * sizeof(T))> occurs = {};
    for (const T label : voxels) occurs[label] = true;
    for (size_t label = 0; label < occurs.size(); ++label) {
      if (occurs[label]) labels_of_slices_[slice].push_back(label);
    }
  });
}

const Tensor& Masks::between(int lowest, int highest) {
  auto* mask = mask_.mutable_data<uint8_t>();
  for_each_slice(labels_, threads_, [&]<typename T>(int64_t slice, std::span<const T> voxels) {
    const std::vector<uint16_t>& held = labels_of_slices_[slice];
    const auto next = std::ranges::lower_bound(held, lowest);
    const bool occurs = next != held.end() && *next <= highest;
    uint8_t* target = mask + (slice * voxels.size());
    if (occurs) {
      const T* source = voxels.data();
      const auto first = static_cast<T>(*next);
      const auto range = static_cast<T>(std::min<int>(highest, held.back()) - first);
      const size_t count = voxels.size();
      for (size_t i = 0; i < count; ++i) target[i] = static_cast<T>(source[i] - first) <= range;
    } else if (is_marked_[slice] != 0) {
      std::fill_n(target, voxels.size(), 0);
    }
    is_marked_[slice] = static_cast<char>(occurs);
  });
  return mask_;
}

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
  Masks masks(map.labels, map.threads);
  for (const auto& [label, path] : paths) {
    if (written.size() == kMostOpenFiles) {
      for (AtomicFile& file : written) file.commit();
      written.clear();
    }
    write_labels(written.emplace_back(path), path,
                 {masks.of(label), map.geometry, {}, {}, map.threads});
  }
  return written;
}

}  // namespace cuboid
