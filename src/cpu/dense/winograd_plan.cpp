#include "cpu/dense/winograd_plan.hpp"

#include "base/checked.hpp"
#include "cpu/simd/point_products.hpp"

namespace cuboid::cpu {
namespace {

constexpr double kCachedWeightBytes = 4 << 20;
constexpr double kCacheBytes = 1100 << 10;  // of a core's L2, for a block and its weights
constexpr double kSharedBlockBytes = 12 << 20;
constexpr double kSharedPointBytes = 400 << 10;  // stay in L2 while the panels pass them
// Transformed weights are up to 8 times as large. A layer may have this many bytes of them for each
// multiplication that they replace, so deep layers with few voxels keep theirs small.
constexpr double kBytesPerMultiplication = 1.0 / 48;
// Within that, 20 MB of them must save a hundredth of the whole network's time, which is guessed
// from its multiplications and Winograd's usual gain.
constexpr double kBytesWorthARun = 2e9;
constexpr double kUsualGain = 3;

// Rough cycles, with two multiply-adds in each.
constexpr double kPointCycles = 3;   // to read or write a vector
constexpr double kPassCycles = 1.5;  // to transform it along one axis
constexpr double kTileCycles = 150;
constexpr double kCacheBytesPerCycle = 48;
constexpr double kSharedCacheBytesPerCycle = 9;
constexpr double kMemoryBytesPerCycle = 4.5;

std::vector<simd::TileAxis> forms_of(const DenseShape::Axis& axis) {
  std::vector<simd::TileAxis> forms;
  if (axis.size <= simd::kMostPoints) forms.push_back({1, static_cast<int>(axis.size)});
  if (axis.stride > 2 || (axis.stride == 2 && axis.dilation > 1)) return forms;
  const auto phases = static_cast<int>(axis.stride);
  const int64_t taps = ceil_div(axis.size, axis.stride);
  if (taps == 3) forms.insert(forms.end(), {{2, 4, phases}, {4, 6, phases}});
  if (taps == 4) forms.push_back({3, 6, phases});
  return forms;
}

std::vector<int64_t> starts_of(const DenseShape::Axis& axis, int outputs) {
  std::vector<int64_t> starts;
  for (int64_t start = 0; start < axis.output; ++start) {
    if (start / axis.dilation % outputs == 0) starts.push_back(start);
  }
  return starts;
}

std::optional<WinogradPlan> estimated(const DenseShape& shape,
                                      const std::array<simd::TileAxis, 3>& axes,
                                      double network_multiplications) {
  const simd::Widths widths = simd::widths();
  WinogradPlan plan{.axes = axes};
  for (int i = 0; i < 3; ++i) plan.starts[i] = starts_of(shape.axes[i], axes[i].outputs);
  const auto points = static_cast<double>(plan.points());
  const auto channels = static_cast<double>(shape.channels * plan.phases());
  const auto input_vectors = static_cast<double>(int64_t{axes[0].phases} * axes[1].phases *
                                                 widths.vectors(shape.channels * axes[2].phases));
  const auto filter_vectors = static_cast<double>(widths.vectors(shape.filters));
  const double filters = filter_vectors * widths.lanes;
  const double weight_bytes = 4 * points * channels * filters;
  if (weight_bytes >
      std::max(kCachedWeightBytes, kBytesPerMultiplication * shape.multiplications()))
    return std::nullopt;

  plan.shares_blocks = weight_bytes > kCachedWeightBytes;
  plan.group_tiles = simd::group_tiles(
      static_cast<int>(ceil_div(widths.vectors(shape.filters),
                                ceil_div(widths.vectors(shape.filters), widths.panel_vectors))));
  // Weights that partly stay in the cache leave it some room. Larger ones pass by as seldom as can
  // be.
  const double own_bytes = weight_bytes < 2 * kCacheBytes
                               ? std::max(kCacheBytes - weight_bytes, kCacheBytes / 2)
                               : 1.2 * kCacheBytes;
  const double room = plan.shares_blocks ? std::min(kSharedBlockBytes / points, kSharedPointBytes) /
                                               (channels + filters)
                                         : own_bytes / points / std::max(channels, filters);
  const int64_t fitting = static_cast<int64_t>(room / 4) - (plan.group_tiles / 2);
  const int64_t most_tiles = round_up(plan.shares_blocks ? std::clamp<int64_t>(fitting, 42, 192)
                                                         : std::clamp<int64_t>(fitting, 12, 48),
                                      plan.group_tiles);
  const int64_t blocks = ceil_div(plan.item_tiles(), most_tiles);
  plan.block_tiles =
      std::min(round_up(ceil_div(plan.item_tiles(), blocks), plan.group_tiles), plan.item_tiles());

  const auto tiles = static_cast<double>(plan.item_tiles());
  const double products = static_cast<double>(round_up(plan.item_tiles(), 3)) * points *
                          (channels + 4) * filter_vectors / 2;
  const auto passes =
      std::ranges::count_if(axes, [](simd::TileAxis axis) { return axis.points > 1; });
  const double transforms =
      tiles *
      (kTileCycles + (points * (kPointCycles + (kPassCycles * static_cast<double>(passes))) *
                      (input_vectors + filter_vectors)));
  const double cached_rate =
      weight_bytes > kCacheBytes ? kSharedCacheBytesPerCycle : kCacheBytesPerCycle;
  const double streaming = static_cast<double>(blocks) * weight_bytes /
                           (plan.shares_blocks ? kMemoryBytesPerCycle : cached_rate);
  const double direct = static_cast<double>(shape.item_voxels() * shape.taps()) *
                        static_cast<double>(shape.channels + 1) * filter_vectors / 2;
  const double network = network_multiplications / (2 * widths.lanes * kUsualGain);
  const double memory = plan.shares_blocks ? network * weight_bytes / kBytesWorthARun : 0;
  // The weights are fetched during the products.
  const double both = std::max(products, streaming) + (std::min(products, streaming) / 3);
  plan.gain = direct / (both + transforms + memory);
  return plan;
}

}  // namespace

std::optional<WinogradPlan> plan_winograd(const DenseShape& shape, double network_multiplications) {
  std::optional<WinogradPlan> best;
  for (const simd::TileAxis& depth : forms_of(shape.axes[0])) {
    for (const simd::TileAxis& height : forms_of(shape.axes[1])) {
      for (const simd::TileAxis& width : forms_of(shape.axes[2])) {
        if (depth.outputs * height.outputs * width.outputs == 1) continue;
        std::optional<WinogradPlan> plan =
            estimated(shape, {depth, height, width}, network_multiplications);
        if (plan && (!best || plan->gain > best->gain)) best = std::move(plan);
      }
    }
  }
  return best;
}

}  // namespace cuboid::cpu
