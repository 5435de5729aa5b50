// Winograd's convolution: tiles of the input are transformed, each point of a tile is a matrix
// product over the channels, and the results are transformed back. That mixes all of a tile's
// inputs, so a tile in which one of them swamps the others is computed again, directly.
#include "base/checked.hpp"
#include "cpu/dense/dense_kernel.hpp"
#include "cpu/dense/winograd_plan.hpp"
#include "cpu/parallel.hpp"
#include "cpu/simd/point_products.hpp"
#include "cpu/weight_cache.hpp"

namespace cuboid::cpu {
namespace {

using simd::kMostPoints;
using simd::kTileRows;

constexpr double kLeastGain = 1.15;
constexpr double kBf16Gain = 1.8;  // of the blocked kernel
constexpr int kMostTileOutputs = 4 * 4 * 4;
constexpr int kMostTaps = 8 * 8 * 8;
constexpr int64_t kLeastWaveTiles = 2048;  // enough work for many threads
constexpr int64_t kMostWaves = 16;
constexpr int64_t kLeastLeadFloats = 64;
constexpr int64_t kLineFloats = kCacheLineBytes / 4;

using Matrix = std::array<std::array<float, kMostPoints>, kMostPoints>;

// From an axis's taps to its points.
Matrix weight_transform(simd::TileAxis axis) {
  if (axis.outputs == 2) return {{{1, 0, 0}, {0.5, 0.5, 0.5}, {0.5, -0.5, 0.5}, {0, 0, 1}}};
  Matrix matrix = {};
  if (axis.outputs == 1) {
    for (int i = 0; i < axis.points; ++i) matrix[i][i] = 1;
    return matrix;
  }
  constexpr std::array kPoints = {0.0, simd::kNearPoint, -simd::kNearPoint, simd::kFarPoint,
                                  -simd::kFarPoint};
  for (size_t i = 0; i < kPoints.size(); ++i) {
    double factor = 1;
    for (const double other : kPoints) factor /= other == kPoints[i] ? 1 : kPoints[i] - other;
    for (int tap = 0; tap < axis.taps(); ++tap, factor *= kPoints[i])
      matrix[i][tap] = static_cast<float>(factor);
  }
  matrix[5][axis.taps() - 1] = 1;
  return matrix;
}

// An odd number of cache lines, so that the points of a tile fall in different sets.
int64_t odd_lines(int64_t floats) { return (ceil_div(floats, kLineFloats) | 1) * kLineFloats; }

class WinogradKernel final : public DenseKernel {
 public:
  WinogradKernel(const Problem& problem, const DenseShape& shape, WinogradPlan plan)
      : DenseKernel(problem, shape),
        plan_(std::move(plan)),
        depth_(shape.channels * plan_.phases()),
        sources_({{shape.channels}}) {
    if (problem.neighbours != nullptr && !problem.neighbours->sources.empty())
      sources_ = problem.neighbours->sources;
    const auto& [depth, height, width] = plan_.axes;
    traits_.detail = text("{}x{}x{}", depth.outputs, height.outputs, width.outputs);
    plan_terms();
    row_floats_ = depth_ + widths_.lanes;  // the last source writes a whole vector
    vector_stride_ = int64_t{plan_.group_tiles} * widths_.lanes;
    const int64_t groups = ceil_div(plan_.block_tiles, plan_.group_tiles);
    input_stride_ = odd_lines(groups * std::ssize(terms_) * vector_stride_);
    output_stride_ = odd_lines(groups * vectors_ * vector_stride_);
    if (plan_.shares_blocks) {
      plan_parts(plan_.block_tiles);
      work_offset_bytes_ = reserve(4 * plan_.points() * (input_stride_ + output_stride_));
    } else {
      // A point's products take the place of the point before it, which is still in the cache.
      input_stride_ = output_stride_ = std::max(input_stride_, output_stride_);
      plan_parts(ceil_div(plan_.item_tiles(), plan_.block_tiles));
      traits_.thread_bytes = 4 * (plan_.points() + 1) * input_stride_;
      plan_waves();
    }
    std::ranges::stable_partition(order_, [&](int axis) { return plan_.axes[axis].points == 1; });
    for (int i = 0; i < 3; ++i) {
      tile_axes_[i] = plan_.axes[order_[i]];
      plain_axes_[i] = {1, tile_axes_[i].points, tile_axes_[i].phases};
    }
    list_tap_offsets();
    plain_offset_bytes_ = reserve(4 * plan_.points() * row_floats_ * threads_);
    const Tensor& weights = *problem.inputs[1].constant;
    packed_ = problem.weights->packed(
        weights, text("Winograd {} in {} {}", traits_.detail, widths_.lanes, takes_pairs_),
        4 * ((plan_.points() * point_weights()) + (filter_terms() * padded_filters())),
        [&](std::byte* target) { pack(weights.data<float>(), reinterpret_cast<float*>(target)); });
  }

