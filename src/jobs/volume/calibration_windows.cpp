#include "jobs/volume/calibration_windows.hpp"

#include <algorithm>
#include <cmath>

#include "base/convert.hpp"
#include "base/error.hpp"
#include "base/files.hpp"
#include "jobs/volume/batch.hpp"
#include "jobs/volume/parts.hpp"
#include "jobs/volume/recipe_files.hpp"
#include "jobs/volume/stage.hpp"
#include "jobs/volume/windows.hpp"

namespace cuboid {
namespace {

using calibration::spread_over;

constexpr size_t kMostScans = 32;
// For one network, from all the scans.
constexpr int64_t kMostWindows = 256;
constexpr int64_t kMostElements = 1 << 26;

std::vector<Index3> tile_corners(const Index3& volume, const Index3& window) {
  const auto along = [&](int axis) {
    return place_windows(Rule::kNnUnet, 0, volume[axis], window[axis]).starts;
  };
  std::vector<Index3> corners;
  for (const int64_t z : along(0)) {
    for (const int64_t y : along(1)) {
      for (const int64_t x : along(2)) corners.push_back({z, y, x});
    }
  }
  return corners;
}

double deviation_of(const Tensor& values) {
  double sum = 0;
  double squares = 0;
  for (const double value : std::span(values.data<float>(), values.count())) {
    sum += value;
    squares += value * value;
  }
  const auto count = static_cast<double>(values.count());
  return std::sqrt(std::max((squares - (sum * sum / count)) / count, 0.0));
}

// As the network takes it, with the same window in each place of a batch.
Tensor cut_window(VoxelDevice& device, const Grid& volume, const Index3& corner,
                  const WindowNetwork& network, int rank) {
  const Index3 window = network.window_for(volume.extents);
  const Grid batch =
      device.allocate(DType::kF32, network.batch() * volume.channels, window, "a window");
  Grid slot =
      Grid::dense(batch.memory, DType::kF32, volume.channels, window, network.channels_last());
  for (int64_t i = 0; i < network.batch(); ++i) {
    device.copy(volume, slot, corner);
    slot.view.origin = static_cast<float*>(slot.view.origin) + slot.count();
  }
  Extents extents(window.end() - (rank - 2), window.end());
  extents.insert(network.channels_last() ? extents.end() : extents.begin(), volume.channels);
  extents.insert(extents.begin(), network.batch());
  return device.download(batch).reshaped(extents);
}

// Evenly from all over the volume, but not from the air around the body.
std::vector<Tensor> choose_windows(VoxelDevice& device, const Grid& volume,
                                   const WindowNetwork& network, int rank, int64_t scans) {
  constexpr double kLeastContrast = 0.25;  // of the liveliest window's
  const Index3 window = network.window_for(volume.extents);
  const int64_t affordable =
      kMostElements / (network.batch() * volume.channels * element_count(window));
  const size_t wanted =
      std::max<int64_t>(std::min(affordable, kMostWindows) / scans, scans > 1 ? 1 : 2);
  const std::vector<Index3> corners = spread_over(tile_corners(volume.extents, window), 4 * wanted);
  std::vector<double> deviations;
  for (const Index3& corner : corners)
    deviations.push_back(deviation_of(cut_window(device, volume, corner, network, rank)));
  const double least = kLeastContrast * std::ranges::max(deviations);
  std::vector<Index3> lively;
  for (size_t i = 0; i < corners.size(); ++i) {
    if (deviations[i] >= least) lively.push_back(corners[i]);
  }
  std::vector<Tensor> windows;
  for (const Index3& corner : spread_over(lively, wanted))
    windows.push_back(cut_window(device, volume, corner, network, rank));
  return windows;
}

std::vector<Case> cases_in(const std::vector<std::string>& paths, const FileOptions& options,
                           const Stage& stage, const Reporter& reporter) {
  std::vector<Case> cases;
  for (const std::string& path : paths) {
    if (!is_folder(path)) {
      cases.push_back({.scans = {path}, .series = options.series, .threads = options.threads});
      continue;
    }
    const Batch batch = batch_in(path, "", {.series = options.series, .threads = options.threads},
                                 stage.takes_one_channel() && stage.recipe().rule != Rule::kNnUnet);
    for (const PassedOver& file : batch.passed_over)
      reporter.warn(text("not calibrating on \"{}\": {}", file.path, file.reason));
    cases.insert(cases.end(), batch.cases.begin(), batch.cases.end());
  }
  if (cases.size() > kMostScans)
    reporter.note(text("calibrating on {} of the {} scans", kMostScans, cases.size()));
  return spread_over(cases, kMostScans);
}

}  // namespace

void Stage::show_volumes(ScanFiles scan, const VolumeViewer& view) {
  VoxelDevice& device = *workshop_.device;
  check_channels(scan, 0);
  std::optional<Tensor> previous;
  if (previous_) {
    previous_->show_volumes(scan, view);
    previous = previous_->predict(scan, {}).labels;
  }
  const std::string path = scan.paths[0];
  const Prepared prepared = prepare(device, std::move(scan), previous, recipe_,
                                    workshop_.options.nan_as, workshop_.build_options.reporter);
  if (prepared.is_empty) return;
  if (parts_.empty()) return view(recipe_, networks_[0], prepared.voxels);
  const ScanFiles whole = as_scan(device, prepared, path);
  for (Stage& part : parts_) part.show_volumes(whole, view);
}

std::vector<calibration::Data> calibration_windows(const std::string& model,
                                                   const std::vector<std::string>& paths,
                                                   const SegmentOptions& options,
                                                   const BuildOptions& build_options) {
  const Reporter& reporter = build_options.reporter;
  Workshop workshop{options, build_options, std::make_shared<Model>(model, build_options)};
  Stage stage(workshop, gather_recipe(*workshop.model, options.recipe), true);
  workshop.device = std::make_unique<VoxelDevice>(build_options);
  const std::vector<Case> cases = cases_in(paths, options.files, stage, reporter);

  std::vector<calibration::Data> networks(workshop.model->network_count());
  const auto view = [&](const Recipe& recipe, const WindowNetwork& network, const Grid& volume) {
    network.check_values(*workshop.device, volume);
    calibration::Data& data = networks[recipe.network];
    const ScoreKind kind =
        recipe.scores != ScoreKind::kUnknown ? recipe.scores : network.score_kind();
    data.gives_probabilities = kind == ScoreKind::kProbabilities;
    if (recipe.threshold || !recipe.regions.empty())
      data.threshold = recipe.threshold.value_or(data.gives_probabilities ? 0.5 : 0);
    const TensorType input = workshop.model->signature(recipe.network).inputs[0].type;
    std::vector<calibration::Sample>& samples = data.cases.emplace_back();
    for (const Tensor& window :
         choose_windows(*workshop.device, volume, network, input.rank(), std::ssize(cases)))
      samples.push_back({input.element == DType::kF32 ? window : converted(window, input.element)});
  };
  for (size_t i = 0; i < cases.size(); ++i) {
    reporter.progress("preparing scans", static_cast<int64_t>(i), std::ssize(cases));
    try {
      stage.show_volumes(start_reading(cases[i]).get(), view);
    } catch (const Error& error) {
      fail(error.kind(), "cannot calibrate on \"{}\": {}", cases[i].scans[0], error.what());
    }
  }
  return networks;
}

}  // namespace cuboid
