#include "jobs/volume/results.hpp"

#include "base/error.hpp"
#include "jobs/arrays/array_files.hpp"
#include "jobs/arrays/npy.hpp"
#include "jobs/volume/nifti.hpp"

namespace cuboid {
namespace {

bool is_array_of_ours(const Bytes& content, size_t rank) {
  const std::optional<Tensor> array = as_written_by_cuboid(content);
  return array && array->extents().size() == rank;
}

constexpr OutputKind kLabelsOutput = {"marked as a label map", [](const Bytes& content) {
                                        return is_npy(content) ? is_array_of_ours(content, 3)
                                                               : is_nifti_of_labels(content);
                                      }};
constexpr OutputKind kScoresOutput = {
    "a file of scores that cuboid wrote", [](const Bytes& content) {
      return is_npy(content) ? is_array_of_ours(content, 4) : is_nifti_of_scores(content);
    }};
constexpr OutputKind kPreviewOutput = {
    "a PNG picture", [](const Bytes& content) { return content.chars().starts_with("\x89PNG"); }};

void claim_volume(Outputs& outputs, const std::string& path, const OutputKind& kind) {
  if (!path.ends_with(".nii") && !path.ends_with(".nii.gz") && !path.ends_with(".npy")) {
    fail("the name \"{}\" must end in .nii.gz, .nii or .npy, which says what to write", path);
  }
  outputs.claim(path, kind);
}

}  // namespace

const OutputKind kRecipeOutput = {
    "a recipe", [](const Bytes& content) {
      constexpr size_t kMostBytes = 16 << 20;
      const RecipeDocument document =
          parse_recipe(std::string(content.chars().substr(0, kMostBytes)));
      recipe_of(document.scan);
      return content.chars().find("\"format\"") != std::string_view::npos;
    }};

void claim_results(Outputs& outputs, const Case& files) {
  const auto& [logits, preview, prepared] = files.extras;
  claim_volume(outputs, files.output, kLabelsOutput);
  if (!logits.empty()) claim_volume(outputs, logits, kScoresOutput);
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
