// A depthwise convolution. A thread takes a patch of rows and columns through the depth, and keeps
// the planes under it in a ring, as padded and aligned floats.
#include "cpu/kernels/depthwise.hpp"

#include "base/checked.hpp"
#include "cpu/dense/dense.hpp"
#include "cpu/kernels/kernels.hpp"
#include "cpu/kernels/map_program.hpp"
#include "cpu/parallel.hpp"
#include "cpu/simd/depthwise.hpp"
#include "cpu/weight_cache.hpp"

namespace cuboid::cpu {
namespace {

constexpr int64_t kRingBytes = 700 << 10;  // most of an L2 cache of 1 MB
constexpr int64_t kMostWindowBytes = 1 << 20;
constexpr int64_t kMostSpan = 32;
constexpr int64_t kMostTapRows = 256;
constexpr int64_t kColumnStep = 56;  // a multiple of every tile

int64_t joined_taps(int64_t size, int64_t dilation) {
  return dilation == 1 && size % 2 == 1 && size <= 7 ? size : 1;
}

int64_t inputs_under(const DenseShape::Axis& axis, int64_t outputs) {
  return ((outputs - 1) * axis.stride) + ((axis.size - 1) * axis.dilation) + 1;
}

struct PatchPlan {
  int64_t rows = 1;  // of outputs
  int64_t columns = 1;
  int64_t bands = 1;
  int64_t strips = 1;
  int64_t row_voxels = 0;  // in the ring
  simd::DepthwiseTile tile;

  explicit PatchPlan(const DenseShape& shape) {
    const auto& [depth, height, width] = shape.axes;
    const int64_t voxels =
        kRingBytes / (4 * inputs_under(depth, 1) * round_up(shape.channels, simd::widths().lanes));
    const int64_t fitting_columns =
        voxels / (inputs_under(height, std::min<int64_t>(height.output, 2)) * width.stride);
    const int64_t step = fitting_columns < kColumnStep ? kColumnStep / 4 : kColumnStep;
    const int64_t most_columns = std::max(fitting_columns / step * step, step);
    columns = width.output <= most_columns + 8 ? width.output : most_columns;
    strips = ceil_div(width.output, columns);
    tile = simd::depthwise_tile(joined_taps(width.size, width.dilation), width.stride, columns);
    row_voxels = inputs_under(width, round_up(columns, tile.columns));
    const int64_t fitting_rows =
        (((voxels / row_voxels) - inputs_under(height, 1)) / height.stride) + 1;
    rows = ceil_div(height.output, ceil_div(height.output, std::max<int64_t>(fitting_rows, 2)));
    bands = ceil_div(height.output, rows);
  }
};

class StagedDepthwiseKernel final : public Kernel {
 public:
  StagedDepthwiseKernel(const Problem& problem, std::optional<simd::Dequantiser> levels,
                        DepthwiseNeighbours neighbours)
      : shape_(DenseShape::of(problem, problem.as<Conv>().window)),
        levels_(levels),
        lanes_(simd::widths().lanes),
        vectors_(ceil_div(shape_.channels, lanes_)),
        joined_taps_(joined_taps(shape_.axes[2].size, shape_.axes[2].dilation)),
        slots_(inputs_under(shape_.axes[0], 1)),
        threads_(problem.threads),
        plan_(shape_),
        expansion_(std::move(neighbours.expansion)),
        takes_means_(neighbours.takes_means) {
    pack(*problem.weights, *problem.inputs[1].constant);
    plan_epilogue(problem);
    plan_memory();
  }

  void run(const Arguments& arguments) override {
    parallel_for(threads_, shape_.batch * item_works(), 1, [&](int64_t work, int64_t, int thread) {
      const int64_t patches = plan_.bands * plan_.strips;
      const int64_t slab = work / patches % slabs_;
      const int64_t place = work % patches;
      Patch patch = {.item = work / patches / slabs_,
                     .top = place / plan_.strips * plan_.rows,
                     .left = place % plan_.strips * plan_.columns};
      patch.rows = std::min(plan_.rows, shape_.axes[1].output - patch.top);
      patch.columns = std::min(plan_.columns, shape_.axes[2].output - patch.left);
      patch.ring = reinterpret_cast<float*>(arguments.thread_memory(thread));
      patch.held.fill(-1);
      if (takes_means_) {
        patch.totals = totals_of(arguments, work);
        std::fill_n(patch.totals, vectors_ * lanes_, 0.0);
      }
      const int64_t planes = shape_.axes[0].output;
      for (int64_t z = planes * slab / slabs_; z < planes * (slab + 1) / slabs_; ++z)
        compute(arguments, patch, z);
    });
    if (takes_means_) write_means(arguments);
  }

