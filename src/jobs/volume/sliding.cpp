#include "jobs/volume/sliding.hpp"

#include <algorithm>

#include "base/checked.hpp"
#include "jobs/volume/windows.hpp"

namespace cuboid {
namespace {

// The GPU's queue stays full for this many runs, and then progress is reported.
constexpr int64_t kRunsPerReport = 32;

struct Placement {
  Index3 start;
  int mirrors;  // a bit for each axis
};

Grid mirrored(Grid grid, int mirrors) {
  for (int axis = 0; axis < 3; ++axis) {
    if ((mirrors >> axis & 1) != 0) grid = grid.flipped(axis);
  }
  return grid;
}

// Grown to `size` along one axis by repeating its edges, with `before` new voxels in front.
Grid with_edges(VoxelDevice& device, const Grid& volume, int axis, int64_t before, int64_t size) {
  std::vector<int> sources;
  for (int64_t voxel = -before; voxel < size - before; ++voxel)
    sources.push_back(static_cast<int>(std::clamp<int64_t>(voxel, 0, volume.extents[axis] - 1)));
  Index3 extents = volume.extents;
  extents[axis] = size;
  Grid grown = device.allocate(DType::kF32, volume.channels, extents, "the padded scan");
  const auto starts = device.upload(sources);
  const auto weights = device.upload(std::vector<float>(size, 1));
  device.run(voxels::Filter{volume.view,
                            grown.view,
                            {volume.channels, extents[0], extents[1], extents[2]},
                            axis + 1,
                            1,
                            starts.get(),
                            weights.get()});
  return grown;
}

class Sliding {
 public:
  Sliding(VoxelDevice& device, const Sweep& sweep, const Recipe& recipe,
          std::span<WindowNetwork> networks, Labeller& labeller, const Reporter& reporter)
      : device_(device),
        volume_(sweep.prepared.voxels),
        axes_(sweep.axes),
        padded_(volume_),
        networks_(networks),
        labeller_(labeller),
        reporter_(reporter),
        classes_(networks[0].classes()),
        keeps_heaviest_(labeller.takes_labels()),
        least_weight_(keeps_heaviest_ ? 0 : least_weight(recipe.rule)),
        sums_in_halves_(recipe.sums_in_halves && !keeps_heaviest_) {
    const std::array<bool, 3> is_mirrored = recipe.mirrored();
    const Index3& window = sweep.window;
    int allowed = 0;
    for (int axis = 0; axis < 3; ++axis) {
      along_[axis] = place_windows(recipe.rule, recipe.overlap_or_default(), volume_.extents[axis],
                                   window[axis]);
      if (recipe.pads_with_edges && volume_.extents[axis] < window[axis]) {
        padding_[axis] = -along_[axis].starts[0];
        padded_ = with_edges(device, padded_, axis, padding_[axis], window[axis]);
      }
      report_.windows[axis] = std::ssize(along_[axis].starts);
      profiles_[axis] = device.upload(weight_profile(
          recipe.rule, keeps_heaviest_ ? Blending::kGaussian : recipe.blend_or_default(),
          window[axis]));
      if (is_mirrored[axes_[axis]] && window[axis] > 1) allowed |= 1 << axis;
    }
    for (int mirrors = 0; mirrors < 8; ++mirrors) {
      if ((mirrors & ~allowed) == 0) mirrors_.push_back(mirrors);
    }
    if (keeps_heaviest_ && runs_per_window() > 1) {
      fail(
          "the model gives labels, which cannot be averaged over mirrors or models; choose its "
          "scores with --outputs");
    }
  }

  SlidingReport run() {
    const bool runs_once = element_count(report_.windows) * runs_per_window() == 1;
    const bool may_overflow = std::ranges::any_of(networks_, &WindowNetwork::may_overflow);
    if (runs_once && !sums_in_halves_) {
      checks_each_run_ = may_overflow;
      run_once();
    } else {
      // Checking each run would empty the GPU's queue, so the blending keeps watch at first.
      if (may_overflow) watch_for_overflow();
      if (!run_in_tiles()) run_again_with_checks();
    }
    for (WindowNetwork& network : networks_) network.finish();
    return report_;
  }

 private:
  int64_t runs_per_window() const { return std::ssize(mirrors_) * std::ssize(networks_); }
  StripAxis axis(int index) const { return {along_[index], labeller_.places(index)}; }
  Strip whole(int index) const { return axis(index).strip(0, std::ssize(labeller_.places(index))); }

  void watch_for_overflow() {
    overflow_ = device_.allocate(DType::kI32, 1, {1, 1, 1}, "flags");
    device_.clear(overflow_);
  }
  bool has_overflowed() { return overflow_.memory && device_.download(overflow_).integer(0) != 0; }

