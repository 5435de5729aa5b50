// A convolution as a matrix product whose rows are lists of pointers into the input.
#include <cstring>

#include "base/checked.hpp"
#include "cpu/dense/dense_kernel.hpp"
#include "cpu/kernels/map_program.hpp"
#include "cpu/parallel.hpp"
#include "cpu/simd/lookahead.hpp"
#include "cpu/weight_cache.hpp"

namespace cuboid::cpu {
namespace {

using simd::kTileRows;
using simd::Stretch;

constexpr int64_t kMostChunkRows = 16 * int64_t{kTileRows};
constexpr int64_t kMostTableBytes = 1 << 20;
// A block of a panel stays in the L1 cache while all the tiles of a chunk pass it.
constexpr int64_t kPanelBlockFloats = 4096;
constexpr int64_t kLeastBlockTerms = 128;
constexpr int64_t kMostStretchTerms = 512;
constexpr int64_t kCachedWeightBytes = 256 << 10;
// Fewer channels than this are too short a loop, so a stretch is then a whole row of taps.
constexpr int64_t kThinChannels = 32;

// The rows of a later chunk. Each tile fetches some as it multiplies.
class ComingRows {
 public:
  void add(const float* first, int64_t floats) {
    runs_[count_++] = {first, 4 * floats};
    bytes_ += 4 * floats;
  }
  bool is_empty() const { return count_ == 0; }
  void spread_over(int64_t terms) { step_bytes_ = ceil_div(bytes_, terms); }

  void hand_to(simd::TileProduct& product) {
    const bool has_more = next_ < count_;
    product.coming = has_more ? runs_[next_].next : nullptr;
    product.coming_step_bytes = has_more ? step_bytes_ : 0;
    if (!has_more) return;
    const int64_t taken = step_bytes_ * product.stretch_count * product.depth;
    runs_[next_] = {static_cast<const std::byte*>(product.coming) + taken, runs_[next_].bytes - taken};
    if (runs_[next_].bytes <= 0) ++next_;
  }

 private:
  std::array<simd::Lookahead, 3> runs_;
  int count_ = 0;
  int next_ = 0;
  int64_t bytes_ = 0;
  int64_t step_bytes_ = 0;
};

class BlockedKernel final : public DenseKernel {
 public:
  BlockedKernel(const Problem& problem, const DenseShape& shape)
      : DenseKernel(problem, shape),
        is_channels_first_(problem.neighbours != nullptr && problem.neighbours->is_channels_first),
 is_pointwise_(is_pointwise(problem.as<Conv>().window)) {
    const DenseShape::Axis& width = shape.axes[2];
    joined_taps_ = shape.channels < kThinChannels && width.dilation == 1 ? width.size : 1;
    depth_ = joined_taps_ * shape.channels;
    stretches_ = shape.taps() / joined_taps_;
    const int64_t block_terms = std::max(
        kPanelBlockFloats / (int64_t{panels_[0].vectors} * widths_.lanes), kLeastBlockTerms);
    block_stretches_ =
        ceil_div(stretches_, ceil_div(stretches_, std::max<int64_t>(block_terms / depth_, 1)));
    blocks_ = ceil_div(stretches_, block_stretches_);
    if (problem.neighbours != nullptr) prologue_ = problem.neighbours->prologue;
    plan_work();
    if (!epilogue_ && !statistics_ && splits_ == 1) take_any_epilogue(problem);
    zeros_.resize(depth_);
    const Tensor& weights = *problem.inputs[1].constant;
    packed_ = problem.weights->packed(
        weights, text("panels of {}", widths_.lanes), 4 * padded_filters() * terms(),
        [&](std::byte* target) { pack(weights.data<float>(), reinterpret_cast<float*>(target)); });
  }

