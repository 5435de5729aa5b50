// A convolution of 8-bit levels. The input is laid out once with its pads, so that each term of a
// sum lies at a fixed offset from the start of its window.
#include <cstring>

#include "base/checked.hpp"
#include "cpu/dense/dense_kernel.hpp"
#include "cpu/dense/integer_winograd.hpp"
#include "cpu/dense/tile_steps.hpp"
#include "cpu/integers.hpp"
#include "cpu/kernels/kernels.hpp"
#include "cpu/kernels/map_program.hpp"
#include "cpu/parallel.hpp"
#include "cpu/weight_cache.hpp"
#include "ir/quantised.hpp"

namespace cuboid::cpu {
namespace {

using simd::kQuad;

// A multiple of the rows of every tile. Weights that pass the L2 cache are read once for each
// chunk.
constexpr int64_t kChunkRows = 120;
constexpr int64_t kMostChunkRows = 4 * kChunkRows;
constexpr int64_t kCachedWeightBytes = 512 << 10;

class IntegerKernel final : public DenseKernel {
 public:
  IntegerKernel(const Problem& problem, const DenseShape& shape, int64_t zero_point)
      : DenseKernel(problem, shape),
        tiles_of_(*simd::integer_tiles()),
        flip_(is_signed_integer(problem.inputs[0].type) == tiles_of_.takes_signed ? 0 : 0x80),
        zero_point_(flip_ == 0 ? zero_point : zero_point + (tiles_of_.takes_signed ? -128 : 128)),
        operand_count_(problem.epilogue_operands.size()) {
    traits_.applies_epilogue = true;
    traits_.overwritable.clear();
    plan_terms();
    plan_epilogue(problem);
    plan_work();
    const Tensor& weights = *problem.inputs[1].constant;
    const int64_t start_count = (shape.axes[0].size + 1) * padded_filters();
    packed_ = problem.weights->packed(
        weights, text("quads of {} by {} from {}", widths_.lanes, stretch_bytes_, zero_point_),
        weight_bytes() + (start_count * int64_t{sizeof(int32_t)}),
        [&](std::byte* target) { pack(weights.data<float>(), target); });
  }

  void run(const Arguments& arguments) override {
    const auto* input = static_cast<const uint8_t*>(arguments.reads[0]);
    if (staged_offset_bytes_) {
      auto* staged = reinterpret_cast<uint8_t*>(arguments.scratch + *staged_offset_bytes_);
      stage(input, staged);
      input = staged;
    }
    steps_.bind(arguments.reads.subspan(2));
    clear_statistics(arguments);
    const int64_t chunks = ceil_div(group_rows_, chunk_rows_);
    parallel_for(
        threads_, groups_ * parts_per_item_ * splits_, 1, [&](int64_t work, int64_t, int thread) {
          const int64_t part = work / splits_;
          const int64_t split = work % splits_;
          const int64_t place = part % parts_per_item_;
          const std::span panels(panels_.begin() + (std::ssize(panels_) * split / splits_),
                                 panels_.begin() + (std::ssize(panels_) * (split + 1) / splits_));
          for (int64_t chunk = chunks * place / parts_per_item_;
               chunk < chunks * (place + 1) / parts_per_item_; ++chunk) {
            const Rows rows = {(part / parts_per_item_ * group_rows_) + (chunk * chunk_rows_),
                               std::min(chunk_rows_, group_rows_ - (chunk * chunk_rows_))};
            compute(arguments, input, rows, panels, thread);
            if (statistics_) measure(arguments, rows.first, rows.count, panels, part);
          }
        });
    if (slow_epilogue_) {
      std::ranges::copy(arguments.reads.subspan(2, operand_count_), slow_reads_.begin() + 1);
      slow_reads_[0] = arguments.scratch + sums_offset_bytes_;
      slow_epilogue_->run({slow_reads_, arguments.outputs});
    }
    write_statistics(arguments);
  }

 private:
  struct Rows {
    int64_t first;
    int64_t count;
  };

