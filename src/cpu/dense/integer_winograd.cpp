// A 3x3x3 convolution of 8-bit levels by Winograd's F(2,3) on each axis. Its 64 products stand for
// 216, and take 16 bits, at half the rate of 8. The sums are exactly those of a direct convolution.
#include "cpu/dense/integer_winograd.hpp"

#include "base/checked.hpp"
#include "cpu/dense/dense_kernel.hpp"
#include "cpu/dense/tile_steps.hpp"
#include "cpu/parallel.hpp"
#include "cpu/simd/integer_winograd.hpp"
#include "cpu/weight_cache.hpp"

namespace cuboid::cpu {
namespace {

using simd::kBlockTiles;
using simd::kTilePoints;

constexpr int64_t kTaps = 27;
// The transforms give 8 times each sum, which must fit 32 bits whatever the levels are.
constexpr int64_t kMostChannels = (int64_t{1} << 28) / (kTaps * 128 * 255);

int64_t tiles_along(const DenseShape& shape, int axis) {
  return ceil_div(shape.axes[axis].output, 2);
}

int64_t item_tiles(const DenseShape& shape) {
  return tiles_along(shape, 0) * tiles_along(shape, 1) * tiles_along(shape, 2);
}

// Twice the usual points on each axis, so that they are whole.
std::array<int16_t, kTilePoints> points_of(const float* taps, int64_t tap_stride) {
  std::array<int16_t, kTilePoints> points = {};
  for (int64_t tap = 0; tap < kTaps; ++tap)
    points[(tap / 9 * 16) + (tap / 3 % 3 * 4) + (tap % 3)] =
        static_cast<int16_t>(taps[tap * tap_stride]);
  for (const int step : {1, 4, 16}) {
    for (int line = 0; line < 16; ++line) {
      const int first = (line / step * 4 * step) + (line % step);
      const int a = points[first], b = points[first + step], c = points[first + (2 * step)];
      points[first] = static_cast<int16_t>(2 * a);
      points[first + step] = static_cast<int16_t>(a + b + c);
      points[first + (2 * step)] = static_cast<int16_t>(a - b + c);
      points[first + (3 * step)] = static_cast<int16_t>(2 * c);
    }
  }
  return points;
}

class IntegerWinogradKernel final : public DenseKernel {
 public:
  IntegerWinogradKernel(const Problem& problem, const DenseShape& shape, int64_t zero_point,
                        TileSteps steps)
      : DenseKernel(problem, shape),
        winograd_(*simd::integer_winograd()),
        integer_tiles_(*simd::integer_tiles()),
        are_signed_(is_signed_integer(problem.inputs[0].type)),
        zero_point_(zero_point),
        pad_(shape.channels, static_cast<uint8_t>(zero_point)),
        steps_(std::move(steps)) {
    traits_.applies_epilogue = true;
    traits_.overwritable.clear();
    traits_.detail = " Winograd";
    blocks_ = ceil_div(item_tiles(shape), kBlockTiles);
    if (shape.batch == 1 && !statistics_) blocks_ = round_up(blocks_, threads_);
    parts_per_item_ = blocks_;
    if (statistics_) plan_parts(blocks_);
    // A line more for each point, so that the 64 do not compete for the same cache sets.
    const int64_t width = int64_t{panels_[0].vectors} * widths_.lanes;
    points_stride_ = (round_up(shape.channels, chunk()) * kBlockTiles) + (kCacheLineBytes / 2);
    sums_stride_ = (width * kBlockTiles) + (kCacheLineBytes / 4);
    traits_.thread_bytes =
        (kTilePoints * ((2 * points_stride_) + (4 * sums_stride_))) + (width * kBlockTiles * 8 * 4);
    const Tensor& weights = *problem.inputs[1].constant;
    packed_ = problem.weights->packed(
        weights, text("pairs of {}", widths_.lanes),
        2 * padded_filters() * kTilePoints * shape.channels, [&](std::byte* target) {
          pack(weights.data<float>(), reinterpret_cast<int16_t*>(target));
        });
  }

