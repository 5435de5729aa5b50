#include "jobs/volume/case_writer.hpp"

#include <algorithm>

#include <nlohmann/json.hpp>
#include "cpu/parallel.hpp"
#include "jobs/arrays/array_files.hpp"
#include "jobs/volume/preview.hpp"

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

Json labels_json(const Tensor& labels, const LabelNames& names, const std::optional<Space>& space,
                 int threads) {
  const std::vector<int64_t> counts = labels.type() == DType::kU8
                                          ? counts_of<uint8_t>(labels, threads)
                                          : counts_of<uint16_t>(labels, threads);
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
      threads_(threads) {}

ScoreFiles* CaseWriter::scores(const Labelling& labelling) {
  if (!files_.extras.has_scores()) return nullptr;
  return &scores_.emplace(files_.extras, labelling, kji_, geometry_, threads_);
}

void CaseWriter::dump(const Tensor& prepared) {
  write_npy(dump_.emplace(files_.extras.prepared), prepared);
}

Json CaseWriter::finish(const Tensor& labels, const LabelNames& names,
                        const std::optional<Space>& space, AtomicFile* recipe) {
  std::vector<AtomicFile*> results = scores_ ? scores_->finish() : std::vector<AtomicFile*>();
  if (recipe != nullptr) results.push_back(recipe);
  if (dump_) results.push_back(&*dump_);
  std::optional<AtomicFile> preview;
  if (!files_.extras.preview.empty()) {
    results.push_back(&preview.emplace(files_.extras.preview));
    const std::string png = preview_png(shown_, labels);
    preview->write(std::as_bytes(std::span(png)));
  }
  // The labels come last, so that their file shows that the case is finished.
  AtomicFile output(files_.output);
  write_labels(output, files_.output, {labels, geometry_, names, {}, threads_});
  results.push_back(&output);
  for (AtomicFile* file : results) file->stage();
  for (AtomicFile* file : results) file->commit();
  return labels_json(labels, names, space, threads_);
}

}  // namespace cuboid
