#include "jobs/volume/results.hpp"

#include <filesystem>

#include "base/error.hpp"
#include "jobs/arrays/array_files.hpp"
#include "jobs/volume/volume_table.hpp"
#include "scans/formats.hpp"
#include "scans/score_file.hpp"

namespace cuboid {
namespace {

constexpr OutputKind kScoresOutput = {"a file of scores that cuboid wrote", is_file_of_scores};
constexpr OutputKind kPreviewOutput = {
    "a PNG picture", [](const Bytes& content) { return content.chars().starts_with("\x89PNG"); }};

void claim_scores(Outputs& outputs, const std::string& path) {
  if (!has_scores_ending(path)) {
    fail("the name \"{}\" must end in .nii.gz, .nii, .npy or .npz, which says what to write", path);
  }
  outputs.claim(path, kScoresOutput);
}

}  // namespace

void claim_labels(Outputs& outputs, const std::string& path) {
  const ScanFormat* format = label_ending(path).format;
  if (format == nullptr)
    fail("the name \"{}\" must end in {}, which says what to write", path, label_endings_text());
  outputs.claim(path, {"marked as a label map", format->is_label_map});
}

void make_folder(const std::string& path) {
  std::error_code error;
  std::filesystem::create_directories(path, error);
  if (error) fail(ErrorKind::kIo, "cannot make the folder \"{}\": {}", path, error.message());
}

void claim_results(Outputs& outputs, const Case& files) {
  const auto& [logits, probabilities, preview, prepared, masks] = files.extras;
  claim_labels(outputs, files.output);
  if (!logits.empty()) claim_scores(outputs, logits);
  if (!probabilities.empty()) claim_scores(outputs, probabilities);
  if (!files.volumes.empty()) VolumeTable::claim(outputs, files.volumes);
  if (label_ending(masks).format != nullptr || (!file_stamp(masks).empty() && !is_folder(masks)))
    fail("there is a mask for each label, so \"{}\" must name a folder", masks);
  if (!preview.empty()) {
    if (!preview.ends_with(".png")) fail("the preview \"{}\" must end in .png", preview);
    outputs.claim(preview, kPreviewOutput);
  }
  if (!prepared.empty()) {
    if (!prepared.ends_with(".npy")) fail("the dump \"{}\" must end in .npy", prepared);
    outputs.claim(prepared, kDumpOutput);
  }
}

}  // namespace cuboid