  void run(const Arguments& arguments) override {
    steps_.bind(arguments.reads.subspan(2));
    clear_statistics(arguments);
    const int64_t tiles = item_tiles(shape_);
    parallel_for(
        threads_, shape_.batch * parts_per_item_, 1, [&](int64_t part, int64_t, int thread) {
          const int64_t place = part % parts_per_item_;
          for (int64_t block = blocks_ * place / parts_per_item_;
               block < blocks_ * (place + 1) / parts_per_item_; ++block) {
            const int64_t first = tiles * block / blocks_;
            compute(arguments,
                    {part, part / parts_per_item_, first, (tiles * (block + 1) / blocks_) - first},
                    arguments.thread_memory(thread));
          }
        });
    write_statistics(arguments);
  }

 private:
  struct Block {
    int64_t part;
    int64_t item;
    int64_t first_tile;
    int64_t tiles;
  };

  int64_t chunk() const { return int64_t{2} * widths_.lanes; }

  // [panels, points, channels / 2, lanes of the panel, 2]
  void pack(const float* weights, int16_t* target) const {
    const int64_t channels = shape_.channels;
    parallel_for(threads_, std::ssize(panels_), 1, [&](int64_t index, int64_t, int) {
      const Panel& panel = panels_[index];
      const int64_t width = int64_t{panel.vectors} * widths_.lanes;
      int16_t* own = target + (panel.first_vector * widths_.lanes * kTilePoints * channels);
      for (int64_t at = 0; at < channels * width; ++at) {
        const int64_t channel = (at / (2 * width) * 2) + (at % 2);
        const auto points = points_of(
            weights + (filter_of(panel, at / 2 % width) * kTaps * channels) + channel, channels);
        for (int64_t point = 0; point < kTilePoints; ++point)
          own[(point * channels * width) + at] = points[point];
      }
    });
  }

  // Of its first output.
  std::array<int64_t, 3> place_of(int64_t tile) const {
    const int64_t line = tile / tiles_along(shape_, 2);
    return {2 * (line / tiles_along(shape_, 1)), 2 * (line % tiles_along(shape_, 1)),
            2 * (tile % tiles_along(shape_, 2))};
  }

  void point_at(const uint8_t* input, int64_t item, const std::array<int64_t, 3>& place,
                simd::LevelTile& tile) const {
    const auto& [depth, height, width] = shape_.axes;
    for (int64_t line = 0; line < 16; ++line) {
      const int64_t z = depth.source(place[0], line / 4), y = height.source(place[1], line % 4);
      const int64_t first = ((((item * depth.input) + z) * height.input) + y) * width.input;
      for (int64_t tap = 0; tap < 4; ++tap) {
        const int64_t x = width.source(place[2], tap);
        tile.voxels[(4 * line) + tap] =
            z < 0 || y < 0 || x < 0 ? pad_.data() : input + ((first + x) * shape_.channels);
      }
    }
  }

  void transform_levels(const uint8_t* input, const Block& block, int16_t* points) const {
    simd::LevelTile tile{.channels = shape_.channels,
                         .are_signed = are_signed_,
                         .zero_point = zero_point_,
                         .point_stride = points_stride_};
    const int64_t step = 2 * shape_.channels;
    bool is_inside = false;  // along W; the next such tile's voxels are then a step further
    for (int64_t i = 0; i < block.tiles; ++i) {
      const std::array<int64_t, 3> place = place_of(block.first_tile + i);
      const bool was_inside = std::exchange(is_inside, true) && place[2] > 0;
      for (int64_t tap = 0; tap < 4; ++tap) is_inside &= shape_.axes[2].source(place[2], tap) >= 0;
      if (was_inside && is_inside) {
        for (const uint8_t*& voxel : tile.voxels) voxel += voxel == pad_.data() ? 0 : step;
      } else {
        point_at(input, block.item, place, tile);
      }
      constexpr int64_t kTilesAhead = 4;
      for (int64_t line = 0; line < 16; ++line) {
        for (int64_t at = 0; at < step; at += kCacheLineBytes)
          __builtin_prefetch(tile.voxels[(4 * line) + 2] + (kTilesAhead * step) + at, 0, 2);
      }
      tile.points = points + (i * chunk());
      winograd_.transform_levels(tile);
    }
  }

