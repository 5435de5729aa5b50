// Max pools whose windows overlap along the rows. A thread takes a band
// of rows through the depth, so that each input row stays in its cache for all the windows on it.
#include "cpu/simd/sliding.hpp"

#include "base/checked.hpp"
#include "cpu/dense/dense.hpp"
#include "cpu/kernels/kernels.hpp"
#include "cpu/kernels/map_program.hpp"
#include "cpu/parallel.hpp"

namespace cuboid::cpu {
namespace {

constexpr int64_t kBandBytes = 256 << 10;
constexpr int64_t kMostLines = 64;

class SlidingKernel final : public Kernel {
 public:
  SlidingKernel(const Problem& problem, const DenseShape& shape, simd::SlidingFunction slide)
      : shape_(shape),
        slide_(slide),
        threads_(problem.threads),
        pads_are_zeros_(problem.as<Pool>().pads_are_zeros) {
    const auto& [depth, height, width] = shape.axes;
    const int64_t fitting = kBandBytes / (4 * depth.size * width.input * shape.channels);
    band_rows_ = std::clamp<int64_t>(((fitting - height.size) / height.stride) + 1,
                                     std::min<int64_t>(2, height.output), height.output);
    bands_ = ceil_div(height.output, band_rows_);
    slabs_ = std::min(ceil_div(8 * int64_t{threads_}, shape.batch * bands_), depth.output);
    if (problem.epilogue.empty()) return;
    auto compiled =
        compile_map(problem.epilogue, problem.epilogue_inputs(), problem.outputs[0].extents);
    if (auto* program = std::get_if<MapProgram>(&compiled)) epilogue_ = std::move(*program);
    traits_.applies_epilogue = epilogue_.has_value();
  }

  void run(const Arguments& arguments) override {
    const int64_t planes = shape_.axes[0].output;
    parallel_for(threads_, shape_.batch * bands_ * slabs_, 1, [&](int64_t work, int64_t, int) {
      const int64_t slab = work % slabs_;
      for (int64_t z = planes * slab / slabs_; z < planes * (slab + 1) / slabs_; ++z)
        compute_band(arguments, work / slabs_ / bands_, z, work / slabs_ % bands_ * band_rows_);
    });
  }

 private:
  void compute_band(const Arguments& arguments, int64_t item, int64_t z, int64_t top) const {
    const auto& [depth, height, width] = shape_.axes;
    const int64_t channels = shape_.channels;
    const int64_t plane = ((item * depth.output) + z) * height.output;
    std::array<const float*, kMostLines> lines;
    for (int64_t y = top; y < std::min(top + band_rows_, height.output); ++y) {
      int64_t count = 0;
      for (int64_t i = 0; i < depth.size; ++i) {
        for (int64_t j = 0; j < height.size; ++j) {
          const int64_t from_z = depth.source(z, i);
          const int64_t from_y = height.source(y, j);
          if (from_z < 0 || from_y < 0) continue;
          const int64_t row = (((item * depth.input) + from_z) * height.input) + from_y;
          lines[count++] = arguments.floats(0) + (row * width.input * channels);
        }
      }
      const int64_t first = (plane + y) * width.output * channels;
      slide_({std::span(lines).first(count), channels, width.input, width.output, width.pad,
              arguments.output_floats() + first, pads_are_zeros_,
              count < depth.size * height.size});
      if (epilogue_) {
        epilogue_->run(arguments.outputs[0], arguments.reads.subspan(1), arguments.outputs[0],
                       first, first + (width.output * channels));
      }
    }
  }

  DenseShape shape_;
  simd::SlidingFunction slide_;
  int threads_;
  bool pads_are_zeros_;
  int64_t band_rows_ = 1;
  int64_t bands_ = 1;
  int64_t slabs_ = 1;  // into which the depth is cut, where there are few bands
  std::optional<MapProgram> epilogue_;
};

}  // namespace

Offer make_sliding_pool(const Problem& problem) {
  const auto& pool = problem.as<Pool>();
  // What ceil_mode adds beyond the pads is no zero.
  if (pool.kind != Pool::Kind::kMax || (pool.ceil_mode && pool.pads_are_zeros) ||
      pool.window.size() > 3)
    return Declined{};
  const DenseShape shape = DenseShape::of(problem, pool.window);
  const auto& [depth, height, width] = shape.axes;
  const simd::SlidingFunction slide = simd::sliding_maximum(width.size, width.stride);
  if (slide == nullptr || width.dilation != 1 || width.pad >= width.size ||
      ((width.output - 1) * width.stride) - width.pad >= width.input ||
      width.output < simd::kLeastSlidingOutputs || depth.size > kMostLines / height.size ||
      shape.channels < simd::widths().lanes)
    return Declined{};
  return std::make_unique<SlidingKernel>(problem, shape, slide);
}

}  // namespace cuboid::cpu
