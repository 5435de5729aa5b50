// A convolution with too few filters to fill a vector. A block of the input is copied with a row
// for each channel, so that a vector's lanes can be neighbouring voxels.
#include "base/checked.hpp"
#include "cpu/dense/dense.hpp"
#include "cpu/parallel.hpp"
#include "cpu/weight_cache.hpp"

namespace cuboid::cpu {
namespace {

constexpr int64_t kMostWidth = 256;
constexpr int64_t kMostRows = 16;           // of a block, along each of the other axes
constexpr int64_t kBlockBytes = 768 << 10;  // of the copy
constexpr int64_t kMostFilters = 12;
constexpr int64_t kPairFloats = 2 * int64_t{simd::kMostLanes};

// With the count known, the compiler moves several floats at a time.
template <typename Work>
void with_count(int64_t count, const Work& work) {
  // clang-format off
  switch (count) {
    case 1: return work(std::integral_constant<int64_t, 1>());
    case 2: return work(std::integral_constant<int64_t, 2>());
    case 3: return work(std::integral_constant<int64_t, 3>());
    case 4: return work(std::integral_constant<int64_t, 4>());
    case 5: return work(std::integral_constant<int64_t, 5>());
    case 6: return work(std::integral_constant<int64_t, 6>());
    case 8: return work(std::integral_constant<int64_t, 8>());
    default: return work(count);
  }
  // clang-format on
}

// A block's outputs along the depth or the height. They lie a dilation apart, so that they share
// their inputs.
struct Lattice {
  int64_t step = 1;
  int64_t count = 1;
  std::vector<int64_t> starts;

  Lattice() = default;
  Lattice(const DenseShape::Axis& axis, int64_t most)
      : step(axis.size > 1 ? axis.dilation : 1),
        count(std::min(most, ceil_div(axis.output, step))) {
    for (int64_t start = 0; start < axis.output; ++start) {
      if (start / step % count == 0) starts.push_back(start);
    }
  }
  int64_t inputs(const DenseShape::Axis& axis) const {
    return ((count - 1) * axis.stride) + axis.size;
  }
};

struct NarrowPlan {
  int64_t width = 0;        // of a block's outputs
  int64_t line_floats = 0;  // of one channel, at one phase of the stride
  int64_t row_floats = 0;
  Lattice depths;
  Lattice heights;

  explicit NarrowPlan(const DenseShape& shape) {
    const DenseShape::Axis& across = shape.axes[2];
    width = round_up(ceil_div(across.output, ceil_div(across.output, kMostWidth)), kPairFloats);
    line_floats =
        round_up(width + ((across.size - 1) * across.dilation / across.stride), kPairFloats) +
        simd::kMostLanes;
    row_floats = across.stride * shape.channels * line_floats;
    for (int64_t most = kMostRows; most > 0; --most) {
      depths = {shape.axes[0], most};
      heights = {shape.axes[1], most};
      if (bytes(shape) <= kBlockBytes) break;
    }
  }
  int64_t bytes(const DenseShape& shape) const {
    return checked_multiply(4 * row_floats,
                            depths.inputs(shape.axes[0]) * heights.inputs(shape.axes[1]));
  }
};

class NarrowKernel final : public Kernel {
 public:
  NarrowKernel(const Problem& problem, const DenseShape& shape)
      : shape_(shape),
        plan_(shape),
        threads_(problem.threads),
        is_channels_first_(problem.neighbours != nullptr && problem.neighbours->is_channels_first),
        epilogue_(match_affine(problem.epilogue, problem.epilogue_inputs())) {
    if (epilogue_ && epilogue_->residual) epilogue_.reset();
    traits_.applies_epilogue = epilogue_.has_value();
    thread_bytes_ = plan_.bytes(shape) + (4 * shape.filters * plan_.width);
    traits_.scratch_bytes = thread_bytes_ * threads_;
    const auto& [depth, height, width] = shape.axes;
    for (int64_t tap = 0; tap < shape.taps(); ++tap) {
      const int64_t row = (tap / width.size / height.size * plan_.heights.inputs(height)) +
                          (tap / width.size % height.size);
      const int64_t x = tap % width.size * width.dilation;
      for (int64_t channel = 0; channel < shape.channels; ++channel) {
        const int64_t line = (x % width.stride * shape.channels) + channel;
        offsets_.push_back(static_cast<int32_t>((row * plan_.row_floats) +
                                                (line * plan_.line_floats) + (x / width.stride)));
      }
    }
    const Tensor& weights = *problem.inputs[1].constant;
    packed_ = problem.weights->packed(
        weights, "by term", problem.inputs[1].bytes(), [&](std::byte* target) {
          for (int64_t i = 0; i < weights.count(); ++i) {
            reinterpret_cast<float*>(target)[i] =
                weights.data<float>()[(i % shape.filters * std::ssize(offsets_)) +
                                      (i / shape.filters)];
          }
        });
  }

  void run(const Arguments& arguments) override {
    const int64_t across = ceil_div(shape_.axes[2].output, plan_.width);
    const int64_t down = std::ssize(plan_.heights.starts);
    const int64_t deep = std::ssize(plan_.depths.starts);
    parallel_for(
        threads_, shape_.batch * deep * down * across, 1, [&](int64_t index, int64_t, int thread) {
          const Block block = {
              index / across / down / deep, plan_.depths.starts[index / across / down % deep],
              plan_.heights.starts[index / across % down], index % across * plan_.width};
          auto* planes = reinterpret_cast<float*>(arguments.scratch + (thread * thread_bytes_));
          copy_block(arguments.floats(0), block, planes);
          compute(arguments, block, planes);
        });
  }

 private:
  struct Block {
    int64_t item, z, y, x;
  };

