#include "jobs/volume/results.hpp"

#include "base/error.hpp"
#include "jobs/arrays/array_files.hpp"
#include "scans/formats.hpp"
#include "scans/score_file.hpp"

namespace cuboid {
namespace {

constexpr OutputKind kScoresOutput = {"a file of scores that cuboid wrote", is_file_of_scores};
constexpr OutputKind kPreviewOutput = {
    "a PNG picture", [](const Bytes& content) { return content.chars().starts_with("\x89PNG"); }};

void claim_labels(Outputs& outputs, const std::string& path) {
  const ScanFormat* format = label_ending(path).format;
  if (format == nullptr)
    fail("the name \"{}\" must end in {}, which says what to write", path, label_endings_text());
  outputs.claim(path, {"marked as a label map", format->is_label_map});
}

void claim_scores(Outputs& outputs, const std::string& path) {
  if (!path.ends_with(".nii") && !path.ends_with(".nii.gz") && !path.ends_with(".npy")) {
    fail("the name \"{}\" must end in .nii.gz, .nii or .npy, which says what to write", path);
  }
  outputs.claim(path, kScoresOutput);
}

}  // namespace

void claim_results(Outputs& outputs, const Case& files) {
  const auto& [logits, preview, prepared] = files.extras;
  claim_labels(outputs, files.output);
  if (!logits.empty()) claim_scores(outputs, logits);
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