  void run_again_with_checks() {
    overflow_ = {};
    checks_each_run_ = true;
    report_.runs = total_runs_ = 0;
    for (WindowNetwork& network : networks_) {
      if (network.may_overflow()) network.open_wide(device_);  // before the sums take what is left
    }
    run_in_tiles();
  }

  void run_network(WindowNetwork& network, int64_t slots) {
    network.run(device_);
    if (!checks_each_run_ || !network.may_overflow() || network.has_finite_scores(device_, slots))
      return;
    network.run_wide(device_);
    report_.wide_runs += slots;
  }

  void run_once() {
    const Placement only = {{along_[0].starts[0], along_[1].starts[0], along_[2].starts[0]}, 0};
    total_runs_ = 1;
    run_windows(networks_[0], {&only, 1}, [&](const Grid& scores, const Index3& start) {
      labeller_.activate({.sums = scores}, 0, scores.extents[0]);
      labeller_.label({.sums = scores, .corner = start}, {},
                      {whole(0).end, whole(1).end, whole(2).end});
    });
  }

  // This and the next give false, and stop, once the scores have overflowed.
  bool run_in_tiles() {
    const Strip slices = whole(0);
    // One slice more than a window, to interpolate between finished slices and new ones.
    const int64_t ring = std::min(along_[0].size + 1, volume_.extents[0]);
    const int64_t bytes_per_voxel = checked_multiply(ring, 4 * (classes_ + 1));
    // Tiles much narrower than a window would run each window hundreds of times.
    const int64_t least_voxels =
        std::min<int64_t>(whole(1).voxels, ceil_div(along_[1].size, 4) + 1) *
        std::min<int64_t>(whole(2).voxels, ceil_div(along_[2].size, 4) + 1);
    const auto [rows, columns] =
        cut_plane(axis(1), axis(2),
                  std::max(device_.available_bytes() / 20 * 19 / bytes_per_voxel, least_voxels));
    const auto widest = [](const std::vector<Strip>& strips) {
      return std::ranges::max(strips, {}, &Strip::voxels).voxels;
    };
    const std::shared_ptr<void> memory =
        device_.allocate(bytes_per_voxel * widest(rows) * widest(columns), "the blended scores");
    report_.tiles = std::ssize(rows) * std::ssize(columns);
    for (const Strip& row : rows) {
      for (const Strip& column : columns) {
        total_runs_ += std::ssize(slices.starts) * std::ssize(row.starts) *
                       std::ssize(column.starts) * runs_per_window();
      }
    }
    for (const Strip& row : rows) {
      for (const Strip& column : columns) {
        const Grid sums =
            Grid::dense(memory, DType::kF32, classes_ + 1, {ring, row.voxels, column.voxels});
        if (!run_tile(sums, {slices, row, column})) return false;
      }
    }
    return true;
  }

  bool run_tile(const Grid& sums, const std::array<Strip, 3>& tile) {
    const auto& [slices, rows, columns] = tile;
    const ScoreSums scores = {
        sums,
        keeps_heaviest_ ? nullptr : static_cast<const float*>(sums.channel(classes_).view.origin),
        {0, rows.first_voxel, columns.first_voxel}};
    const std::vector<voxels::Between>& places = labeller_.places(0);
    int64_t cleared = slices.first_voxel;
    int64_t activated = slices.first_voxel;
    int64_t labelled = 0;
    for (size_t layer = 0; layer < slices.starts.size(); ++layer) {
      const int64_t start = slices.starts[layer];
      const int64_t end = std::min(start + along_[0].size, volume_.extents[0]);
      while (cleared < end) {
        const int64_t slot = cleared % sums.extents[0];
        const int64_t count = std::min(end - cleared, sums.extents[0] - slot);
        device_.clear(sums.part({slot, 0, 0}, {count, rows.voxels, columns.voxels}));
        cleared += count;
      }
      run_layer(start, sums, tile);
      if (has_overflowed()) return false;
      const int64_t finished =
          layer + 1 < slices.starts.size() ? slices.starts[layer + 1] : INT64_MAX;
      const int64_t last = std::clamp(finished, activated, slices.first_voxel + slices.voxels);
      labeller_.activate(scores, activated, last - activated);
      activated = last;
      const int64_t ready =
          std::ranges::partition_point(places, [&](auto place) { return place.high < finished; }) -
          places.begin();
      labeller_.label(scores, {labelled, rows.first, columns.first},
                      {ready - labelled, rows.end - rows.first, columns.end - columns.first});
      labelled = ready;
    }
    return true;
  }

  void run_layer(int64_t start, const Grid& sums, const std::array<Strip, 3>& tile) {
    std::vector<Placement> placements;
    for (const int64_t y : tile[1].starts) {
      for (const int64_t x : tile[2].starts) {
        for (const int mirrors : mirrors_) placements.push_back({{start, y, x}, mirrors});
      }
    }
    for (WindowNetwork& network : networks_) {
      run_windows(network, placements, [&](const Grid& scores, const Index3& corner) {
        blend(scores, corner, sums, tile);
      });
    }
  }