 private:
  struct Patch {
    int64_t item = 0;
    int64_t top = 0;
    int64_t left = 0;
    int64_t rows = 0;
    int64_t columns = 0;
    float* ring = nullptr;
    double* totals = nullptr;
    std::array<int64_t, kMostSpan> held = {};  // the input's plane in each slot
  };

  int64_t item_works() const { return plan_.bands * plan_.strips * slabs_; }

  void plan_epilogue(const Problem& problem) {
    std::vector<Operand> operands = problem.epilogue_inputs();
    operands[0].type = DType::kF32;
    const AffineStart start = affine_start(problem.epilogue, operands);
    if (!start.rest.empty()) {
      auto compiled = compile_map(start.rest, operands, operands[0].extents);
      if (std::holds_alternative<Declined>(compiled)) return;
      rest_ = std::move(std::get<MapProgram>(compiled));
    }
    affine_ = start.form;
    traits_.applies_epilogue = true;
  }

  void plan_memory() {
    const int64_t patches = shape_.batch * plan_.bands * plan_.strips;
    // Each slab stages its first planes again, so a few threads get no slabs to spare.
    constexpr int64_t kFewThreads = 2;
    const int64_t works = int64_t{threads_} * (threads_ > kFewThreads ? 2 : 1);
    slabs_ = std::min(ceil_div(works, patches), shape_.axes[0].output);
    vector_stride_ = ((inputs_under(shape_.axes[1], plan_.rows) * plan_.row_voxels) | 1) * lanes_;
    const int64_t sums = rest_ ? plan_.rows * plan_.columns * shape_.channels : 0;
    traits_.thread_bytes = 4 * ((slots_ * vectors_ * vector_stride_) + sums);
    if (takes_means_) traits_.scratch_bytes = 8 * shape_.batch * item_works() * vectors_ * lanes_;
  }

  double* totals_of(const Arguments& arguments, int64_t work) const {
    return reinterpret_cast<double*>(arguments.scratch) + (work * vectors_ * lanes_);
  }

  void write_means(const Arguments& arguments) const {
    for (int64_t i = 0; i < shape_.batch * shape_.channels; ++i) {
      const int64_t first = i / shape_.channels * item_works();
      double total = 0;
      for (int64_t work = first; work < first + item_works(); ++work)
        total += totals_of(arguments, work)[i % shape_.channels];
      arguments.output_floats(1)[i] =
          static_cast<float>(total / static_cast<double>(shape_.item_voxels()));
    }
  }

  // [vectors, taps, lanes]
  void pack(WeightCache& cache, const Tensor& weights) {
    const int64_t taps = shape_.taps();
    const int64_t count = vectors_ * taps * lanes_;
    weights_ = cache.packed(weights, text("taps of {}", lanes_), 4 * count, [&](std::byte* target) {
      for (int64_t i = 0; i < count; ++i) {
        const int64_t channel = (i / (taps * lanes_) * lanes_) + (i % lanes_);
        reinterpret_cast<float*>(target)[i] =
            channel < shape_.channels
                ? weights.data<float>()[(channel * taps) + (i / lanes_ % taps)]
                : 0;
      }
    });
  }

  const std::byte* source_of(const Arguments& arguments) const {
    return static_cast<const std::byte*>(expansion_ ? expansion_->input(arguments)
                                                    : arguments.reads[0]);
  }
  int64_t source_voxel_bytes() const {
    return expansion_ ? 4 * expansion_->channels() : shape_.channels * (levels_ ? 1 : 4);
  }