  void run(const Arguments& arguments) override {
    clear_statistics(arguments);
    parallel_for(
        threads_, groups_ * parts_per_item_ * splits_, 1, [&](int64_t work, int64_t, int thread) {
          const int64_t part = work / splits_;
          const int64_t group = part / parts_per_item_;
          const int64_t chunks = ceil_div(group_rows_, chunk_rows_);
          const simd::Affine epilogue = epilogue_at(arguments, group);
          const int64_t split = work % splits_;
          const std::span panels(panels_.begin() + (std::ssize(panels_) * split / splits_),
                                 panels_.begin() + (std::ssize(panels_) * (split + 1) / splits_));
          for (int64_t chunk = chunks * (part % parts_per_item_) / parts_per_item_;
               chunk < chunks * ((part % parts_per_item_) + 1) / parts_per_item_; ++chunk) {
            simd::Finish job = finishing(arguments, epilogue, part);
            job.first_voxel = (group * group_rows_) + (chunk * chunk_rows_);
            job.rows = std::min(chunk_rows_, group_rows_ - (chunk * chunk_rows_));
            std::byte* scratch = arguments.scratch + scratch_offset_bytes_ + (thread * thread_bytes_);
            compute(input_of(arguments, job, scratch), panels, job, coming_rows(arguments, job), scratch);
            if (!any_epilogue_) continue;
            any_epilogue_->run(job.output, arguments.reads.subspan(2), job.output,
                               job.first_voxel * shape_.filters,
                               (job.first_voxel + job.rows) * shape_.filters);
          }
        });
    write_statistics(arguments);
  }

 private:
  int64_t terms() const { return stretches_ * depth_; }

  bool tiles_finish() const { return !statistics_ && shape_.filters >= widths_.lanes; }
  bool is_by_tile() const {
    return tiles_finish() && blocks_ == 1 && 4 * terms() * padded_filters() <= KNOB("BYTILE", 256) << 10;
  }

  // As the start of a whole input, of which only the chunk's rows may be there.
  const float* input_of(const Arguments& arguments, const simd::Finish& job, std::byte* scratch) const {
    if (!prologue_) return arguments.floats(0);
    float* input = reinterpret_cast<float*>(scratch + input_offset_bytes_) - (job.first_voxel * terms());
    prologue_->program.run(arguments.reads[prologue_->read], arguments.reads.subspan(prologue_->read + 1), input,
                           job.first_voxel * terms(), (job.first_voxel + job.rows) * terms());
    return input;
  }

  ComingRows coming_rows(const Arguments& arguments, const simd::Finish& job) const {
    ComingRows coming;
    if (splits_ > 1 || panels_[0].vectors == 1 || KNOB("NOROWS", 0)) return coming;
    const int64_t next = job.first_voxel + job.rows;
    if (is_pointwise_) {
      const float* input = arguments.floats(prologue_ ? prologue_->read : 0);
      coming.add(input + (next * terms()), job.rows * terms());
    }
    const int64_t floats = job.rows * shape_.filters;
    if (!is_channels_first_) coming.add(job.output + (next * shape_.filters), floats);
    if (const float* residual = job.epilogue->residual; residual != nullptr && residual != job.output)
      coming.add(residual + (next * shape_.filters), floats);
    const int64_t tiles = ceil_div(job.rows, kTileRows);
    coming.spread_over(std::max<int64_t>(tiles - weight_fetchers(tiles), 1) * std::ssize(panels_) * terms());
    return coming;
  }

  // The first so many tiles that pass a block of weights fetch the next block.
  int64_t weight_fetchers(int64_t tiles) const {
    const bool are_cached = 4 * terms() * padded_filters() <= 2 * kCachedWeightBytes;
    return are_cached ? 0 : std::min(tiles, ceil_div(4 * int64_t{panels_[0].vectors} * widths_.lanes, kCacheLineBytes));
  }

  // One that the tiles cannot apply, such as a GELU, follows each chunk while it is in the cache.
  void take_any_epilogue(const Problem& problem) {
    auto compiled =
        compile_map(problem.epilogue, problem.epilogue_inputs(), problem.outputs[0].extents);
    if (auto* program = std::get_if<MapProgram>(&compiled)) any_epilogue_ = std::move(*program);
    traits_.applies_epilogue = any_epilogue_.has_value();
  }