  // The results of tiles that follow each other along W are four runs of the output.
  void finish(const Arguments& arguments, const Block& block, const Panel& panel,
              const int32_t* results) const {
    const auto& [depth, height, width] = shape_.axes;
    const int64_t lanes = int64_t{panel.vectors} * widths_.lanes;
    simd::IntegerTile tile{
        .filters = shape_.filters, .steps = steps_.steps, .output = arguments.outputs[0]};
    for (int vector = 0; vector < panel.vectors; ++vector)
      tile.channels[vector] = widths_.first_channel(panel.first_vector + vector, shape_.filters);
    for (int64_t done = 0; done < block.tiles;) {
      const auto [d, h, w] = place_of(block.first_tile + done);
      const int64_t voxels = std::min(width.output - w, 2 * (block.tiles - done));
      for (int64_t line = 0; line < 4; ++line) {
        const int64_t z = d + (line / 2), y = h + (line % 2);
        if (z >= depth.output || y >= height.output) continue;
        const int64_t first =
            (((((block.item * depth.output) + z) * height.output) + y) * width.output) + w;
        tile.first_element = first * shape_.filters;
        tile.row_count = voxels;
        integer_tiles_.finishers[panel.vectors](
            tile, results + (((line * kBlockTiles) + done) * 2 * lanes));
        if (statistics_) measure(arguments, first, voxels, {&panel, 1}, block.part);
      }
      done += ceil_div(voxels, 2);
    }
  }

  void compute(const Arguments& arguments, const Block& block, std::byte* memory) const {
    auto* points = reinterpret_cast<int16_t*>(memory);
    auto* sums = reinterpret_cast<int32_t*>(points + (kTilePoints * points_stride_));
    int32_t* results = sums + (kTilePoints * sums_stride_);
    transform_levels(static_cast<const uint8_t*>(arguments.reads[0]), block, points);
    const auto* weights = reinterpret_cast<const int16_t*>(packed_.bytes.get());
    for (const Panel& panel : panels_) {
      const int64_t width = int64_t{panel.vectors} * widths_.lanes;
      for (int64_t point = 0; point < kTilePoints; ++point, weights += shape_.channels * width) {
        winograd_.multiply[panel.vectors]({points + (point * points_stride_), block.tiles,
                                           shape_.channels, weights,
                                           sums + (point * sums_stride_)});
      }
      for (int64_t tile = 0; tile < block.tiles; ++tile) {
        winograd_.transform_sums(
            {sums + (tile * width), sums_stride_, panel.vectors, results + (2 * tile * width)});
      }
      finish(arguments, block, panel, results);
    }
  }

  const simd::IntegerWinograd& winograd_;
  const simd::IntegerTiles& integer_tiles_;
  bool are_signed_;
  int64_t zero_point_;
  std::vector<uint8_t> pad_;  // a voxel of the zero point
  TileSteps steps_;
  int64_t blocks_ = 0;  // of an item
  int64_t points_stride_ = 0;
  int64_t sums_stride_ = 0;
  PackedWeights packed_;
};

bool gains(const DenseShape& shape, int threads) {
  // In cycles, fitted to timings with AVX-512.
  constexpr double kProductsPerCycle = 128, kPerChannel = 11, kPerFilter = 12, kSlack = 1.06;
  const int64_t tiles = item_tiles(shape);
  const auto channels = static_cast<double>(shape.channels);
  const auto filters = static_cast<double>(shape.filters);
  const double cycles =
      static_cast<double>(shape.batch * tiles) *
      ((kSlack * channels * filters) + (kPerChannel * channels) + (kPerFilter * filters));
  // The weights are five times as large, and are read once for each block.
  return tiles >= kBlockTiles && shape.batch * tiles >= int64_t{2} * kBlockTiles * threads &&
         cycles < shape.multiplications() / kProductsPerCycle;
}

}  // namespace

std::unique_ptr<Kernel> make_integer_winograd(const Problem& problem, const DenseShape& shape,
                                              int64_t zero_point) {
  const auto suits = [](const DenseShape::Axis& axis) {
    return axis.size == 3 && axis.stride == 1 && axis.dilation == 1;
  };
  const int64_t lanes = simd::widths().lanes;
  if (simd::integer_winograd() == nullptr || !std::ranges::all_of(shape.axes, suits) ||
      shape.channels < 2 * lanes || shape.channels > kMostChannels || shape.channels % 2 != 0 ||
      shape.filters < lanes || !gains(shape, problem.threads))
    return nullptr;
  std::vector<Operand> operands = problem.epilogue_inputs();
  operands[0].type = DType::kF32;
  std::optional<TileSteps> steps = match_tile_steps(problem.epilogue, operands);
  if (!steps) return nullptr;
  return std::make_unique<IntegerWinogradKernel>(problem, shape, zero_point, std::move(*steps));
}

}  // namespace cuboid::cpu