  void run(const Arguments& arguments) override {
    clear_statistics(arguments);
    if (plan_.shares_blocks) {
      for (int64_t item = 0; item < shape_.batch; ++item) {
        for (int64_t first = 0; first < plan_.item_tiles(); first += plan_.block_tiles)
          run_shared_block(arguments, item, first);
      }
    } else {
      for (int64_t wave = 0; wave < waves_; ++wave) {
        parallel_for(threads_, shape_.batch * parts_per_item_, 1,
                     [&](int64_t part, int64_t, int thread) {
                       run_own_blocks(arguments, wave, part, thread);
                     });
      }
    }
    write_statistics(arguments);
  }

 private:
  int64_t point_weights() const { return depth_ * padded_filters(); }
  int64_t filter_terms() const { return shape_.taps() * shape_.channels; }
  int64_t tiles_from(int64_t first) const {
    return std::min(plan_.block_tiles, plan_.item_tiles() - first);
  }

  // Of a block's tile, among the floats of a point.
  int64_t place_of(int64_t tile, int64_t vectors) const {
    return (tile / plan_.group_tiles * vectors * vector_stride_) +
           (tile % plan_.group_tiles * widths_.lanes);
  }

  int64_t first_block(int64_t wave) const {
    return ceil_div(plan_.item_tiles(), plan_.block_tiles) * wave / waves_;
  }

  // The two phases of a thin, plain input lie side by side in memory, and share a vector.
  void plan_terms() {
    joins_phases_ = plan_.axes[2].phases == 2 && sources_.size() == 1 && !sources_[0].prologue &&
                    2 * shape_.channels <= widths_.lanes;
    const int64_t joined = joins_phases_ ? 2 : 1;
    for (int64_t phase = 0; phase < plan_.phases(); phase += joined) {
      for (const Neighbours::Source& source : sources_) {
        for (int64_t left = joined * source.channels; left > 0; left -= widths_.lanes)
          terms_.push_back(static_cast<uint8_t>(std::min<int64_t>(left, widths_.lanes)));
      }
    }
    takes_pairs_ =
        vectors_ == 1 && std::ranges::all_of(terms_, [](int count) { return count % 2 == 0; });
  }

  // The threads pass through a large volume together, so its result can take the place of the
  // slices that they have left behind.
  void plan_waves() {
    const auto& [depth, height, width] = shape_.axes;
    if (shape_.batch > 1 || depth.dilation > 1) return;
    waves_ = std::clamp<int64_t>(plan_.item_tiles() / kLeastWaveTiles, 1, kMostWaves);
    if (waves_ == 1) return;
    const int64_t output_slice_bytes = 4 * height.output * width.output * shape_.filters;
    for (const Neighbours::Source& source : sources_) {
      const int64_t input_slice_bytes = 4 * height.input * width.input * source.channels;
      int64_t lead = 0;
      for (int64_t wave = 0; wave < waves_; ++wave) {
        const int64_t first = start_of(first_block(wave) * plan_.block_tiles)[0];
        const int64_t end = std::min(first_block(wave + 1) * plan_.block_tiles, plan_.item_tiles());
        const int64_t written =
            std::min(start_of(end - 1)[0] + plan_.axes[0].outputs, depth.output);
        const int64_t left = std::max<int64_t>((first * depth.stride) - depth.pad, 0);
        lead = std::max(lead, (written * output_slice_bytes) - (left * input_slice_bytes));
      }
      traits_.leads.push_back({source.read, round_up(lead, kCacheLineBytes)});
    }
  }