  void blend(const Grid& scores, const Index3& start, const Grid& sums,
             const std::array<Strip, 3>& tile) {
    voxels::Blend step{.ring = sums.extents[0],
                       .least_weight = least_weight_,
                       .keeps_heaviest = keeps_heaviest_,
                       .sums_in_halves = sums_in_halves_,
                       .not_finite = static_cast<int*>(overflow_.view.origin)};
    Index3 in_window;
    Index3 in_tile;
    Index3 size;
    for (int i = 0; i < 3; ++i) {
      const int64_t first = std::max(start[i], tile[i].first_voxel);
      size[i] = std::min(start[i] + along_[i].size, tile[i].first_voxel + tile[i].voxels) - first;
      in_window[i] = first - start[i];
      in_tile[i] = i == 0 ? 0 : first - tile[i].first_voxel;
      step.extents[i + 1] = size[i];
      step.profiles[i] = profiles_[i].get() + in_window[i];
    }
    step.extents[0] = classes_;
    step.first_slice = start[0] + in_window[0];
    step.scores = scores.part(in_window, size).view;
    step.sums = sums.part(in_tile, size).view;
    device_.run(step);
  }

  template <typename Take>
  void run_windows(WindowNetwork& network, std::span<const Placement> waiting, const Take& take) {
    enum : uint8_t { kCut, kNetwork, kTake, kStages };
    const auto batch = static_cast<size_t>(network.batch());
    int stage = kCut;
    const auto next_stage = [&] {
      const std::span<const Placement> now = waiting.first(std::min(batch, waiting.size()));
      if (stage == kNetwork) run_network(network, std::ssize(now));
      for (int64_t slot = 0; slot < std::ssize(now); ++slot) {
        const auto& [start, mirrors] = now[slot];
        if (stage == kCut) {
          device_.copy(padded_, mirrored(network.input(slot).permuted(axes_), mirrors),
                       {start[0] + padding_[0], start[1] + padding_[1], start[2] + padding_[2]});
        }
        if (stage != kTake) continue;
        take(mirrored(network.scores(device_, slot).permuted(axes_), mirrors), start);
      }
      if (stage == kTake) {
        waiting = waiting.subspan(now.size());
        report_.runs += std::ssize(now);
      }
      stage = (stage + 1) % kStages;
    };
    while (!waiting.empty()) {
      reporter_.progress("windows", report_.runs, total_runs_);
      const int64_t runs = std::min(ceil_div(std::ssize(waiting), network.batch()),
                                    device_.is_host() ? 1 : kRunsPerReport);
      const std::vector<double> times =
          device_.device().time(next_stage, static_cast<int>(kStages * runs));
      for (size_t i = kNetwork; i < times.size(); i += kStages) report_.network_ms += times[i];
    }
    if (report_.runs == total_runs_) reporter_.progress("windows", total_runs_, total_runs_);
  }

  VoxelDevice& device_;
  const Grid& volume_;
  std::array<int, 3> axes_;
  Grid padded_;          // what the windows are cut from
  Index3 padding_ = {};  // its voxels in front of the volume's
  std::span<WindowNetwork> networks_;
  Labeller& labeller_;
  const Reporter& reporter_;
  int64_t classes_;
  bool keeps_heaviest_;
  float least_weight_;
  bool sums_in_halves_;
  std::array<WindowsAlong, 3> along_;
  std::array<std::shared_ptr<const float>, 3> profiles_;
  std::vector<int> mirrors_;
  Grid overflow_;
  bool checks_each_run_ = false;
  int64_t total_runs_ = 0;
  SlidingReport report_;
};

}  // namespace

Sweep choose_sweep(const Prepared& prepared, const Index3& window) {
  const Index3& extents = prepared.voxels.extents;
  const auto held = [&](int along, int across) {
    return std::min(window[along] + 1, extents[along]) * extents[across];
  };
  Sweep sweep = {prepared, window};
  if (held(0, 1) <= held(1, 0)) return sweep;
  std::swap(sweep.axes[0], sweep.axes[1]);
  std::swap(sweep.window[0], sweep.window[1]);
  std::swap(sweep.prepared.way_back[0], sweep.prepared.way_back[1]);
  sweep.prepared.voxels = prepared.voxels.permuted(sweep.axes);
  return sweep;
}

SlidingReport slide(VoxelDevice& device, const Sweep& sweep, const Recipe& recipe,
                    std::span<WindowNetwork> networks, Labeller& labeller,
                    const Reporter& reporter) {
  return Sliding(device, sweep, recipe, networks, labeller, reporter).run();
}

}  // namespace cuboid
