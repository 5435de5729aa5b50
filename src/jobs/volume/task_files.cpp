#include "jobs/volume/task_files.hpp"

#include <algorithm>
#include <cmath>

#include <nlohmann/json.hpp>
#include "base/error.hpp"
#include "base/printable.hpp"
#include "cpu/parallel.hpp"
#include "jobs/volume/cleanup.hpp"
#include "jobs/volume/masks.hpp"

namespace cuboid {
namespace {

constexpr const char* kEnding = ".nii.gz";

constexpr OutputKind kStatisticsOutput = {
    "a file of statistics", [](const Bytes& content) {
      try {
        const Json root = parse_json(content.chars().substr(0, 16 << 20));
        return root.is_object() && std::ranges::all_of(root, [](const Json& entry) {
                 return entry.contains("volume") && entry.contains("intensity");
               });
      } catch (const Error&) {
        return false;
      }
    }};

std::string mask_path(const TaskFiles& files, const std::string& name) {
  if (name.empty() || name.starts_with('.') || name.find('/') != std::string::npos ||
      printable(name) != name)
    fail("the label \"{}\" cannot name a file; rename it", name);
  return text("{}/{}{}", files.masks, name, kEnding);
}

double value_at(const Volume& scan, int64_t voxel) {
  return (scan.voxels.real(voxel) * scan.slope) + scan.intercept;
}

// Spreads `value` to the neighbours by a face. Beyond the grid all is 0.
Tensor spread(const Tensor& mask, uint8_t value, int threads) {
  const Extents& extents = mask.extents();
  const Extents strides = row_major_strides(extents);
  Tensor result(DType::kU8, extents);
  const auto* from = mask.data<uint8_t>();
  auto* to = result.mutable_data<uint8_t>();
  cpu::parallel_for(
      threads, extents[0] * extents[1], extents[1], [&](int64_t begin, int64_t end, int) {
        for (int64_t row = begin; row < end; ++row) {
          Index3 place = {row / extents[1], row % extents[1], 0};
          for (int64_t i = row * extents[2]; place[2] < extents[2]; ++place[2], ++i) {
            bool is_reached = from[i] == value;
            for (int axis = 0; axis < 3; ++axis) {
              is_reached |= (place[axis] > 0 ? from[i - strides[axis]] : 0) == value;
              is_reached |=
                  (place[axis] + 1 < extents[axis] ? from[i + strides[axis]] : 0) == value;
            }
            to[i] = is_reached ? value : 1 - value;
          }
        }
      });
  return result;
}

// TotalSegmentator's rule: the soft tissue in a shell from one voxel outside the body to two
// inside.
Tensor skin_of(const Tensor& body, const Volume& scan, int threads) {
  constexpr int kShellVoxels = 3;
  constexpr std::array<double, 2> kSoftTissueHu = {-200, 250};
  constexpr double kLargestSpeckVoxels = 5;
  Tensor skin = spread(body, 1, threads);
  Tensor inner = skin;
  for (int i = 0; i < kShellVoxels; ++i) inner = spread(inner, 0, threads);
  auto* values = skin.mutable_data<uint8_t>();
  for (int64_t i = 0; i < skin.count(); ++i) {
    if (values[i] == 0) continue;
    const bool is_shell = inner.data<uint8_t>()[i] == 0;
    values[i] = static_cast<uint8_t>(is_shell && value_at(scan, i) > kSoftTissueHu[0] &&
                                     value_at(scan, i) < kSoftTissueHu[1]);
  }
  clean_up(skin, {.kind = Cleanup::Kind::kDropSmall, .ml = kLargestSpeckVoxels},
           {.joins_corners = false, .voxel_ml = 1});
  return skin;
}

// A label that comes near a face may go on beyond it, so its figures are given as 0.
std::string statistics_of(const Labelled& grid, const LabelNames& names, bool measures_cut) {
  constexpr int64_t kBorderVoxels = 3;
  struct Tally {
    double voxels = 0;
    double sum = 0;
    bool is_cut = false;
  };
  std::vector<Tally> tallies(UINT16_MAX + 1);
  const Extents& extents = grid.labels.extents();
  const bool is_narrow = grid.labels.type() == DType::kU8;
  for (int64_t i = 0; i < grid.labels.count(); ++i) {
    const int label = is_narrow ? grid.labels.data<uint8_t>()[i] : grid.labels.data<uint16_t>()[i];
    if (label == 0) continue;
    Tally& tally = tallies[label];
    ++tally.voxels;
    tally.sum += std::trunc(value_at(grid.scan, i));
    const Index3 place = {i / extents[2] / extents[1], i / extents[2] % extents[1], i % extents[2]};
    for (int axis = 0; axis < 3; ++axis)
      tally.is_cut |= place[axis] < kBorderVoxels || place[axis] >= extents[axis] - kBorderVoxels;
  }
  Json root = Json::object();
  for (const auto& [label, name] : names) {
    if (label == 0 || label > UINT16_MAX) continue;
    const Tally tally = tallies[label].is_cut && !measures_cut ? Tally{} : tallies[label];
    const double mean = tally.voxels > 0 ? tally.sum / tally.voxels : 0;
    root[name] = {{"volume", tally.voxels * grid.voxel_ml * 1000},
                  {"intensity", std::round(mean * 1e5) / 1e5}};
  }
  return root.dump(4, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace

void claim_task_files(Outputs& outputs, const TaskFiles& files, const LabelNames& names) {
  if (!asks_for_any(files)) return;
  if (names.empty()) fail("masks and statistics go by the labels' names; give --labels");
  if (!files.statistics.empty()) outputs.claim(files.statistics, kStatisticsOutput);
  if (files.masks.empty()) return;
  const OutputKind kind = {"marked as a label map", label_ending(kEnding).format->is_label_map};
  for (const auto& [label, name] : names) {
    if (label != 0) outputs.claim(mask_path(files, name), kind);
  }
  for (const char* name : {"body", "skin"}) {
    if (files.adds_skin) outputs.claim(mask_path(files, name), kind);
  }
}

std::deque<AtomicFile> write_task_files(const TaskFiles& files, const Volume& scan,
                                        const Prediction& prediction, const LabelNames& names,
                                        int threads) {
  std::deque<AtomicFile> written;
  if (!files.statistics.empty()) {
    if (!prediction.space) fail("statistics give volumes, and an array has no spacing");
    const Labelled whole = {scan, prediction.labels, prediction.space->voxel_ml};
    const std::string content =
        statistics_of(files.measures_parts ? prediction.of_parts.value_or(whole) : whole, names,
                      files.measures_cut);
    written.emplace_back(files.statistics).write(std::as_bytes(std::span(content)));
    written.back().stage();
  }
  if (files.masks.empty()) return written;
  const auto add_mask = [&](const std::string& name, const Tensor& mask) {
    const std::string path = mask_path(files, name);
    write_labels(written.emplace_back(path), path, {mask, scan.geometry, {}, {}, threads});
    written.back().stage();
  };
  Masks masks(prediction.labels, threads);
  for (const auto& [label, name] : names) {
    if (label != 0) add_mask(name, masks.of(label));
  }
  if (!files.adds_skin) return written;
  const Tensor& body = masks.foreground();
  add_mask("body", body);
  add_mask("skin", skin_of(body, scan, threads));
  return written;
}

}  // namespace cuboid