  // Weights beyond the L2 cache are fetched again for each chunk, which then fills half that cache.
  int64_t rows_per_pass() const {
    constexpr int64_t kCacheBytes = 1280 << 10;
    if (4 * terms() * padded_filters() <= kCacheBytes) return kMostChunkRows;
    return std::clamp(kCacheBytes / 2 / (4 * terms()), kMostChunkRows, 4 * kMostChunkRows);
  }

  void plan_work() {
    // A chunk may run on into the next item, unless something is kept apart for each.
    groups_ = statistics_ || is_channels_first_ || (epilogue_ && epilogue_->varies_by_item())
                  ? shape_.batch
                  : 1;
    group_rows_ = shape_.batch * shape_.item_voxels() / groups_;
    const int64_t tile_bytes =
        stretches_ * (int64_t{sizeof(Stretch)} + (joined_taps_ > 1 ? 4 * depth_ * kTileRows : 0));
    const int64_t most_rows =
        std::clamp<int64_t>(kMostTableBytes / tile_bytes * kTileRows, kTileRows, rows_per_pass());
    // A few rows more cost less than one more pass over the weights.
    const int64_t chunks = ceil_div(group_rows_, most_rows + (most_rows / 8));
    chunk_rows_ = round_up(ceil_div(group_rows_, chunks), kTileRows);
    if (groups_ == 1 && !statistics_) {
      parts_per_item_ = ceil_div(group_rows_, chunk_rows_);
    } else {
      plan_parts(ceil_div(group_rows_, chunk_rows_));
    }
    // With few chunks the threads share out the panels. The last two may overlap, so they stay
    // together.
    const int64_t wanted = shape_.multiplications() < 1e5 || is_channels_first_ || prologue_
                               ? 1
                               : ceil_div(8 * int64_t{threads_}, groups_ * parts_per_item_);
    splits_ = std::clamp<int64_t>(std::ssize(panels_) / 2, 1, wanted);

    const int64_t tiles = chunk_rows_ / kTileRows;
    sums_bytes_ =
        std::max(4 * chunk_rows_ * simd::kMostPanelFloats,
                 is_by_tile() ? std::ssize(panels_) * int64_t{sizeof(simd::PanelEpilogue)} : 0);
    table_bytes_ = tiles * stretches_ * int64_t{sizeof(Stretch)};
    counts_bytes_ = 8 * tiles * blocks_;
    stage_offset_bytes_ =
        round_up(sums_bytes_ + counts_bytes_ + (tiles * tile_bytes), kCacheLineBytes);
    const int64_t stage_bytes = is_channels_first_ ? 4 * chunk_rows_ * shape_.filters : 0;
    input_offset_bytes_ = stage_offset_bytes_ + round_up(stage_bytes, kCacheLineBytes);
    thread_bytes_ = input_offset_bytes_ + (prologue_ ? round_up(4 * chunk_rows_ * terms(), kCacheLineBytes) : 0);
    scratch_offset_bytes_ = reserve(thread_bytes_ * threads_);
  }

  void pack(const float* weights, float* target) const {
    parallel_for(threads_, std::ssize(panels_), 1, [&](int64_t index, int64_t, int) {
      const Panel& panel = panels_[index];
      const int64_t width = int64_t{panel.vectors} * widths_.lanes;
      std::array<int64_t, simd::kMostPanelFloats> filters = {};
      for (int64_t lane = 0; lane < width; ++lane) filters[lane] = filter_of(panel, lane);
      float* own = target + (panel.first_vector * widths_.lanes * terms());
      for (int64_t term = 0; term < terms(); ++term) {
        for (int64_t lane = 0; lane < width; ++lane)
          *own++ = filters[lane] < 0 ? 0 : weights[(filters[lane] * terms()) + term];
      }
    });
  }