  int64_t quads() const { return std::ssize(offsets_); }
  int64_t weight_bytes() const { return quads() * step_bytes_ * padded_filters(); }
  int64_t width_of(const Panel& panel) const {
    return pairs_ == &tiles_of_.half_pairs ? widths_.lanes / 2
                                           : int64_t{panel.vectors} * widths_.lanes;
  }

  // A tile of one vector waits for its loads, so it gains by pairs of quads even if some are idle.
  void choose_pairs() {
    const bool is_half = 2 * shape_.filters <= widths_.lanes;
    const int64_t pair_cost = ceil_div(stretch_bytes_, 2 * kQuad) * (is_half ? 10 : 13);
    if (vectors_ > 1 || pair_cost >= 9 * ceil_div(stretch_bytes_, kQuad)) return;
    pairs_ = is_half ? &tiles_of_.half_pairs : &tiles_of_.pairs;
    step_bytes_ = 2 * kQuad;
  }

  // A stretch is the neighbouring levels of a row of taps, or of one tap. Its last quad may run on,
  // under weights of 0.
  void plan_terms() {
    const auto& [depth, height, width] = shape_.axes;
    stretch_bytes_ = shape_.channels * (width.dilation == 1 ? width.size : 1);
    choose_pairs();
    bool is_in_place = flip_ == 0 && stretch_bytes_ % step_bytes_ == 0;
    for (int i = 0; i < 3; ++i) {
      const DenseShape::Axis& axis = shape_.axes[i];
      extents_[i] = ((axis.output - 1) * axis.stride) + ((axis.size - 1) * axis.dilation) + 1;
      // Planes of taps that miss the input are skipped, so pads in depth need no copy.
      is_in_place &= i == 0 || (axis.pad == 0 && extents_[i] <= axis.input);
    }
    if (is_in_place) extents_ = {depth.input, height.input, width.input};
    const int64_t bytes = element_count(
        Extents{shape_.batch, extents_[0], extents_[1], extents_[2], shape_.channels});
    if (!is_in_place) staged_offset_bytes_ = reserve(checked_add(bytes, step_bytes_));
    for (int64_t tap = 0; tap < shape_.taps(); tap += stretch_bytes_ / shape_.channels) {
      const int64_t first = offset_of(0, tap / (height.size * width.size) * depth.dilation,
                                      tap / width.size % height.size * height.dilation,
                                      tap % width.size * width.dilation);
      for (int64_t at = 0; at < stretch_bytes_; at += step_bytes_) offsets_.push_back(first + at);
    }
  }

  int64_t offset_of(int64_t item, int64_t z, int64_t y, int64_t x) const {
    return ((((((item * extents_[0]) + z) * extents_[1]) + y) * extents_[2]) + x) * shape_.channels;
  }

  void plan_epilogue(const Problem& problem) {
    std::vector<Operand> operands = problem.epilogue_inputs();
    operands[0].type = DType::kF32;
    if (const std::optional<TileSteps> steps = match_tile_steps(problem.epilogue, operands)) {
      steps_ = *steps;
      return;
    }
    auto compiled = compile_map(problem.epilogue, operands, operands[0].extents);
    if (auto* program = std::get_if<MapProgram>(&compiled)) {
      program_ = std::move(*program);
      traits_.detail = ", then map";
      return;
    }
    const Op map = Map{problem.epilogue};
    slow_epilogue_ = make_fallback({.op = &map, .inputs = operands, .outputs = problem.outputs});
    slow_reads_.resize(operands.size());
    sums_offset_bytes_ = reserve(operands[0].bytes());
    traits_.detail = ", then reference";
    expect(!statistics_, "only an epilogue that compiles comes with statistics");
  }