  // Where in a filter each tap of one term of the depth lies; -1 where its phase has fewer taps.
  std::vector<int64_t> weight_offsets(int64_t term) const {
    std::vector<int64_t> offsets = {0};
    int64_t later_phases = plan_.phases();
    for (int axis = 0; axis < 3; ++axis) {
      const simd::TileAxis form = plan_.axes[axis];
      const int64_t size = shape_.axes[axis].size;
      later_phases /= form.phases;
      const int64_t phase = term / shape_.channels / later_phases % form.phases;
      for (const int64_t outer : std::exchange(offsets, {})) {
        for (int64_t i = 0, tap = phase; i < form.taps(); ++i, tap += form.phases)
          offsets.push_back(outer < 0 || tap >= size ? -1 : (outer * size) + tap);
      }
    }
    for (int64_t& offset : offsets) {
      if (offset >= 0) offset = (offset * shape_.channels) + (term % shape_.channels);
    }
    return offsets;
  }

  // Where each tap of the first output lies among a tile's plain inputs.
  void list_tap_offsets() {
    for (int64_t tap = 0; tap < shape_.taps(); ++tap) {
      int64_t point = 0;
      int64_t phase = 0;
      for (int64_t axis = 0, later_taps = shape_.taps(); axis < 3; ++axis) {
        const simd::TileAxis form = plan_.axes[axis];
        later_taps /= shape_.axes[axis].size;
        const int64_t own = tap / later_taps % shape_.axes[axis].size;
        point = (point * form.points) + (own / form.phases);
        phase = (phase * form.phases) + (own % form.phases);
      }
      tap_offsets_.push_back((point * row_floats_) + (phase * shape_.channels));
    }
  }

  // [vectors, taps, channels, lanes]
  void pack_plain(const float* weights, float* target) const {
    parallel_for(threads_, vectors_, 1, [&](int64_t vector, int64_t, int) {
      std::array<int64_t, simd::kMostLanes> filters = {};
      for (int lane = 0; lane < widths_.lanes; ++lane) filters[lane] = filter_of({vector, 1}, lane);
      const int64_t terms = filter_terms();
      float* own = target + (vector * terms * widths_.lanes);
      for (int64_t term = 0; term < terms; ++term) {
        for (const int64_t filter : std::span(filters).first(widths_.lanes))
          *own++ = filter < 0 ? 0 : weights[(filter * terms) + term];
      }
    });
  }

  // [points, panels, depth, a panel's filters], and then the plain weights.
  void pack(const float* weights, float* target) const {
    pack_plain(weights, target + (plan_.points() * point_weights()));
    const std::array<Matrix, 3> transforms = {weight_transform(plan_.axes[0]),
                                              weight_transform(plan_.axes[1]),
                                              weight_transform(plan_.axes[2])};
    std::vector<std::vector<int64_t>> offsets(depth_);
    for (int64_t term = 0; term < depth_; ++term) offsets[term] = weight_offsets(term);
    const int64_t taps = std::ssize(offsets[0]);
    parallel_for(threads_, vectors_ * depth_, 64, [&](int64_t unit, int64_t end, int) {
      using Lanes = std::array<float, simd::kMostLanes>;
      std::array<std::array<Lanes, size_t{kMostPoints} * kMostPoints * kMostPoints>, 2> stages;
      for (; unit < end; ++unit) {
        const int64_t vector = unit / depth_;
        const int64_t term = unit % depth_;
        for (int lane = 0; lane < simd::kMostLanes; ++lane) {
          const int64_t filter = lane < widths_.lanes ? filter_of({vector, 1}, lane) : -1;
          for (int64_t tap = 0; tap < taps; ++tap) {
            const int64_t offset = offsets[term][tap];
            stages[0][tap][lane] =
                filter < 0 || offset < 0
                    ? 0
                    : weights[(filter * shape_.taps() * shape_.channels) + offset];
          }
        }
        // Each pass transforms the first axis and makes it the last.
        for (int64_t axis = 0, count = taps; axis < 3; count *= plan_.axes[axis++].points) {
          count /= plan_.axes[axis].taps();
          for (int64_t i = 0; i < count; ++i) {
            for (int point = 0; point < plan_.axes[axis].points; ++point) {
              Lanes sum = {};
              for (int64_t tap = 0; tap < plan_.axes[axis].taps(); ++tap) {
                const Lanes& from = stages[axis % 2][(tap * count) + i];
                for (int lane = 0; lane < simd::kMostLanes; ++lane)
                  sum[lane] += transforms[axis][point][tap] * from[lane];
              }
              stages[(axis + 1) % 2][(i * plan_.axes[axis].points) + point] = sum;
            }
          }
        }
        const Panel& panel =
            *(std::ranges::upper_bound(panels_, vector, {}, &Panel::first_vector) - 1);
        float* own = target + (((panel.first_vector * depth_) + (term * panel.vectors) + vector -
                                panel.first_vector) *
                               widths_.lanes);
        const int64_t step = takes_pairs_ ? 2 : 1;
        if (takes_pairs_) own -= term % 2 * (widths_.lanes - 1);
        for (int64_t point = 0; point < plan_.points(); ++point, own += point_weights()) {
          for (int lane = 0; lane < widths_.lanes; ++lane)
            own[lane * step] = stages[1][point][lane];
        }
      }
    });
  }

