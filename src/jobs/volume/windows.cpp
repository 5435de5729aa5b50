#include "jobs/volume/windows.hpp"

#include <algorithm>
#include <cmath>

#include "base/checked.hpp"

namespace cuboid {
namespace {

int64_t window_count(const std::vector<Strip>& strips) {
  int64_t count = 0;
  for (const Strip& strip : strips) count += std::ssize(strip.starts);
  return count;
}

// The strips of at most `widest` voxels that run the fewest windows, and then are the fewest.
std::vector<Strip> cut_axis(const StripAxis& axis, int64_t widest) {
  const int64_t count = std::ssize(axis.places);
  if (const Strip whole = axis.strip(0, count); whole.voxels <= widest) return {whole};
  std::vector<std::pair<int64_t, int64_t>> cost(count + 1, {INT64_MAX, 0});  // of the places before
  std::vector<int64_t> last_cut(count + 1);
  cost[0] = {0, 0};
  for (int64_t first = 0; first < count; ++first) {
    for (int64_t end = first + 1; end <= count; ++end) {
      const Strip strip = axis.strip(first, end);
      if (strip.voxels > widest && end > first + 1) break;
      const std::pair total(cost[first].first + std::ssize(strip.starts), cost[first].second + 1);
      if (total >= cost[end]) continue;
      cost[end] = total;
      last_cut[end] = first;
    }
  }
  std::vector<Strip> strips;
  for (int64_t end = count; end > 0; end = last_cut[end])
    strips.push_back(axis.strip(last_cut[end], end));
  std::ranges::reverse(strips);
  return strips;
}

}  // namespace

WindowsAlong place_windows(Rule rule, double overlap, int64_t extent, int64_t size) {
  if (extent <= size) return {size, {-((size - extent) / 2)}};
  WindowsAlong windows{size};
  const int64_t last = extent - size;
  if (rule == Rule::kMonai) {
    const double step = std::max(static_cast<double>(size) * (1 - overlap), 1.0);
    for (int64_t start = 0; start < last; start += static_cast<int64_t>(step))
      windows.starts.push_back(start);
  } else {
    // nnU-Net is given the step's share itself, so 1 - 0.9 must be 0.1, and not just below it.
    const double share = std::round((1 - overlap) * 1e12) / 1e12;
    const double gaps =
        std::ceil(static_cast<double>(last) / std::max(static_cast<double>(size) * share, 1.0));
    for (int64_t i = 0; i < static_cast<int64_t>(gaps); ++i)
      windows.starts.push_back(
          std::llrint(static_cast<double>(last) / gaps * static_cast<double>(i)));
  }
  windows.starts.push_back(last);
  return windows;
}

std::vector<float> weight_profile(Rule rule, Blending blend, int64_t size) {
  std::vector<float> profile(size, 1);
  if (blend == Blending::kConstant) return profile;
  const auto extent = static_cast<double>(size);
  const double centre = rule == Rule::kMonai ? (extent - 1) / 2 : std::floor(extent / 2);
  for (int64_t i = 0; i < size; ++i) {
    const double sigmas = (static_cast<double>(i) - centre) / (extent / 8);
    profile[i] = static_cast<float>(std::exp(-sigmas * sigmas / 2));
  }
  return profile;
}

float least_weight(Rule rule) { return rule == Rule::kMonai ? 1e-3F : 0; }

Strip StripAxis::strip(int64_t first, int64_t end) const {
  const int64_t lowest = places[first].low;
  const int64_t highest = places[end - 1].high;
  return {first,
          end,
          lowest,
          highest + 1 - lowest,
          {std::ranges::upper_bound(windows.starts, lowest - windows.size),
           std::ranges::upper_bound(windows.starts, highest)}};
}

std::array<std::vector<Strip>, 2> cut_plane(const StripAxis& rows, const StripAxis& columns,
                                            int64_t most_voxels) {
  std::array<std::vector<Strip>, 2> best;
  int64_t fewest = INT64_MAX;
  int64_t width = columns.strip(0, std::ssize(columns.places)).voxels;
  for (; width > 0; width = width * 7 / 8) {
    std::vector<Strip> across = cut_axis(columns, width);
    const int64_t widest = std::ranges::max(across, {}, &Strip::voxels).voxels;
    if (most_voxels / widest < 2 && width > 2) continue;
    std::vector<Strip> down = cut_axis(rows, most_voxels / widest);
    const bool is_whole = down.size() == 1;  // so narrower tiles gain nothing
    if (const int64_t runs = window_count(down) * window_count(across); runs < fewest) {
      fewest = runs;
      best = {std::move(down), std::move(across)};
    }
    if (is_whole) break;
  }
  return best;
}

}  // namespace cuboid
