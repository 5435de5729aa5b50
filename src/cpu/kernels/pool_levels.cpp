#include <algorithm>

#include "cpu/dense/dense.hpp"
#include "cpu/kernels/kernels.hpp"
#include "cpu/parallel.hpp"
#include "cpu/simd/levels.hpp"

namespace cuboid::cpu {
namespace {

// The maximum of 8-bit levels: over the input's lines that a line of windows covers, and then along
// that line.
class LevelPoolKernel final : public Kernel {
 public:
  explicit LevelPoolKernel(const Problem& problem)
      : shape_(DenseShape::of(problem, problem.as<Pool>().window)),
        are_signed_(problem.inputs[0].type == DType::kI8),
        threads_(problem.threads) {
    const DenseShape::Axis& width = shape_.axes[2];
    padded_width_ =
        std::max(((width.output - 1) * width.stride) + ((width.size - 1) * width.dilation) + 1,
                 width.pad + width.input);
    thread_bytes_ = 2 * padded_width_ * shape_.channels;
    traits_.scratch_bytes = threads_ * thread_bytes_;
  }

  void run(const Arguments& arguments) override {
    const int64_t lines = shape_.batch * shape_.axes[0].output * shape_.axes[1].output;
    const int64_t line_bytes = shape_.axes[2].output * shape_.channels;
    parallel_for(
        threads_, lines, units_per_chunk(line_bytes), [&](int64_t line, int64_t end, int thread) {
          auto* scratch = reinterpret_cast<uint8_t*>(arguments.scratch) + (thread * thread_bytes_);
          for (; line < end; ++line) {
            merge_lines(static_cast<const uint8_t*>(arguments.reads[0]), line, scratch);
            slide(scratch, static_cast<uint8_t*>(arguments.outputs[0]) + (line * line_bytes));
          }
        });
  }

 private:
  void merge_lines(const uint8_t* input, int64_t line, uint8_t* merged) const {
    const auto& [depth, height, width] = shape_.axes;
    const int64_t item = line / (depth.output * height.output);
    const int64_t bytes = width.input * shape_.channels;
    std::fill_n(merged, padded_width_ * shape_.channels, are_signed_ ? 0x80 : 0);
    for (int64_t i = 0; i < depth.size; ++i) {
      const int64_t z = depth.source(line / height.output % depth.output, i);
      for (int64_t j = 0; j < height.size && z >= 0; ++j) {
        const int64_t y = height.source(line % height.output, j);
        if (y < 0) continue;
        simd::raise_levels(input + (((((item * depth.input) + z) * height.input) + y) * bytes),
                           are_signed_, merged + (width.pad * shape_.channels), bytes);
      }
    }
  }

  // Every place gets its maximum, in long runs, and the stride then picks some.
  void slide(uint8_t* merged, uint8_t* output) const {
    const DenseShape::Axis& width = shape_.axes[2];
    const int64_t channels = shape_.channels;
    const int64_t bytes = (((width.output - 1) * width.stride) + 1) * channels;
    uint8_t* maxima = width.stride == 1 ? output : merged + (padded_width_ * channels);
    std::copy_n(merged, bytes, maxima);
    for (int64_t tap = 1; tap < width.size; ++tap)
      simd::raise_levels(merged + (tap * width.dilation * channels), are_signed_, maxima, bytes);
    for (int64_t x = 0; x < width.output && width.stride > 1; ++x)
      std::copy_n(maxima + (x * width.stride * channels), channels, output + (x * channels));
  }

  DenseShape shape_;
  bool are_signed_;
  int threads_;
  int64_t padded_width_ = 0;
  int64_t thread_bytes_ = 0;
};

}  // namespace

Offer make_level_pool(const Problem& problem) {
  const auto& op = problem.as<Pool>();
  const DType type = problem.inputs[0].type;
  if ((type != DType::kI8 && type != DType::kU8) || op.kind != Pool::Kind::kMax) return Declined{};
  if (op.window.size() > 3) return Declined{"it has over three axes"};
  if (type == DType::kI8 && op.pads_are_zeros) return Declined{"its pads are not the lowest level"};
  return std::make_unique<LevelPoolKernel>(problem);
}

}  // namespace cuboid::cpu