  // Joined taps that cross the border are copied, with their zeros.
  const float* along_row(const float* row, int64_t x, int64_t tap, float*& spare) const {
    const DenseShape::Axis& width = shape_.axes[2];
    const int64_t first = (x * width.stride) + (tap * width.dilation) - width.pad;
    if (first >= 0 && first + joined_taps_ <= width.input) return row + (first * shape_.channels);
    const int64_t begin = std::max<int64_t>(first, 0);
    const int64_t end = std::min(first + joined_taps_, width.input);
    if (begin >= end) return zeros_.data();
    std::fill_n(spare, depth_, 0.0F);
    std::copy(row + (begin * shape_.channels), row + (end * shape_.channels),
              spare + ((begin - first) * shape_.channels));
    return std::exchange(spare, spare + depth_);
  }

  void point_at(const float* input, std::array<int64_t, 4> at, Stretch* stretch, int row,
                float*& spare) const {
    const auto& [depth, height, width] = shape_.axes;
    const int64_t per_row = width.size / joined_taps_;
    for (int64_t i = 0; i < depth.size; ++i) {
      const int64_t z = depth.source(at[1], i);
      for (int64_t j = 0; j < height.size; ++j) {
        const int64_t y = height.source(at[2], j);
        const float* line = z < 0 || y < 0
                                ? nullptr
                                : input + (((((at[0] * depth.input) + z) * height.input) + y) *
                                           width.input * shape_.channels);
        for (int64_t k = 0; k < per_row; ++k)
          (stretch++)->rows[row] =
              line == nullptr ? zeros_.data() : along_row(line, at[3], k, spare);
      }
    }
  }

  // Each block of a tile keeps only the stretches in which some row is not in a pad.
  void drop_empty(Stretch* table, int rows, int64_t* counts) const {
    for (int64_t block = 0; block < blocks_; ++block) {
      Stretch* kept = table + (block * block_stretches_);
      counts[block] = 0;
      for (int64_t i = block * block_stretches_;
           i < std::min((block + 1) * block_stretches_, stretches_); ++i) {
        table[i].first_term = i * depth_;
        if (std::all_of(table[i].rows, table[i].rows + rows,
                        [&](const float* row) { return row == zeros_.data(); }))
          continue;
        if (Stretch* place = kept + counts[block]++; place != table + i) *place = table[i];
      }
    }
  }

  // Whether a whole tile from here lies in one row, and none of its taps in that row's pads.
  bool is_even(int64_t x) const {
    const DenseShape::Axis& width = shape_.axes[2];
    return x + kTileRows <= width.output && width.source(x, 0) >= 0 &&
           width.source(x + kTileRows - 1, width.size - 1) >= 0;
  }

  void list_even(const float* input, std::array<int64_t, 4> at, Stretch* table,
                 int64_t* counts) const {
    const auto [depth, height, width] = shape_.axes;
    const int64_t channels = shape_.channels;
    const int64_t per_row = width.size / joined_taps_;
    const int64_t step = width.stride * channels;
    input += width.source(at[3], 0) * channels;
    std::fill_n(counts, blocks_, 0);
    int64_t term = 0;
    int64_t room = block_stretches_;
    for (int64_t i = 0; i < depth.size; ++i) {
      const int64_t z = depth.source(at[1], i);
      for (int64_t j = 0; j < height.size; ++j) {
        const int64_t y = height.source(at[2], j);
        const int64_t line = ((((at[0] * depth.input) + z) * height.input) + y) * width.input;
        for (int64_t k = 0; k < per_row; ++k, term += depth_) {
          if (z >= 0 && y >= 0) {
            Stretch& stretch = table[(*counts)++];
            const float* first = input + ((line + (k * width.dilation)) * channels);
#pragma GCC unroll 6
            for (int row = 0; row < kTileRows; ++row) stretch.rows[row] = first + (row * step);
            stretch.first_term = term;
          }
          if (--room > 0) continue;
          room = block_stretches_;
          table += room;
          ++counts;
        }
      }
    }
  }

