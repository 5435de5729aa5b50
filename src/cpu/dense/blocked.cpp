// A convolution as a matrix product whose rows are lists of pointers into the input.
#include <cstring>

#include "base/checked.hpp"
#include "cpu/dense/dense_kernel.hpp"
#include "cpu/dense/stretch_plan.hpp"
#include "cpu/kernels/map_program.hpp"
#include "cpu/parallel.hpp"
#include "cpu/simd/lookahead.hpp"
#include "cpu/weight_cache.hpp"

namespace cuboid::cpu {
namespace {

using simd::kTileRows;

constexpr int64_t kMostChunkRows = 16 * int64_t{kTileRows};
constexpr int64_t kMostTableBytes = 1 << 20;
// A block of a panel stays in the L1 cache while all the tiles of a chunk pass it.
constexpr int64_t kPanelBlockFloats = 4096;
constexpr int64_t kLeastBlockTerms = 128;
constexpr int64_t kMostStretchTerms = 512;
// Short sums may make positions or indices, and would gain nothing by BF16.
constexpr int64_t kMostExactTerms = 32;
constexpr int64_t kCachedWeightBytes = 256 << 10;

// The rows of a later chunk. Each tile fetches some as it multiplies.
class ComingRows {
 public:
  static constexpr int kMostPlanes = 7;  // of inputs, beside the output and a residual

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
    runs_[next_] = {static_cast<const std::byte*>(product.coming) + taken,
                    runs_[next_].bytes - taken};
    if (runs_[next_].bytes <= 0) ++next_;
  }

 private:
  std::array<simd::Lookahead, kMostPlanes + 2> runs_;
  int count_ = 0;
  int next_ = 0;
  int64_t bytes_ = 0;
  int64_t step_bytes_ = 0;
};

// In BF16 a pair of channels takes the place of one float, and the shape counts pairs.
class BlockedKernel final : public DenseKernel {
 public:
  BlockedKernel(const Problem& problem, const DenseShape& shape, bool is_bf16)
      : DenseKernel(problem, shape, is_bf16),
        is_bf16_(is_bf16),
        is_channels_first_(problem.neighbours != nullptr && problem.neighbours->is_channels_first),
        is_pointwise_(is_pointwise(problem.as<Conv>().window)),
        plan_(shape, std::max(kPanelBlockFloats / (int64_t{panels_[0].vectors} * widths_.lanes),
                              kLeastBlockTerms)) {
    if (problem.neighbours != nullptr) prologue_ = problem.neighbours->prologue;
    if (is_bf16) traits_.detail = "BF16";
    plan_work();
    plan_memory(problem.inputs[0].count());
    if (!epilogue_ && !statistics_ && splits_ == 1) take_any_epilogue(problem);
    const Tensor& weights = *problem.inputs[1].constant;
    packed_ = problem.weights->packed(
        weights, text("panels of {} {}", widths_.lanes, traits_.detail),
        4 * padded_filters() * terms(),
        [&](std::byte* target) { pack(weights.data<float>(), reinterpret_cast<float*>(target)); });
  }