  std::array<int64_t, 3> start_of(int64_t tile) const {
    const auto& [depths, heights, widths] = plan_.starts;
    const int64_t row = tile / std::ssize(widths);
    return {depths[row / std::ssize(heights)], heights[row % std::ssize(heights)],
            widths[tile % std::ssize(widths)]};
  }

  // Of a tile's points on one axis, in voxels.
  std::array<int64_t, kMostPoints> places_of(int axis, int64_t start, int phase) const {
    int64_t stride = 1;
    for (int later = axis + 1; later < 3; ++later) stride *= shape_.axes[later].input;
    std::array<int64_t, kMostPoints> places = {};
    for (int point = 0; point < plan_.axes[axis].points; ++point) {
      const int64_t at = shape_.axes[axis].source(start, (point * plan_.axes[axis].phases) + phase);
      places[point] = at < 0 ? simd::kInPad : at * stride;
    }
    return places;
  }

  // The floats from a tile to the one whose memory is fetched meanwhile.
  int64_t lead_floats(int64_t stride, int64_t channels) const {
    const int64_t step = plan_.axes[2].outputs * stride * channels;
    return std::max(step, kLeastLeadFloats);
  }

  // Plain inputs are not transformed, and their terms have no gaps.
  void transform_input(const Arguments& arguments, int64_t item, int64_t tile, bool stays_plain,
                       float* target) const {
    const auto& [depth, height, width] = shape_.axes;
    const std::array<int64_t, 3> start = start_of(tile);
    const int64_t item_voxels = depth.input * height.input * width.input;
    simd::InputTile job{.axes = stays_plain ? plain_axes_.data() : tile_axes_.data(),
                        .source_voxels = item_voxels,
                        .target = target,
                        .point_stride = stays_plain ? row_floats_ : input_stride_,
                        .vector_stride = stays_plain ? widths_.lanes : vector_stride_,
                        .is_cached = !plan_.shares_blocks};
    std::array<int64_t, kMostPoints> neighbours;
    if (joins_phases_) {
      neighbours = places_of(2, start[2], 1);
      job.neighbours = neighbours.data();
    }
    const int joined = joins_phases_ ? 2 : 1;
    std::array<int, 3> phase = {};
    while (phase[0] < plan_.axes[0].phases) {
      for (int i = 0; i < 3; ++i)
        job.places[i] = places_of(order_[i], start[order_[i]], phase[order_[i]]);
      for (const Neighbours::Source& source : sources_) {
        simd::Affine prologue;
        if (source.prologue)
          prologue = source.prologue->at_item(arguments.reads.subspan(source.read + 1), item);
        job.prologue = source.prologue ? &prologue : nullptr;
        job.source = arguments.floats(source.read) + (item * item_voxels * source.channels);
        job.channels = source.channels;
        job.ahead = lead_floats(width.stride, source.channels);
        simd::transform_input(job);
        job.target += stays_plain ? joined * source.channels
                                  : widths_.vectors(source.channels) * vector_stride_;
      }
      phase[2] += joined;
      for (int axis = 2; axis > 0 && phase[axis] == plan_.axes[axis].phases; ++phase[--axis])
        phase[axis] = 0;
    }
  }