  void plan_work() {
    groups_ = statistics_ ? shape_.batch : 1;
    group_rows_ = shape_.batch * shape_.item_voxels() / groups_;
    const int64_t most_rows = weight_bytes() > kCachedWeightBytes ? kMostChunkRows : kChunkRows;
    chunk_rows_ = std::min(most_rows, group_rows_);
    parts_per_item_ = ceil_div(group_rows_, chunk_rows_);
    if (statistics_) plan_parts(parts_per_item_);
    // With few chunks the threads share out the panels. The last two may overlap, so they stay
    // together.
    const int64_t wanted = threads_ == 1 || shape_.multiplications() < 4e5
                               ? 1
                               : ceil_div(8 * int64_t{threads_}, groups_ * parts_per_item_);
    const int64_t together = shape_.filters % widths_.lanes == 0 ? 1 : 2;
    splits_ = std::clamp<int64_t>(std::ssize(panels_) / together, 1, wanted);
    if (program_)
      sums_offset_bytes_ =
          reserve(threads_ * chunk_rows_ * shape_.filters * int64_t{sizeof(float)});
  }

  // After the panels come, for each count of planes of taps, the sums of their weights times the
  // zero point.
  void pack(const float* weights, std::byte* target) const {
    const int64_t terms = shape_.taps() * shape_.channels;
    const int64_t planes = shape_.axes[0].size;
    std::memset(target, 0, weight_bytes());
    auto* starts = reinterpret_cast<int32_t*>(target + weight_bytes());
    std::fill_n(starts, (planes + 1) * padded_filters(), 0);
    parallel_for(threads_, std::ssize(panels_), 1, [&](int64_t index, int64_t, int) {
      const Panel& panel = panels_[index];
      const int64_t first_lane = panel.first_vector * widths_.lanes;
      const int64_t width = width_of(panel);
      for (int64_t lane = 0; lane < width && filter_of(panel, lane) >= 0; ++lane) {
        const float* source = weights + (filter_of(panel, lane) * terms);
        auto* quad =
            reinterpret_cast<int8_t*>(target) + (((first_lane * quads()) + lane) * step_bytes_);
        int64_t sum = 0;
        for (int64_t plane = 1; plane <= planes; ++plane) {
          for (int64_t term = 0; term < terms / planes; term += stretch_bytes_) {
            for (int64_t at = 0; at < stretch_bytes_;
                 at += step_bytes_, quad += width * step_bytes_) {
              for (int64_t i = 0; i < std::min(step_bytes_, stretch_bytes_ - at); ++i)
                sum += quad[i] = static_cast<int8_t>(*source++);
            }
          }
          starts[(plane * padded_filters()) + first_lane + lane] =
              static_cast<int32_t>(sum * zero_point_);
        }
      }
    });
  }

  void stage(const uint8_t* input, uint8_t* staged) const {
    const DenseShape::Axis& depth = shape_.axes[0];
    const DenseShape::Axis& height = shape_.axes[1];
    const DenseShape::Axis& width = shape_.axes[2];
    const int64_t line_bytes = extents_[2] * shape_.channels;
    const int64_t before = std::min(width.pad, extents_[2]) * shape_.channels;
    const int64_t copied = std::min(width.input * shape_.channels, line_bytes - before);
    const auto fill = static_cast<uint8_t>(zero_point_);
    parallel_for(threads_, shape_.batch * extents_[0] * extents_[1],
                 units_per_chunk(line_bytes / 4), [&](int64_t begin, int64_t end, int) {
                   for (int64_t line = begin; line < end; ++line) {
                     uint8_t* target = staged + (line * line_bytes);
                     const int64_t y = (line % extents_[1]) - height.pad;
                     const int64_t z = (line / extents_[1] % extents_[0]) - depth.pad;
                     if (y < 0 || y >= height.input || z < 0 || z >= depth.input) {
                       std::fill_n(target, line_bytes, fill);
                       continue;
                     }
                     const int64_t item = line / (extents_[0] * extents_[1]);
                     const uint8_t* source =
                         input + (((((item * depth.input) + z) * height.input) + y) * width.input *
                                  shape_.channels);
                     std::fill_n(target, before, fill);
                     std::transform(source, source + copied, target + before,
                                    [flip = flip_](uint8_t level) { return level ^ flip; });
                     std::fill_n(target + before + copied, line_bytes - before - copied, fill);
                   }
                 });
  }

  // Where each row's window starts, and which of its planes of taps meet the input.
  struct Windows {
    std::array<const uint8_t*, kMostChunkRows + simd::kMostIntegerRows> starts;
    std::array<std::array<int32_t, 2>, kMostChunkRows> planes;
    bool are_mixed = false;  // those planes
  };