  // `row` is null in a pad.
  void copy_row(const float* row, int64_t first_output, float* target) const {
    const DenseShape::Axis& width = shape_.axes[2];
    const int64_t line = plan_.line_floats;
    for (int64_t phase = 0; phase < width.stride; ++phase, target += shape_.channels * line) {
      const int64_t first = (first_output * width.stride) + phase - width.pad;
      const int64_t begin =
          row == nullptr ? line
                         : std::min(ceil_div(std::max<int64_t>(-first, 0), width.stride), line);
      const int64_t end = std::clamp(
          ceil_div(std::max<int64_t>(width.input - first, 0), width.stride), begin, line);
      for (float* own = target; own != target + (shape_.channels * line); own += line) {
        std::fill(own, own + begin, 0.0F);
        std::fill(own + end, own + line, 0.0F);
      }
      with_count(shape_.channels, [&, stride = width.stride](auto channels) {
        for (int64_t x = begin; x < end; ++x) {
          const float* voxel = row + ((first + (x * stride)) * channels);
          for (int64_t channel = 0; channel < channels; ++channel)
            target[(channel * line) + x] = voxel[channel];
        }
      });
    }
  }

  void copy_block(const float* input, const Block& block, float* planes) const {
    const auto& [depth, height, width] = shape_.axes;
    const auto source = [](DenseShape::Axis axis, const Lattice& lattice, int64_t start,
                           int64_t index) {
      axis.dilation = lattice.step;
      return axis.source(start, index);
    };
    for (int64_t i = 0; i < plan_.depths.inputs(depth); ++i) {
      const int64_t z = source(depth, plan_.depths, block.z, i);
      for (int64_t j = 0; j < plan_.heights.inputs(height); ++j, planes += plan_.row_floats) {
        const int64_t y = source(height, plan_.heights, block.y, j);
        const int64_t row = (((block.item * depth.input) + z) * height.input) + y;
        copy_row(z < 0 || y < 0 ? nullptr : input + (row * width.input * shape_.channels), block.x,
                 planes);
      }
    }
  }

  void compute(const Arguments& arguments, const Block& block, float* planes) const {
    const auto& [depth, height, width] = shape_.axes;
    const simd::Affine epilogue =
        epilogue_ ? epilogue_->at_item(arguments.reads.subspan(2), block.item) : simd::Affine{};
    float* sums = planes + (plan_.bytes(shape_) / 4);
    const int64_t voxels = std::min(plan_.width, width.output - block.x);
    for (int64_t i = 0, z = block.z; i < plan_.depths.count && z < depth.output;
         ++i, z += plan_.depths.step) {
      for (int64_t j = 0, y = block.y; j < plan_.heights.count && y < height.output;
           ++j, y += plan_.heights.step) {
        const int64_t row = (i * depth.stride * plan_.heights.inputs(height)) + (j * height.stride);
        simd::multiply_narrow({planes + (row * plan_.row_floats), offsets_.data(),
                               std::ssize(offsets_), packed_.floats(), shape_.filters, voxels, sums,
                               plan_.width, &epilogue});
        float* item =
            arguments.output_floats() + (block.item * shape_.item_voxels() * shape_.filters);
        store(sums, voxels, item, (((z * height.output) + y) * width.output) + block.x);
      }
    }
  }

  void store(const float* sums, int64_t voxels, float* item, int64_t first_voxel) const {
    if (is_channels_first_) {
      for (int64_t filter = 0; filter < shape_.filters; ++filter)
        std::copy_n(sums + (filter * plan_.width), voxels,
                    item + (filter * shape_.item_voxels()) + first_voxel);
      return;
    }
    with_count(shape_.filters, [&, stride = plan_.width](auto filters) {
      float* target = item + (first_voxel * filters);
      for (int64_t x = 0; x < voxels; ++x) {
        for (int64_t filter = 0; filter < filters; ++filter)
          target[(x * filters) + filter] = sums[(filter * stride) + x];
      }
    });
  }

  DenseShape shape_;
  NarrowPlan plan_;
  int threads_;
  bool is_channels_first_;
  std::optional<AffineForm> epilogue_;
  int64_t thread_bytes_ = 0;
  std::vector<int32_t> offsets_;
  PackedWeights packed_;
};

std::optional<DenseShape> narrow_shape(const Problem& problem) {
  const std::optional<DenseShape> shape = DenseShape::of(problem);
  return shape && shape->filters <= kMostFilters && NarrowPlan(*shape).bytes(*shape) <= kBlockBytes
             ? shape
             : std::nullopt;
}

}  // namespace

bool suits_narrow(const Problem& problem) {
  const std::optional<DenseShape> shape = narrow_shape(problem);
  if (!shape) return false;
  // Rough cycles for one voxel. The copies take about one for each float.
  const simd::Widths widths = simd::widths();
  const auto terms = static_cast<double>(shape->taps() * shape->channels);
  const auto row = static_cast<double>(shape->axes[2].output);
  const auto overhang =
      static_cast<double>(round_up(shape->axes[2].output, 2 * int64_t{widths.lanes})) / row;
  const auto copies = static_cast<double>(
      (2 * shape->channels * shape->axes[1].stride * shape->axes[2].stride) + shape->filters);
  const double own = (overhang * terms * static_cast<double>(std::max<int64_t>(shape->filters, 4)) /
                      (2 * widths.lanes)) +
                     copies;
  const double blocked = (0.7 * terms * static_cast<double>(widths.vectors(shape->filters))) +
                         static_cast<double>(shape->taps()) + 20;
  return own < blocked;
}

Offer make_narrow(const Problem& problem) {
  const std::optional<DenseShape> shape = narrow_shape(problem);
  if (!shape) return Declined{};
  return std::make_unique<NarrowKernel>(problem, *shape);
}

}  // namespace cuboid::cpu