  void multiply(int64_t point, int64_t tiles, const float* inputs, float* outputs) const {
    inputs += point * input_stride_;
    outputs += point * output_stride_;
    simd::PointProduct job{.inputs = inputs,
                           .terms = terms_,
                           .depth = depth_,
                           .tiles = tiles,
                           .group_tiles = plan_.group_tiles,
                           .output_group_floats = vectors_ * vector_stride_,
                           .takes_pairs = takes_pairs_};
    // A shared block has left the cache, so each panel fetches a part of the next point.
    for (const Panel& panel : panels_) {
      job.panel = packed_.floats() + (point * point_weights()) +
                  (panel.first_vector * widths_.lanes * depth_);
      job.vectors = panel.vectors;
      job.outputs = outputs + (panel.first_vector * vector_stride_);
      if (plan_.shares_blocks) {
        const auto part_of = [&](const float* point, int64_t stride) {
          const int64_t share = ceil_div(stride, vectors_);
          return simd::Lookahead{point + stride + (panel.first_vector * share),
                                 4 * share * panel.vectors};
        };
        job.lookaheads = {part_of(inputs, input_stride_), part_of(outputs, output_stride_)};
      }
      simd::multiply_point(job);
    }
  }

  void transform_output(const Arguments& arguments, int64_t part, int64_t tile, const float* source,
                        int thread) const {
    const auto& [depth, height, width] = shape_.axes;
    const int64_t item = part / parts_per_item_;
    const std::array<int64_t, 3> start = start_of(tile);
    std::array<int64_t, kMostTileOutputs> voxels;
    int64_t* voxel = voxels.data();
    for (int64_t i = 0, z = start[0]; i < plan_.axes[0].outputs; ++i, z += depth.dilation) {
      for (int64_t j = 0, y = start[1]; j < plan_.axes[1].outputs; ++j, y += height.dilation) {
        const int64_t row = ((((item * depth.output) + z) * height.output) + y) * width.output;
        const int64_t end = z < depth.output && y < height.output ? width.output : 0;
        for (int64_t k = 0, x = start[2]; k < plan_.axes[2].outputs; ++k, x += width.dilation)
          *voxel++ = x < end ? row + x : -1;
      }
    }
    const simd::Affine epilogue = epilogue_at(arguments, item);
    simd::Finish job = finishing(arguments, epilogue, part);
    job.voxels = voxels.data();
    job.rows = voxel - voxels.data();
    job.ahead = lead_floats(1, shape_.filters);
    float* plain = nullptr;
    for (; job.first_vector < vectors_; ++job.first_vector) {
      job.first_vector = simd::transform_output(
          {tile_axes_.data(), source, output_stride_, vector_stride_, !plan_.shares_blocks}, job);
      if (job.first_vector == vectors_) break;
      if (plain == nullptr) {
        plain = reinterpret_cast<float*>(arguments.scratch + plain_offset_bytes_) +
                (thread * plan_.points() * row_floats_);
        transform_input(arguments, item, tile, true, plain);
      }
      compute_directly(plain, job);
    }
  }

  // One vector of filters of a tile, in which each output reads only its own window.
  void compute_directly(const float* plain, simd::Finish job) const {
    const auto& [depth, height, width] = plan_.axes;
    std::array<float, size_t{kMostTileOutputs} * simd::kMostLanes> sums;
    std::array<simd::Stretch, kMostTaps> stretches;
    for (int64_t first = 0; first < job.rows; first += kTileRows) {
      const int64_t rows = std::min<int64_t>(kTileRows, job.rows - first);
      for (int64_t output = first; output < first + rows; ++output) {
        const int64_t line = output / width.outputs;
        const int64_t point =
            (((line / height.outputs * height.points) + (line % height.outputs)) * width.points) +
            (output % width.outputs);
        for (int64_t tap = 0; tap < std::ssize(tap_offsets_); ++tap) {
          stretches[tap].rows[output - first] = plain + (point * row_floats_) + tap_offsets_[tap];
          stretches[tap].first_term = tap * shape_.channels;
        }
      }
      tiles_[rows][1]({.stretches = stretches.data(),
                       .stretch_count = shape_.taps(),
                       .depth = shape_.channels,
                       .panel = packed_.floats() + (plan_.points() * point_weights()) +
                                (job.first_vector * filter_terms() * widths_.lanes),
                       .sums = sums.data() + (first * widths_.lanes),
                       .sums_stride = widths_.lanes});
    }
    job.sums = sums.data();
    job.sums_stride = widths_.lanes;
    job.vectors = 1;
    simd::finish(job);
  }