  void place_windows(const uint8_t* input, Rows rows, Windows& windows) const {
    const auto& [depth, height, width] = shape_.axes;
    const int64_t step = width.stride * shape_.channels;
    for (int64_t row = 0; row < rows.count;) {
      const int64_t line = (rows.first + row) / width.output;
      const int64_t x = (rows.first + row) % width.output;
      const int64_t z = line / height.output % depth.output;
      const uint8_t* start =
          input + offset_of(line / (height.output * depth.output),
                            (z * depth.stride) - (staged_offset_bytes_ ? 0 : depth.pad),
                            line % height.output * height.stride, x * width.stride);
      std::array<int32_t, 2> planes = {0, static_cast<int32_t>(depth.size)};
      while (planes[0] < planes[1] && depth.source(z, planes[0]) < 0) ++planes[0];
      while (planes[0] < planes[1] && depth.source(z, planes[1] - 1) < 0) --planes[1];
      windows.are_mixed |= row > 0 && planes != windows.planes[0];
      const int64_t count = std::min(width.output - x, rows.count - row);
      for (int64_t i = 0; i < count; ++i, ++row) {
        windows.starts[row] = start + (i * step);
        windows.planes[row] = planes;
      }
    }
    std::fill_n(windows.starts.begin() + rows.count, simd::kMostIntegerRows,
                windows.starts[rows.count - 1]);
  }

  // The levels that a later tile is the first to read, which the processor foresees too late.
  void fetch_ahead(const uint8_t* last_read, int64_t tile_rows) const {
    const int64_t bytes = tile_rows * shape_.axes[2].stride * shape_.channels;
    const uint8_t* coming = last_read + std::max<int64_t>(2 * bytes, 1024);
    for (int64_t at = 0; at < bytes; at += kCacheLineBytes) __builtin_prefetch(coming + at, 0, 2);
  }

  void multiply(const Windows& windows, int64_t row_count, const Panel& panel, bool fetches,
                simd::IntegerTile tile) const {
    const int64_t first_lane = panel.first_vector * widths_.lanes;
    const int64_t plane_quads = quads() / shape_.axes[0].size;
    const auto* weights = reinterpret_cast<const int8_t*>(packed_.bytes.get());
    const auto* starts = reinterpret_cast<const int32_t*>(weights + weight_bytes()) + first_lane;
    weights += first_lane * quads() * step_bytes_;
    for (int vector = 0; vector < panel.vectors; ++vector)
      tile.channels[vector] = widths_.first_channel(panel.first_vector + vector, shape_.filters);
    const auto [tile_rows, multiply_tile] =
        pairs_ != nullptr ? *pairs_ : tiles_of_.shapes[panel.vectors];
    std::array<const uint8_t*, simd::kMostIntegerRows> short_rows;
    for (int64_t row = 0; row < row_count; row += tile.row_count) {
      tile.row_count = std::min<int64_t>(tile_rows, row_count - row);
      tile.rows = &windows.starts[row];
      auto [first, end] = windows.planes[row];
      for (int64_t i = 1; i < tile.row_count && windows.are_mixed; ++i) {
        if (staged_offset_bytes_) {
          first = std::min(first, windows.planes[row + i][0]);
          end = std::max(end, windows.planes[row + i][1]);
        } else if (windows.planes[row + i] != windows.planes[row]) {
          tile.row_count = i;
          std::fill(std::copy_n(tile.rows, i, short_rows.begin()), short_rows.end(),
                    tile.rows[i - 1]);
          tile.rows = short_rows.data();
        }
      }
      for (int64_t plane = first; fetches && plane < end; ++plane)
        fetch_ahead(tile.rows[0] + offsets_[((plane + 1) * plane_quads) - 1], tile_rows);
      tile.offsets = offsets_.data() + (first * plane_quads);
      tile.quads = (end - first) * plane_quads;
      tile.panel = weights + (first * plane_quads * width_of(panel) * step_bytes_);
      tile.minuend = starts + (first * padded_filters());
      tile.subtrahend = starts + (end * padded_filters());
      multiply_tile(tile);
      tile.first_element += tile.row_count * shape_.filters;
    }
  }