  void stage(const Arguments& arguments, const Patch& patch, int64_t z, float* slot) const {
    const auto& [depth, height, width] = shape_.axes;
    // Of `count` places from `first` on, those in the pad before the input, and those in the input.
    const auto split = [](const DenseShape::Axis& axis, int64_t first, int64_t count) {
      const int64_t before = std::clamp<int64_t>(-first, 0, count);
      return std::pair(before, std::clamp<int64_t>(axis.input - first - before, 0, count - before));
    };
    const int64_t left = (patch.left * width.stride) - width.pad;
    const int64_t top = (patch.top * height.stride) - height.pad;
    const int64_t all_rows = inputs_under(height, patch.rows);
    const auto [before, voxels] = split(width, left, plan_.row_voxels);
    const auto [above, rows] = split(height, top, all_rows);
    const int64_t first_voxel =
        (((((patch.item * depth.input) + z) * height.input) + top + above) * width.input) + left +
        before;
    const int64_t row_floats = plan_.row_voxels * lanes_;
    simd::StagedRow row{nullptr, levels_, shape_.channels, before, 0, 0, slot, vector_stride_};
    for (int64_t y = -above; y < all_rows - above; ++y, row.target += row_floats) {
      row.voxels = y >= 0 && y < rows ? voxels : 0;
      row.after = plan_.row_voxels - before - row.voxels;
      if (row.voxels > 0 && !expansion_)
        row.source =
            source_of(arguments) + ((first_voxel + (y * width.input)) * source_voxel_bytes());
      simd::stage_row(row);
    }
    if (!expansion_ || voxels == 0) return;
    expansion_->compute(
        arguments, {patch.item, first_voxel, rows, voxels, width.input,
                    slot + (above * row_floats) + (before * lanes_), vector_stride_, row_floats});
  }

  // The rows that the next plane of outputs adds to the ring, and those of this one.
  std::array<simd::Lookahead, 2> lookaheads(const Arguments& arguments, const Patch& patch,
                                            int64_t z) const {
    if (plan_.strips > 1) return {};
    const auto& [depth, height, width] = shape_.axes;
    const auto rows_of = [&](const void* tensor, int64_t first, int64_t count, int64_t row_bytes) {
      return simd::Lookahead{static_cast<const std::byte*>(tensor) + (first * row_bytes),
                             count * row_bytes};
    };
    std::array<simd::Lookahead, 2> runs;
    if (const int64_t plane = depth.source(z + 1, depth.size - 1); plane >= 0) {
      const int64_t top = std::max<int64_t>((patch.top * height.stride) - height.pad, 0);
      runs[0] =
          rows_of(source_of(arguments), (((patch.item * depth.input) + plane) * height.input) + top,
                  std::min(inputs_under(height, patch.rows), height.input - top),
                  width.input * source_voxel_bytes());
    }
    runs[1] = rows_of(
        arguments.outputs[0], (((patch.item * depth.output) + z) * height.output) + patch.top,
        patch.rows, width.output * shape_.channels * size_bytes(rest_ ? rest_->type : DType::kF32));
    return runs;
  }

  void compute(const Arguments& arguments, Patch& patch, int64_t z) const {
    const auto& [depth, height, width] = shape_.axes;
    const int64_t row_floats = plan_.row_voxels * lanes_;
    std::array<simd::TapRow, kMostTapRows> taps;
    size_t count = 0;
    for (int64_t i = 0; i < depth.size; ++i) {
      const int64_t plane = depth.source(z, i);
      if (plane < 0) continue;
      float* slot = patch.ring + (plane % slots_ * vectors_ * vector_stride_);
      if (std::exchange(patch.held[plane % slots_], plane) != plane)
        stage(arguments, patch, plane, slot);
      for (int64_t j = 0; j < height.size; ++j) {
        for (int64_t k = 0; k < width.size; k += joined_taps_) {
          taps[count++] = {
              slot + (j * height.dilation * row_floats) + (k * width.dilation * lanes_),
              weights_.floats() + (((((i * height.size) + j) * width.size) + k) * lanes_)};
        }
      }
    }
    float* sums = patch.ring + (slots_ * vectors_ * vector_stride_);
    const auto first_of = [&](int64_t y) {
      const int64_t line = (((patch.item * depth.output) + z) * height.output) + y;
      return ((line * width.output) + patch.left) * shape_.channels;
    };
    const simd::Affine affine = affine_.at_item(arguments.reads.subspan(2), patch.item);
    plan_.tile.convolve({std::span(taps).first(count), vector_stride_, shape_.taps() * lanes_,
                         height.stride * row_floats, patch.rows, patch.columns, shape_.channels,
                         &affine, rest_ ? sums : arguments.output_floats() + first_of(patch.top),
                         (rest_ ? patch.columns : width.output) * shape_.channels, patch.totals,
                         lookaheads(arguments, patch, z)});
    if (!rest_) return;
    // Whole rows follow each other in the output.
    const int64_t joined_rows = plan_.strips == 1 ? patch.rows : 1;
    const int64_t run = joined_rows * patch.columns * shape_.channels;
    for (int64_t y = patch.top; y < patch.top + patch.rows; y += joined_rows, sums += run) {
      const int64_t first = first_of(y);
      rest_->run(sums - first, arguments.reads.subspan(2), arguments.outputs[0], first,
                 first + run);
    }
  }