  void run_own_blocks(const Arguments& arguments, int64_t wave, int64_t part, int thread) const {
    auto* outputs = reinterpret_cast<float*>(arguments.thread_memory(thread));
    float* inputs = outputs + output_stride_;
    const int64_t blocks = first_block(wave + 1) - first_block(wave);
    const int64_t own = part % parts_per_item_;
    for (int64_t block = blocks * own / parts_per_item_;
         block < blocks * (own + 1) / parts_per_item_; ++block) {
      const int64_t first = (first_block(wave) + block) * plan_.block_tiles;
      const int64_t tiles = tiles_from(first);
      for (int64_t i = 0; i < tiles; ++i)
        transform_input(arguments, part / parts_per_item_, first + i, false,
                        inputs + place_of(i, std::ssize(terms_)));
      for (int64_t point = 0; point < plan_.points(); ++point)
        multiply(point, tiles, inputs, outputs);
      for (int64_t i = 0; i < tiles; ++i)
        transform_output(arguments, part, first + i, outputs + place_of(i, vectors_), thread);
    }
  }

  void run_shared_block(const Arguments& arguments, int64_t item, int64_t first) const {
    auto* inputs = reinterpret_cast<float*>(arguments.scratch + work_offset_bytes_);
    float* outputs = inputs + (plan_.points() * input_stride_);
    const int64_t tiles = tiles_from(first);
    parallel_for(threads_, tiles, 1, [&](int64_t i, int64_t, int) {
      transform_input(arguments, item, first + i, false, inputs + place_of(i, std::ssize(terms_)));
    });
    parallel_for(threads_, plan_.points(), 1,
                 [&](int64_t point, int64_t, int) { multiply(point, tiles, inputs, outputs); });
    parallel_for(threads_, parts_per_item_, 1, [&](int64_t own, int64_t, int thread) {
      for (int64_t i = own; i < tiles; i += parts_per_item_) {
        transform_output(arguments, (item * parts_per_item_) + own, first + i,
                         outputs + place_of(i, vectors_), thread);
      }
    });
  }

  WinogradPlan plan_;
  int64_t depth_;  // of a product: the channels of each phase in turn
  std::vector<Neighbours::Source> sources_;
  bool joins_phases_ = false;
  bool takes_pairs_ = false;
  std::vector<uint8_t> terms_;               // in each vector of a point
  std::array<int, 3> order_ = {0, 1, 2};     // of the axes in a transform
  std::array<simd::TileAxis, 3> tile_axes_;  // in that order
  int64_t row_floats_ = 0;                   // of a point of plain inputs
  int64_t vector_stride_ = 0;  // from one vector of a point to the next, past a group's tiles
  int64_t input_stride_ = 0;   // from one point to the next
  int64_t output_stride_ = 0;
  int64_t waves_ = 1;
  int64_t work_offset_bytes_ = 0;
  std::array<simd::TileAxis, 3> plain_axes_;  // which leave the inputs as they are
  std::vector<int64_t> tap_offsets_;
  int64_t plain_offset_bytes_ = 0;
  PackedWeights packed_;
};

std::optional<WinogradPlan> plan_for(const Problem& problem) {
  const std::optional<DenseShape> shape = DenseShape::of(problem);
  return shape ? plan_winograd(*shape, problem.network_multiplications) : std::nullopt;
}

}  // namespace

bool suits_winograd(const Problem& problem) {
  const std::optional<WinogradPlan> plan = plan_for(problem);
  return plan && plan->gain >= kLeastGain * (suits_bf16(problem) ? kBf16Gain : 1);
}

Offer make_winograd(const Problem& problem) {
  std::optional<WinogradPlan> plan = plan_for(problem);
  if (!plan) return Declined{};
  return std::make_unique<WinogradKernel>(problem, *DenseShape::of(problem), std::move(*plan));
}

}  // namespace cuboid::cpu