  void list_stretches(const float* input, const simd::Finish& job, Stretch* table, int64_t* counts,
                      float* spare) const {
    std::array<int64_t, 4> at = {job.first_voxel};
    for (int axis = 3; axis > 0; --axis) {
      at[axis] = at[0] % shape_.axes[axis - 1].output;
      at[0] /= shape_.axes[axis - 1].output;
    }
    const auto advance = [&] {
      int axis = 3;
      while (++at[axis] == (axis > 0 ? shape_.axes[axis - 1].output : -1)) at[axis--] = 0;
    };
    for (int64_t first = 0; first < job.rows;
         first += kTileRows, table += stretches_, counts += blocks_) {
      const auto rows = static_cast<int>(std::min<int64_t>(kTileRows, job.rows - first));
      if (is_even(at[3])) {
        list_even(input, at, table, counts);
        at[3] += kTileRows - 1;
        advance();
        continue;
      }
      for (int row = 0; row < rows; ++row, advance()) point_at(input, at, table, row, spare);
      drop_empty(table, rows, counts);
    }
  }

  // A panel touches a short run of each voxel, which the processor does not foresee.
  void prefetch_results(const simd::Finish& job, const Panel& panel, int64_t first_row) const {
    const int64_t first = widths_.first_channel(panel.first_vector, shape_.filters);
    const int64_t end = std::min(first + (int64_t{panel.vectors} * widths_.lanes), shape_.filters);
    for (int64_t row = first_row; row < std::min(first_row + kTileRows, job.rows); ++row) {
      const int64_t voxel = (job.first_voxel + row) * shape_.filters;
      for (int64_t at = voxel + end - 1; at >= voxel + first; at -= kCacheLineBytes / 4) {
        __builtin_prefetch(job.output + at, 1);
        if (job.epilogue->residual != nullptr) __builtin_prefetch(job.epilogue->residual + at);
      }
    }
  }

  // Where all the weights stay in the cache, each voxel is written whole, and memory in order.
  void compute_by_tile(std::span<const Panel> panels, const simd::Finish& job, const Stretch* table,
                       const int64_t* counts, ComingRows& coming, simd::PanelEpilogue* epilogues) const {
    for (size_t i = 0; i < panels.size(); ++i) lay_out(*job.epilogue, job.output, panels[i], shape_.filters, epilogues[i]);
    for (int64_t row = 0; row < job.rows; row += kTileRows, table += stretches_, ++counts) {
      simd::TileProduct product{.stretches = table,
                                .stretch_count = *counts,
                                .depth = depth_,
                                .epilogue = epilogues,
                                .first_float = (job.first_voxel + row) * shape_.filters};
      for (const Panel& panel : panels) {
        if (coming.is_empty()) prefetch_results(job, panel, row + kTileRows);
        coming.hand_to(product);
        product.panel = packed_.floats() + (panel.first_vector * widths_.lanes * terms());
        tiles_[std::min<int64_t>(kTileRows, job.rows - row)][panel.vectors](product);
        ++product.epilogue;
      }
    }
  }

  void compute(const float* input, std::span<const Panel> panels, const simd::Finish& job,
 ComingRows coming, std::byte* scratch) const {
    auto* table = reinterpret_cast<Stretch*>(scratch + sums_bytes_);
    auto* counts = reinterpret_cast<int64_t*>(scratch + sums_bytes_ + table_bytes_);
    list_stretches(input, job, table, counts,
                   reinterpret_cast<float*>(scratch + sums_bytes_ + table_bytes_ + counts_bytes_));
    if (!is_channels_first_) return multiply(panels, job, table, counts, coming, scratch);
    simd::Finish staged = job;
    staged.first_voxel = 0;
    staged.output = reinterpret_cast<float*>(scratch + stage_offset_bytes_);
    multiply(panels, staged, table, counts, coming, scratch);
    const int64_t voxels = shape_.item_voxels();
    float* target = job.output + (job.first_voxel / voxels * voxels * shape_.filters) +
                    (job.first_voxel % voxels);
    for (int64_t filter = 0; filter < shape_.filters; ++filter, target += voxels) {
      for (int64_t row = 0; row < job.rows; ++row)
        target[row] = staged.output[(row * shape_.filters) + filter];
    }
  }