  DenseShape shape_;
  std::optional<simd::Dequantiser> levels_;
  int64_t lanes_;
  int64_t vectors_;
  int64_t joined_taps_;
  int64_t slots_;
  int threads_;
  PatchPlan plan_;
  std::optional<Expansion> expansion_;
  bool takes_means_;
  int64_t slabs_ = 1;  // into which the depth is cut, where there are few patches
  int64_t vector_stride_ = 0;
  PackedWeights weights_;
  AffineForm affine_;               // of the epilogue, which is applied in registers
  std::optional<MapProgram> rest_;  // of it
};

}  // namespace

bool suits_staged_depthwise(const Conv& conv, const Extents& weights) {
  const Window& window = conv.window;
  // With fewer channels, most of each vector would be idle.
  constexpr int64_t kLeastChannels = 4;
  if (conv.groups != weights.front() || weights.back() != 1 || conv.groups < kLeastChannels ||
      window.empty() || window.size() > 3 || window.back().stride > 2)
    return false;
  int64_t bytes = 4 * round_up(conv.groups, simd::kMostLanes);
  for (const WindowAxis& axis : window) {
    if (axis.span() > kMostSpan || axis.stride > kMostSpan) return false;
    bytes *= axis.span();
  }
  return bytes <= kMostWindowBytes &&
         tap_count(window) <=
             kMostTapRows * joined_taps(window.back().size, window.back().dilation);
}

std::unique_ptr<Kernel> make_staged_depthwise(const Problem& problem,
                                              std::optional<simd::Dequantiser> levels) {
  return std::make_unique<StagedDepthwiseKernel>(problem, levels, DepthwiseNeighbours());
}

bool gains_by_expansion(const Problem& problem, int64_t channels) {
  constexpr int64_t kCachedBytes = 4 << 20;
  constexpr double kSavedCycles = 20;  // to write a vector to memory, and to read it back
  const DenseShape shape = DenseShape::of(problem, problem.as<Conv>().window);
  const PatchPlan plan(shape);
  const auto staged =
      static_cast<double>(plan.bands * inputs_under(shape.axes[1], plan.rows) * plan.strips *
                          std::min(plan.row_voxels, shape.axes[2].input));
  const double repeats =
      (staged / static_cast<double>(shape.axes[1].input * shape.axes[2].input)) - 1;
  return problem.inputs[0].bytes() > kCachedBytes && shape.axes[2].input >= simd::kTileRows &&
         repeats * static_cast<double>(channels) / 2 < kSavedCycles;
}

std::unique_ptr<Kernel> make_fused_depthwise(const Problem& problem,
                                             DepthwiseNeighbours neighbours) {
  return std::make_unique<StagedDepthwiseKernel>(problem, std::nullopt, std::move(neighbours));
}

Offer make_sliding_depthwise(const Problem& problem) {
  const Operand& weights = problem.inputs[1];
  if (weights.constant == nullptr || !suits_staged_depthwise(problem.as<Conv>(), weights.extents))
    return Declined{};
  return make_staged_depthwise(problem, std::nullopt);
}

}  // namespace cuboid::cpu
