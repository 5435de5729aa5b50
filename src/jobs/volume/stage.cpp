#include "jobs/volume/stage.hpp"

#include <algorithm>

#include <nlohmann/json.hpp>
#include "base/error.hpp"
#include "base/stopwatch.hpp"
#include "jobs/volume/case_writer.hpp"
#include "jobs/volume/cleanup.hpp"
#include "jobs/volume/parts.hpp"
#include "jobs/volume/recipe_files.hpp"
#include "jobs/volume/sliding.hpp"
#include "runtime/reports.hpp"

namespace cuboid {
namespace {

std::string windows_text(const Recipe& recipe, const Index3& window, const SlidingReport& sliding) {
  const int64_t count = element_count(sliding.windows);
  std::string result = text("{} of {}", count, to_text(window));
  if (count > 1) {
    result += text(", by {}'s rule, overlap {:g}, {} weights",
                   recipe.rule == Rule::kMonai ? "MONAI" : "nnU-Net", recipe.overlap_or_default(),
                   recipe.blend_or_default() == Blending::kGaussian ? "Gaussian" : "constant");
  }
  result += recipe.mirrored() == std::array<bool, 3>{} ? ", not mirrored" : ", mirrored";
  if (sliding.runs != count) result += text("; {} runs", sliding.runs);
  if (sliding.wide_runs > 0) result += text(", {} done again in FP32", sliding.wide_runs);
  if (sliding.tiles > 1) result += text(", in {} tiles to fit the memory", sliding.tiles);
  return result;
}

double voxel_ml_of(const Prepared& prepared) {
  return prepared.spacing[0] * prepared.spacing[1] * prepared.spacing[2] / 1000;
}

// As the model would take it whole.
Tensor prepared_tensor(VoxelDevice& device, const Grid& voxels, bool channels_last) {
  const auto [depth, height, width] = voxels.extents;
  const Grid packed = device.allocate(DType::kF32, voxels.channels, voxels.extents, "the dump");
  device.copy(voxels, Grid::dense(packed.memory, DType::kF32, voxels.channels, voxels.extents,
                                  channels_last));
  Extents extents = {1, depth, height, width};
  extents.insert(channels_last ? extents.end() : extents.begin() + 1, voxels.channels);
  return device.download(packed).reshaped(extents);
}

}  // namespace

void Prediction::add(const Prediction& earlier, const std::string& name) {
  for (const auto& [step, what] : earlier.applied) applied.emplace_back(name + " " + step, what);
  windows += earlier.windows;
  runs += earlier.runs;
  prepare_ms += earlier.prepare_ms;
  windows_ms += earlier.windows_ms;
  network_ms += earlier.network_ms;
}

Stage::Stage(Workshop& workshop, RecipeDocument document, bool is_last)
    : workshop_(workshop), document_(std::move(document)), is_last_(is_last) {
  if (document_.parts.empty()) {
    add_networks();
  } else {
    add_parts();
  }
  const bool has_labels = is_last && !workshop.options.previous_labels.empty();
  check_previous(has_labels);
  if (!document_.previous.empty() && !has_labels)
    previous_ = std::make_unique<Stage>(workshop, document_.previous[0], false);
}

void Stage::add_parts() {
  const SegmentOptions& options = workshop_.options;
  if (options.files.extras.has_scores() || !options.ensemble.empty()) {
    fail(
        "the recipe merges the labels of its parts, so it has no scores to write or to average; "
        "for those, segment with one of its models");
  }
  recipe_ = complete_recipe(document_);
  names_ = document_.names;
  for (const RecipeDocument& part : document_.parts) {
    if (parts_.emplace_back(workshop_, part, false).recipe_.relabel.empty())
      fail(
          "a part of the recipe does not say which labels it gives; add \"relabel\", such as 1-24");
  }
}

void Stage::add_networks() {
  const SegmentOptions& options = workshop_.options;
  // A model that cannot segment is told so before it is asked for a recipe.
  const Recipe said = recipe_of(document_.scan);
  networks_.emplace_back(workshop_.model, said.network, workshop_.build_options, said.window);
  recipe_ = complete_recipe(document_);
  recipe_.mirrored();  // fails before a long build does
  if (is_last_ && !recipe_.relabel.empty())
    fail("\"relabel\" is for one of a recipe's \"parts\"; leave it out");
  if (!is_last_ || options.ensemble.empty()) return;
  // What the first engine says of its own scores says nothing of the others'.
  if (!options.recipe.flags.contains("scores") && options.recipe.file.empty())
    recipe_.scores = ScoreKind::kUnknown;
  for (const std::string& path : options.ensemble) {
    auto other = std::make_shared<Model>(path, workshop_.build_options);
    check_same_preparation(workshop_.model->path(), document_, *other, options.recipe);
    networks_.emplace_back(std::move(other), 0, workshop_.build_options, recipe_.window);
  }
}

void Stage::check_previous(bool has_labels) const {
  const bool is_given = has_labels || !document_.previous.empty();
  if (is_given && !networks_.empty() &&
      !(networks_[0].fixed_window() && networks_[0].fixed_channels()))
    fail("a stage that follows another needs a network of a fixed size; give --window and --shape");
  if (is_given == recipe_.takes_previous_labels()) return;
  if (is_given) {
    fail("no step of the recipe takes the labels of a previous stage; leave {} out",
         has_labels ? "--previous-labels" : "its \"previous\"");
  }
  fail(
      "this is the second stage of a cascade, and nothing gives the first's labels; give them with "
      "--previous-labels, or give nnU-Net's results folder as the model");
}

bool Stage::takes_one_channel() const {
  if (!parts_.empty()) return parts_[0].takes_one_channel();
  return networks_[0].fixed_channels() == 1 + recipe_.added_channels();
}

void Stage::open() {
  if (previous_) previous_->open();
  for (Stage& part : parts_) part.open();
  if (networks_.empty()) return;
  const std::optional<int64_t> channels = networks_[0].fixed_channels();
  if (const std::optional<Index3> window = networks_[0].fixed_window(); window && channels)
    bind(*channels, *window);
  rest();
}

// Stages take turns, so that only one holds its working memory. Under a limit, so does the
// preparation of scans.
void Stage::rest() {
  if (is_last_ && !previous_ && workshop_.options.memory_bytes == 0) return;
  for (WindowNetwork& network : networks_) network.rest();
}

void Stage::bind(int64_t channels, const Index3& window) {
  const std::string& model = networks_[0].path();
  for (WindowNetwork& network : networks_) {
    network.bind(*workshop_.device, channels, window);
    if (network.classes() != networks_[0].classes()) {
      fail("\"{}\" gives {} classes and \"{}\" gives {}, so they cannot be averaged", model,
           networks_[0].classes(), network.path(), network.classes());
    }
  }
  labelling_ =
      labelling_for(networks_, recipe_, is_last_ && workshop_.options.files.extras.has_scores());
  try {
    names_ = document_.names_may_be_partial ? document_.names
                                            : checked_names(document_.names, labelling_);
  } catch (const Error& error) {
    const RecipeSources& from = workshop_.options.recipe;
    const std::array sources = {from.labels, from.file, from.dataset, from.plans, model};
    fail("the labels of \"{}\" do not fit \"{}\": {}",
         *std::ranges::find_if_not(sources, &std::string::empty), model, error.what());
  }
}

void Stage::run_networks(const Prepared& prepared, const Index3& kji, const Requests& requests,
                         Prediction& prediction) {
  VoxelDevice& device = *workshop_.device;
  Stopwatch stopwatch;
  for (const WindowNetwork& network : networks_) network.check_values(device, prepared.voxels);
  const Index3 window = networks_[0].window_for(prepared.voxels.extents);
  bind(prepared.voxels.channels, window);
  const Sweep sweep = choose_sweep(prepared, window);
  Labeller labeller(device, sweep.prepared, kji, labelling_,
                    requests.writer != nullptr ? requests.writer->scores(labelling_) : nullptr);
  prediction.prepare_ms += stopwatch.lap_ms();
  const SlidingReport sliding =
      slide(device, sweep, recipe_, networks_, labeller, workshop_.build_options.reporter);
  prediction.labels = labeller.finish();
  prediction.windows_ms += stopwatch.lap_ms();
  prediction.windows += element_count(sliding.windows);
  prediction.runs += sliding.runs;
  prediction.network_ms += sliding.network_ms;
  prediction.applied.emplace_back("windows", windows_text(recipe_, window, sliding));
  if (networks_.size() > 1)
    prediction.applied.emplace_back("models", text("{}, averaged", networks_.size()));
  if (requests.dumps_prepared)
    requests.writer->dump(prepared_tensor(device, prepared.voxels, networks_[0].channels_last()));
  rest();
}

void Stage::run_and_clean(const Prepared& prepared, const Index3& kji, const Requests& requests,
                          Prediction& prediction) {
  if (recipe_.inverted != Inverted::kCleanedLabels) {
    run_networks(prepared, kji, requests, prediction);
    return clean(prediction.labels, prepared.space ? prepared.space->voxel_ml : 0, prediction);
  }
  if (requests.writer != nullptr && workshop_.options.files.extras.has_scores()) {
    fail(
        "the recipe takes only its cleaned labels to the scan's grid, so it has no scores to "
        "write; for those, add --invert labels, which cleans on the scan's grid");
  }
  run_networks(on_own_grid(prepared.voxels), prepared.voxels.extents, requests, prediction);
  clean(prediction.labels, voxel_ml_of(prepared), prediction);
  prediction.labels = on_scan_grid(prediction.labels, prepared, kji, workshop_.device->threads());
}

void Stage::run_parts(const Prepared& prepared, const Index3& kji, const std::string& path,
                      Prediction& prediction) {
  VoxelDevice& device = *workshop_.device;
  const ScanFiles scan = as_scan(device, prepared, path);
  int largest = 0;
  for (const Stage& part : parts_)
    largest = std::max(largest, std::ranges::max(part.recipe_.relabel));
  const auto [depth, height, width] = prepared.voxels.extents;
  Tensor labels(largest <= UINT8_MAX ? DType::kU8 : DType::kU16, {depth, height, width});
  for (size_t i = 0; i < parts_.size(); ++i) {
    const Prediction own = parts_[i].predict(scan, {});
    prediction.add(own, text("part {}", i + 1));
    merge_part(labels, own.labels, parts_[i].recipe_.relabel, device.threads());
  }
  const double voxel_ml = voxel_ml_of(prepared);
  clean(labels, voxel_ml, prediction);
  prediction.labels = on_scan_grid(labels, prepared, kji, device.threads());
  prediction.of_parts = {scan.volumes[0], labels, voxel_ml};
}

void Stage::clean(Tensor& labels, double voxel_ml, Prediction& prediction) const {
  for (const Cleanup& step : recipe_.cleanup)
    prediction.applied.emplace_back("cleanup",
                                    clean_up(labels, step, {recipe_.joins_corners, voxel_ml}));
}

void Stage::check_channels(const ScanFiles& scan, int64_t added) const {
  added += recipe_.added_channels();
  for (const Stage& part : parts_) part.check_channels(scan, added);
  for (const WindowNetwork& network : networks_)
    network.check_channels(scan, added, workshop_.build_options.reporter);
}

Prediction Stage::predict(ScanFiles scan, const Requests& requests) {
  const Reporter& reporter = workshop_.build_options.reporter;
  VoxelDevice& device = *workshop_.device;
  check_channels(scan, 0);
  Prediction prediction;
  std::optional<Tensor> previous = requests.previous_labels;
  if (previous_) {
    const Prediction earlier = previous_->predict(scan, {});
    prediction.add(earlier, "previous");
    previous = earlier.labels;
  }
  Stopwatch stopwatch;
  const Index3 kji = scan.kji();
  const std::string path = scan.paths[0];
  const Prepared prepared =
      prepare(device, std::move(scan), previous, recipe_, workshop_.options.nan_as, reporter);
  const bool holds_scan = requests.writer != nullptr && device.is_host();
  const auto held = device.reserve(holds_scan ? requests.writer->held_bytes() : 0, "the preview");
  prediction.space = prepared.space;
  prediction.applied.insert(prediction.applied.end(), prepared.applied.begin(),
                            prepared.applied.end());
  prediction.prepare_ms += stopwatch.lap_ms();
  if (prepared.is_empty) {
    if (requests.writer != nullptr &&
        (requests.dumps_prepared || workshop_.options.files.extras.has_scores()))
      fail("the previous stage found none of the labels to crop to, so there is nothing to score");
    prediction.labels = Tensor(DType::kU8, {kji[0], kji[1], kji[2]});
  } else if (parts_.empty()) {
    run_and_clean(prepared, kji, requests, prediction);
  } else {
    if (requests.dumps_prepared)
      requests.writer->dump(prepared_tensor(device, prepared.voxels, false));
    run_parts(prepared, kji, path, prediction);
  }
  return prediction;
}

Json Stage::description() const {
  if (!parts_.empty()) {
    Json members = parts_[0].description();
    members["labelling"] = text("those of {} part(s), where a later one wins", parts_.size());
    return members;
  }
  Json members = placement_json(networks_[0].engine());
  members.update({{"layout", networks_[0].channels_last() ? "channels-last" : "channels-first"},
                  {"labelling", labelling_.rule}});
  return members;
}

}  // namespace cuboid