  void multiply(std::span<const Panel> panels, simd::Finish job, const Stretch* table,
                const int64_t* counts, ComingRows& coming, std::byte* scratch) const {
    auto* sums = reinterpret_cast<float*>(scratch);
    if (is_by_tile())
      return compute_by_tile(panels, job, table, counts, coming,
                             reinterpret_cast<simd::PanelEpilogue*>(scratch));
    const int64_t block_terms = block_stretches_ * depth_;
    const int64_t fetchers = weight_fetchers(ceil_div(job.rows, kTileRows));
    simd::PanelEpilogue epilogue;
    for (const Panel& panel : panels) {
      if (tiles_finish()) lay_out(*job.epilogue, job.output, panel, shape_.filters, epilogue);
      const int64_t width = int64_t{panel.vectors} * widths_.lanes;
      simd::TileProduct product{
          .depth = depth_,
          .panel = packed_.floats() + (panel.first_vector * widths_.lanes * terms()),
          .sums_stride = width};
      const int64_t step_bytes = ceil_div(4 * width, std::max<int64_t>(fetchers, 1));
      for (int64_t block = 0; block < blocks_; ++block) {
        const auto* next = reinterpret_cast<const std::byte*>(
            product.panel + (std::min((block + 1) * block_terms, terms()) * width));
        product.accumulates = block > 0;
        if (tiles_finish() && block + 1 == blocks_) product.epilogue = &epilogue;
        for (int64_t tile = 0; tile * kTileRows < job.rows; ++tile) {
          product.stretches = table + (tile * stretches_) + (block * block_stretches_);
          product.stretch_count = counts[(tile * blocks_) + block];
          if (tile < fetchers) {
            product.coming_step_bytes = step_bytes;
            product.coming = next + (tile * block_terms * step_bytes);
          } else {
            coming.hand_to(product);
          }
          product.sums = sums + (tile * kTileRows * width);
          product.first_float = (job.first_voxel + (tile * kTileRows)) * shape_.filters;
          if (block + 1 == blocks_ && coming.is_empty()) prefetch_results(job, panel, tile * kTileRows);
          tiles_[std::min<int64_t>(kTileRows, job.rows - (tile * kTileRows))][panel.vectors](
              product);
        }
      }
      if (tiles_finish()) continue;
      job.sums = sums;
      job.sums_stride = width;
      job.first_vector = panel.first_vector;
      job.vectors = panel.vectors;
      simd::finish(job);
    }
  }

  bool is_channels_first_;
  bool is_pointwise_;
  int64_t joined_taps_ = 1;
  int64_t depth_ = 0;  // of a stretch
  int64_t stretches_ = 0;
  int64_t block_stretches_ = 0;
  int64_t blocks_ = 0;
  int64_t groups_ = 1;  // of rows
  int64_t group_rows_ = 0;
  int64_t chunk_rows_ = 0;
  int64_t splits_ = 1;
  int64_t sums_bytes_ = 0;
  int64_t table_bytes_ = 0;
  int64_t counts_bytes_ = 0;
  int64_t stage_offset_bytes_ = 0;
  int64_t input_offset_bytes_ = 0;
  int64_t thread_bytes_ = 0;
  int64_t scratch_offset_bytes_ = 0;
  std::vector<float> zeros_;
  PackedWeights packed_;
  std::optional<Neighbours::Prologue> prologue_;
  std::optional<MapProgram> any_epilogue_;
};

}  // namespace

Offer make_blocked(const Problem& problem) {
  std::optional<DenseShape> shape = DenseShape::of(problem);
  if (!shape) return Declined{};
  if (is_pointwise(problem.as<Conv>().window)) {
    // One long row has fewer ends. Many channels count as taps, so that a block has only some.
    const int64_t taps =
        shape->channels % kLeastBlockTerms == 0 && shape->channels > kMostStretchTerms
            ? shape->channels / kLeastBlockTerms
            : 1;
    const int64_t voxels = shape->item_voxels();
    shape->channels /= taps;
    shape->axes = {
        {{}, {}, {.size = taps, .stride = taps, .input = voxels * taps, .output = voxels}}};
  }
  return std::make_unique<BlockedKernel>(problem, *shape);
}

}  // namespace cuboid::cpu