  void run(const Arguments& arguments) override {
    clear_statistics(arguments);
    parallel_for(threads_, copied_pairs_, kChunkElements, [&](int64_t begin, int64_t end, int) {
      simd::round_to_bf16(arguments.floats(0) + (2 * begin), copy_of(arguments) + begin,
                          end - begin);
    });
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
            std::byte* scratch = arguments.thread_memory(thread);
            compute(input_of(arguments, job, scratch), panels, job, coming_rows(arguments, job),
                    scratch);
            if (!any_epilogue_) continue;
            any_epilogue_->run(job.output, arguments.reads.subspan(2), job.output,
                               job.first_voxel * shape_.filters,
                               (job.first_voxel + job.rows) * shape_.filters);
          }
        });
    write_statistics(arguments);
  }

 private:
  int64_t terms() const { return plan_.stretches() * plan_.depth(); }
  int64_t float_terms() const { return terms() * (is_bf16_ ? 2 : 1); }
  int64_t weight_bytes() const { return 4 * terms() * padded_filters(); }

  bool tiles_finish() const { return !statistics_ && shape_.filters >= widths_.lanes; }
  bool is_by_tile() const {
    return tiles_finish() && plan_.blocks() == 1 && weight_bytes() <= kCachedWeightBytes;
  }

  float* copy_of(const Arguments& arguments) const {
    return reinterpret_cast<float*>(arguments.scratch + copy_offset_bytes_);
  }

  // As the start of a whole input, of which only the chunk's rows may be there.
  const float* input_of(const Arguments& arguments, const simd::Finish& job,
                        std::byte* scratch) const {
    if (copied_pairs_ > 0) return copy_of(arguments);
    if (!prologue_ && !is_bf16_) return arguments.floats(0);
    auto* rows = reinterpret_cast<float*>(scratch + input_offset_bytes_);
    const int64_t first = job.first_voxel * float_terms();
    if (prologue_) {
      prologue_->program.run(arguments.reads[prologue_->read],
                             arguments.reads.subspan(prologue_->read + 1), rows - first, first,
                             first + (job.rows * float_terms()));
    }
    if (is_bf16_)
      simd::round_to_bf16(prologue_ ? rows : arguments.floats(0) + first, rows, job.rows * terms());
    return rows - (job.first_voxel * terms());
  }

  // In each plane of taps, about the rows that these outputs are the first to read.
  void add_coming_inputs(const float* input, int64_t voxel, int64_t voxels,
                         ComingRows& coming) const {
    const auto& [depth, height, width] = shape_.axes;
    if (height.size < height.stride || depth.size > ComingRows::kMostPlanes) return;
    const int64_t line = voxel / width.output;
    const int64_t plane = line / height.output;
    const int64_t y =
        ((line % height.output) * height.stride) + height.size - height.stride - height.pad;
    const int64_t step = height.stride * width.stride;
    for (int64_t tap = 0; tap < depth.size; ++tap) {
      const int64_t z = depth.source(plane % depth.output, tap);
      const int64_t row = (((plane / depth.output * depth.input) + z) * height.input) + y;
      const int64_t first = (row * width.input) + (voxel % width.output * step);
      if (z >= 0) coming.add(input + (first * shape_.channels), voxels * step * shape_.channels);
    }
  }

  ComingRows coming_rows(const Arguments& arguments, const simd::Finish& job) const {
    ComingRows coming;
    if (splits_ > 1 || panels_[0].vectors == 1) return coming;
    const int64_t next = job.first_voxel + job.rows;
    if (is_pointwise_) {
      const float* input = arguments.floats(prologue_ ? prologue_->read : 0);
      coming.add(input + (next * float_terms()), job.rows * float_terms());
    } else if (!is_bf16_) {
      add_coming_inputs(arguments.floats(0), next, job.rows, coming);
    }
    const int64_t floats = job.rows * shape_.filters;
    if (!is_channels_first_) coming.add(job.output + (next * shape_.filters), floats);
    if (const float* residual = job.epilogue->residual;
        residual != nullptr && residual != job.output)
      coming.add(residual + (next * shape_.filters), floats);
    const int64_t tiles = ceil_div(job.rows, kTileRows);
    coming.spread_over(std::max<int64_t>(tiles - weight_fetchers(tiles), 1) * std::ssize(panels_) *
                       terms());
    return coming;
  }

  // The first so many tiles that pass a block of weights fetch the next block.
  int64_t weight_fetchers(int64_t tiles) const {
    const bool are_cached = weight_bytes() <= 2 * kCachedWeightBytes;
    return are_cached ? 0
                      : std::min(tiles, ceil_div(4 * int64_t{panels_[0].vectors} * widths_.lanes,
                                                 kCacheLineBytes));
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
    if (weight_bytes() <= kCacheBytes) return kMostChunkRows;
    return std::clamp(kCacheBytes / 2 / (4 * terms()), kMostChunkRows, 4 * kMostChunkRows);
  }

  void plan_work() {
    // A chunk may run on into the next item, unless something is kept apart for each.
    groups_ = statistics_ || is_channels_first_ || (epilogue_ && epilogue_->varies_by_item())
                  ? shape_.batch
                  : 1;
    group_rows_ = shape_.batch * shape_.item_voxels() / groups_;
    const int64_t most_rows = std::clamp<int64_t>(kMostTableBytes / plan_.tile_bytes() * kTileRows,
                                                  kTileRows, rows_per_pass());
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
  }

  void plan_memory(int64_t input_floats) {
    const auto take = [&](int64_t bytes) {
      return std::exchange(traits_.thread_bytes,
                           traits_.thread_bytes + round_up(bytes, kCacheLineBytes));
    };
    take(is_by_tile() ? std::ssize(panels_) * int64_t{sizeof(simd::PanelEpilogue)}
                      : 4 * chunk_rows_ * simd::kMostPanelFloats);
    table_offset_bytes_ = take(chunk_rows_ / kTileRows * plan_.tile_bytes());
    stage_offset_bytes_ = take(is_channels_first_ ? 4 * chunk_rows_ * shape_.filters : 0);
    const bool stages_rows = is_pointwise_ && (prologue_ || is_bf16_);
    input_offset_bytes_ = take(stages_rows ? 4 * chunk_rows_ * float_terms() : 0);
    if (is_bf16_ && !is_pointwise_) copied_pairs_ = input_floats / 2;
    copy_offset_bytes_ = reserve(4 * copied_pairs_);
  }

  void pack(const float* weights, float* target) const {
    parallel_for(threads_, std::ssize(panels_), 1, [&](int64_t index, int64_t, int) {
      const Panel& panel = panels_[index];
      const int64_t width = int64_t{panel.vectors} * widths_.lanes;
      std::array<int64_t, simd::kMostPanelFloats> filters = {};
      for (int64_t lane = 0; lane < width; ++lane) filters[lane] = filter_of(panel, lane);
      float* own = target + (panel.first_vector * widths_.lanes * terms());
      std::array<float, size_t{2} * simd::kMostPanelFloats> line = {};
      const int64_t joined = is_bf16_ ? 2 : 1;
      for (int64_t term = 0; term < float_terms(); term += joined, own += width) {
        for (int64_t lane = 0; lane < width && filters[lane] >= 0; ++lane) {
          const float* source = weights + (filters[lane] * float_terms()) + term;
          line[lane * joined] = source[0];
          if (is_bf16_) line[(2 * lane) + 1] = source[1];
        }
        if (is_bf16_) {
          simd::round_to_bf16(line.data(), own, width);
        } else {
          std::copy_n(line.begin(), width, own);
        }
      }
    });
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
  void compute_by_tile(std::span<const Panel> panels, const simd::Finish& job, StretchTable table,
                       ComingRows& coming, simd::PanelEpilogue* epilogues) const {
    for (size_t i = 0; i < panels.size(); ++i)
      lay_out(*job.epilogue, job.output, panels[i], shape_.filters, epilogues[i]);
    for (int64_t row = 0; row < job.rows;
         row += kTileRows, table.stretches += plan_.stretches(), ++table.counts) {
      simd::TileProduct product{.stretches = table.stretches,
                                .stretch_count = *table.counts,
                                .depth = plan_.depth(),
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
    const StretchTable table =
        plan_.list(input, job.first_voxel, job.rows, scratch + table_offset_bytes_);
    if (!is_channels_first_) return multiply(panels, job, table, coming, scratch);
    simd::Finish staged = job;
    staged.first_voxel = 0;
    staged.output = reinterpret_cast<float*>(scratch + stage_offset_bytes_);
    multiply(panels, staged, table, coming, scratch);
    const int64_t voxels = shape_.item_voxels();
    float* target = job.output + (job.first_voxel / voxels * voxels * shape_.filters) +
                    (job.first_voxel % voxels);
    for (int64_t filter = 0; filter < shape_.filters; ++filter, target += voxels) {
      for (int64_t row = 0; row < job.rows; ++row)
        target[row] = staged.output[(row * shape_.filters) + filter];
    }
  }

  void multiply(std::span<const Panel> panels, simd::Finish job, StretchTable table,
                ComingRows& coming, std::byte* scratch) const {
    auto* sums = reinterpret_cast<float*>(scratch);
    if (is_by_tile())
      return compute_by_tile(panels, job, table, coming,
                             reinterpret_cast<simd::PanelEpilogue*>(scratch));
    const int64_t block_terms = plan_.block_stretches() * plan_.depth();
    const int64_t fetchers = weight_fetchers(ceil_div(job.rows, kTileRows));
    simd::PanelEpilogue epilogue;
    for (const Panel& panel : panels) {
      if (tiles_finish()) lay_out(*job.epilogue, job.output, panel, shape_.filters, epilogue);
      const int64_t width = int64_t{panel.vectors} * widths_.lanes;
      simd::TileProduct product{
          .depth = plan_.depth(),
          .panel = packed_.floats() + (panel.first_vector * widths_.lanes * terms()),
          .sums_stride = width};
      const int64_t step_bytes = ceil_div(4 * width, std::max<int64_t>(fetchers, 1));
      for (int64_t block = 0; block < plan_.blocks(); ++block) {
        const auto* next = reinterpret_cast<const std::byte*>(
            product.panel + (std::min((block + 1) * block_terms, terms()) * width));
        product.accumulates = block > 0;
        if (tiles_finish() && block + 1 == plan_.blocks()) product.epilogue = &epilogue;
        for (int64_t tile = 0; tile * kTileRows < job.rows; ++tile) {
          product.stretches =
              table.stretches + (tile * plan_.stretches()) + (block * plan_.block_stretches());
          product.stretch_count = table.counts[(tile * plan_.blocks()) + block];
          if (tile < fetchers) {
            product.coming_step_bytes = step_bytes;
            product.coming = next + (tile * block_terms * step_bytes);
          } else {
            coming.hand_to(product);
          }
          product.sums = sums + (tile * kTileRows * width);
          product.first_float = (job.first_voxel + (tile * kTileRows)) * shape_.filters;
          if (block + 1 == plan_.blocks() && coming.is_empty())
            prefetch_results(job, panel, tile * kTileRows);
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

  bool is_bf16_;
  bool is_channels_first_;
  bool is_pointwise_;
  StretchPlan plan_;
  int64_t groups_ = 1;  // of rows
  int64_t group_rows_ = 0;
  int64_t chunk_rows_ = 0;
  int64_t splits_ = 1;
  int64_t table_offset_bytes_ = 0;  // these three within a thread's scratch, after its sums
  int64_t stage_offset_bytes_ = 0;
  int64_t input_offset_bytes_ = 0;
  int64_t copied_pairs_ = 0;  // of a whole input, where windows overlap
  int64_t copy_offset_bytes_ = 0;
  PackedWeights packed_;
  std::optional<Neighbours::Prologue> prologue_;
  std::optional<MapProgram> any_epilogue_;
};

}  // namespace

bool suits_bf16(const Problem& problem) {
  const std::optional<DenseShape> shape = DenseShape::of(problem);
  return problem.allows_bf16 && shape && shape->channels % 2 == 0 &&
         shape->taps() * shape->channels > kMostExactTerms &&
         shape->filters >= simd::widths().lanes;
}

Offer make_blocked(const Problem& problem) {
  std::optional<DenseShape> shape = DenseShape::of(problem);
  if (!shape) return Declined{};
  const bool is_bf16 = suits_bf16(problem);
  if (is_bf16) shape->channels /= 2;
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
  return std::make_unique<BlockedKernel>(problem, *shape, is_bf16);
}

}  // namespace cuboid::cpu