  void compute(const Arguments& arguments, const uint8_t* input, Rows rows,
               std::span<const Panel> panels, int thread) const {
    Windows windows;
    place_windows(input, rows, windows);
    const int64_t filters = shape_.filters;
    const int64_t first = rows.first * filters;
    simd::IntegerTile tile{.filters = filters,
                           .steps = steps_.steps,
                           .output = arguments.outputs[0],
                           .first_element = first};
    auto* sums = reinterpret_cast<float*>(arguments.scratch + sums_offset_bytes_);
    if (program_) {
      sums += thread * chunk_rows_ * filters;
      tile.first_element = 0;
    }
    if (program_ || slow_epilogue_) tile.output = sums;
    for (const Panel& panel : panels)
      multiply(windows, rows.count, panel, &panel == panels.data(), tile);
    if (!program_) return;
    const auto apply = [&](int64_t begin, int64_t end) {
      program_->run(sums - first, arguments.reads.subspan(2), arguments.outputs[0], first + begin,
                    first + end);
    };
    if (splits_ == 1) return apply(0, rows.count * filters);
    const int64_t begin = panels.front().first_vector * widths_.lanes;
    const int64_t end =
        std::min((panels.back().first_vector + panels.back().vectors) * widths_.lanes, filters);
    for (int64_t row = 0; row < rows.count; ++row)
      apply((row * filters) + begin, (row * filters) + end);
  }

  const simd::IntegerTiles& tiles_of_;
  uint8_t flip_;        // turns levels into those of the other signedness
  int64_t zero_point_;  // after that
  size_t operand_count_;
  std::array<int64_t, 3> extents_ = {};  // of the input as the tiles read it
  std::optional<int64_t> staged_offset_bytes_;
  int64_t stretch_bytes_ = 0;
  const simd::IntegerTiles::Shape* pairs_ = nullptr;
  int64_t step_bytes_ = kQuad;  // of each offset
  std::vector<int64_t> offsets_;
  // The epilogue is the tiles' steps, or else a program on each chunk, or else a kernel on all.
  TileSteps steps_;
  std::optional<MapProgram> program_;
  std::unique_ptr<Kernel> slow_epilogue_;
  std::vector<const void*> slow_reads_;
  int64_t sums_offset_bytes_ = 0;
  int64_t groups_ = 1;  // of rows
  int64_t group_rows_ = 0;
  int64_t chunk_rows_ = 0;
  int64_t splits_ = 1;
  PackedWeights packed_;
};

}  // namespace

bool multiplies_integers() { return simd::integer_tiles() != nullptr; }

void mark_integer_convolutions(Graph& graph) {
  for (NodeId id = 0; id < std::ssize(graph.nodes()) && multiplies_integers(); ++id) {
    const Node& node = graph.nodes()[id];
    const std::optional<Levels> levels = convolved_levels(graph, node);
    if (levels && node.as<Conv>()->window.size() <= kMostIntegerAxes)
      graph.set_numerics(id, {.products = {graph.type(levels->value).element}});
  }
}

bool is_integer_convolution(const Node& node) {
  return is_integer(node.numerics.products.operands);
}

bool can_measure_integers(const Problem& problem) {
  const Operand& output = problem.outputs[0];
  return output.extents.back() >= simd::widths().lanes && output.type == DType::kF32 &&
         match_tile_steps(problem.epilogue, problem.epilogue_inputs());
}

std::unique_ptr<Kernel> make_integer_convolution(const Problem& problem, int64_t zero_point) {
  DenseShape shape = *DenseShape::of(problem);
  if (auto kernel = make_integer_winograd(problem, shape, zero_point)) return kernel;
  if (is_pointwise(problem.as<Conv>().window))  // one long row has fewer ends
    shape.axes = {{{}, {}, {.input = shape.item_voxels(), .output = shape.item_voxels()}}};
  return std::make_unique<IntegerKernel>(problem, shape, zero_point);
}

}  // namespace cuboid::cpu
