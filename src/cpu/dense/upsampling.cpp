// A transposed convolution whose windows tile its result. For each row of taps it is a pointwise
// convolution, from a row of the input to a row of the output.
#include "base/checked.hpp"
#include "cpu/dense/dense_kernel.hpp"
#include "cpu/parallel.hpp"
#include "cpu/weight_cache.hpp"

namespace cuboid::cpu {
namespace {

using simd::kTileRows;

constexpr int64_t kChunkVoxels = 96;

// The shape's filters are those of a row of taps.
class UpsamplingKernel final : public DenseKernel {
 public:
  UpsamplingKernel(const Problem& problem, const DenseShape& shape)
      : DenseKernel(problem, shape),
        tap_rows_(shape.axes[0].size * shape.axes[1].size),
        own_filters_(shape.filters / shape.axes[2].size) {
    const Tensor& weights = *problem.inputs[1].constant;
    packed_ = problem.weights->packed(
        weights, text("tap rows of {}", widths_.lanes),
        4 * tap_rows_ * padded_filters() * shape.channels,
        [&](std::byte* target) { pack(weights.data<float>(), reinterpret_cast<float*>(target)); });
  }

  void run(const Arguments& arguments) override {
    const int64_t lines = shape_.axes[0].input * shape_.axes[1].input;
    const int64_t chunk_lines = ceil_div(kChunkVoxels, shape_.axes[2].input);
    const int64_t chunks = ceil_div(lines, chunk_lines);
    parallel_for(threads_, shape_.batch * chunks * tap_rows_, 1, [&](int64_t work, int64_t, int) {
      const int64_t item = work / tap_rows_ / chunks;
      const int64_t first = work / tap_rows_ % chunks * chunk_lines;
      const simd::Affine affine = epilogue_at(arguments, item);
      for (const Panel& panel : panels_) {
        simd::PanelEpilogue epilogue;
        lay_out(affine, arguments.output_floats(), panel, own_filters_, epilogue);
        for (int64_t line = first; line < std::min(first + chunk_lines, lines); ++line)
          multiply(arguments.floats(0), (item * lines) + line, work % tap_rows_, panel, epilogue);
      }
    });
  }

 private:
  // [rows of taps, panels, channels, a panel's filters]
  void pack(const float* weights, float* target) const {
    const int64_t channels = shape_.channels;
    for (int64_t row = 0; row < tap_rows_; ++row) {
      for (const Panel& panel : panels_) {
        const int64_t width = int64_t{panel.vectors} * widths_.lanes;
        for (int64_t lane = 0; lane < width; ++lane) {
          const int64_t filter = filter_of(panel, lane);
          const int64_t tap = (row * shape_.axes[2].size) + (filter / own_filters_);
          const float* source =
              weights + (((filter % own_filters_ * shape_.taps()) + tap) * channels);
          for (int64_t i = 0; i < channels; ++i) target[(i * width) + lane] = source[i];
        }
        target += channels * width;
      }
    }
  }

  void multiply(const float* input, int64_t line, int64_t tap_row, const Panel& panel,
                const simd::PanelEpilogue& epilogue) const {
    const auto& [depth, height, width] = shape_.axes;
    const int64_t plane = (line / height.input * depth.size) + (tap_row / height.size);
    const int64_t row =
        (plane * height.output) + (line % height.input * height.size) + (tap_row % height.size);
    simd::Stretch stretch = {};
    simd::TileProduct product{
        .stretches = &stretch,
        .stretch_count = 1,
        .depth = shape_.channels,
        .panel = packed_.floats() +
                 (((tap_row * vectors_) + panel.first_vector) * widths_.lanes * shape_.channels),
        .epilogue = &epilogue};
    for (int64_t x = 0, tiles = ceil_div(width.input, kTileRows); tiles > 0; --tiles) {
      const int64_t rows = ceil_div(width.input - x, tiles);
      for (int64_t i = 0; i < rows; ++i)
        stretch.rows[i] = input + (((line * width.input) + x + i) * shape_.channels);
      product.first_float = ((row * width.input) + x) * shape_.filters;
      tiles_[rows][panel.vectors](product);
      x += rows;
    }
  }

  int64_t tap_rows_;
  int64_t own_filters_;
  PackedWeights packed_;
};

}  // namespace

Offer make_upsampling(const Problem& problem) {
  const auto& op = problem.as<ConvTranspose>();
  if (op.groups != 1 || op.window.size() > 3 || problem.inputs[1].constant == nullptr)
    return Declined{};
  DenseShape shape = DenseShape::of(problem, op.window);
  shape.filters *= shape.axes[2].size;
  const auto tiles = [](const DenseShape::Axis& axis) {
    return axis.size == axis.stride && (axis.dilation == 1 || axis.size == 1) && axis.pad == 0 &&
           axis.output == axis.input * axis.size;
  };
  if (!std::ranges::all_of(shape.axes, tiles) || shape.filters < simd::widths().lanes)
    return Declined{};
  return std::make_unique<UpsamplingKernel>(problem, shape);
}

}  // namespace cuboid::cpu
