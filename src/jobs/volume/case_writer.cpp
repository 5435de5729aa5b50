#include "jobs/volume/case_writer.hpp"

#include <algorithm>

#include <nlohmann/json.hpp>
#include "cpu/parallel.hpp"
#include "jobs/arrays/array_files.hpp"
#include "jobs/volume/masks.hpp"
#include "jobs/volume/preview.hpp"
#include "jobs/volume/volume_table.hpp"

namespace cuboid {
namespace {

template <typename T>
std::vector<int64_t> counts_of(const Tensor& labels, int threads) {
  constexpr int64_t kChunk = 1 << 20;
  std::vector<std::vector<int64_t>> counts(threads, std::vector<int64_t>(1 << (8 * sizeof(T))));
  cpu::parallel_for(threads, labels.count(), kChunk, [&](int64_t begin, int64_t end, int thread) {
    for (const T label : std::span(labels.data<T>() + begin, end - begin)) ++counts[thread][label];
  });
  for (int thread = 1; thread < threads; ++thread)
    std::ranges::transform(counts[0], counts[thread], counts[0].begin(), std::plus());
  return counts[0];
}

Json labels_json(std::span<const int64_t> counts, const LabelNames& names,
                 const std::optional<Space>& space) {
  std::vector<Json> items;
  for (int label = 0; label < std::ssize(counts); ++label) {
    if (counts[label] == 0) continue;
    const auto voxels = static_cast<double>(counts[label]);
    items.push_back({{"label", label},
                     {"name", names.contains(label) ? Json(names.at(label)) : Json()},
                     {"voxels", counts[label]},
                     {"ml", space ? Json(space->voxel_ml * voxels) : Json()}});
  }
  return items;
}

}  // namespace

CaseWriter::CaseWriter(Case files, const ScanFiles& scan, int threads)
    : files_(std::move(files)),
      kji_(scan.kji()),
      geometry_(scan.geometry()),
      shown_(files_.extras.preview.empty() ? Volume{} : scan.volumes[0]),
      threads_(threads) {
  const ScanFormat& format = *label_ending(files_.output).format;
  if (format.check_scan != nullptr) format.check_scan(geometry_);
  if (!files_.extras.masks.empty()) make_folder(files_.extras.masks);
}

ScoreFiles* CaseWriter::scores(const Labelling& labelling) {
  if (!files_.extras.has_scores()) return nullptr;
  return &scores_.emplace(files_.extras, labelling, kji_, geometry_, threads_);
}

void CaseWriter::dump(const Tensor& prepared) {
  write_npy(dump_.emplace(files_.extras.prepared), prepared);
}

Json CaseWriter::finish(const Tensor& labels, const LabelNames& names,
                        const std::optional<Space>& space, AtomicFile* recipe) {
  const LabelMap map = {labels, geometry_, names, {}, threads_, files_.stores_names};
  const std::vector<int64_t> counts = labels.type() == DType::kU8
                                          ? counts_of<uint8_t>(labels, threads_)
                                          : counts_of<uint16_t>(labels, threads_);
  Json found = labels_json(counts, names, space);
  std::vector<AtomicFile*> results = scores_ ? scores_->finish() : std::vector<AtomicFile*>();
  if (recipe != nullptr) results.push_back(recipe);
  if (dump_) results.push_back(&*dump_);
  std::deque<AtomicFile> others =
      files_.extras.masks.empty() ? std::deque<AtomicFile>() : write_masks(files_, map, counts);
  const auto add = [&](const std::string& path, const std::string& content) {
    others.emplace_back(path).write(std::as_bytes(std::span(content)));
  };
  if (!files_.extras.preview.empty())
    add(files_.extras.preview, preview_png(shown_, labels, names));
  if (!files_.volumes.empty()) {
    VolumeTable table;
    table.set(files_.output, found);
    add(files_.volumes, table.to_text());
  }
  // The labels come last, so that their file shows that the case is finished.
  write_labels(others.emplace_back(files_.output), files_.output, map);
  for (AtomicFile& file : others) results.push_back(&file);
  for (AtomicFile* file : results) file->stage();
  for (AtomicFile* file : results) file->commit();
  return found;
}

}  // namespace cuboid
