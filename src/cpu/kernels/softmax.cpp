#include <algorithm>

#include "base/checked.hpp"
#include "cpu/kernels/kernels.hpp"
#include "cpu/parallel.hpp"
#include "cpu/simd/reductions.hpp"
#include "reference/strided.hpp"

namespace cuboid::cpu {
namespace {

class SoftmaxKernel final : public Kernel {
 public:
  explicit SoftmaxKernel(const Problem& problem)
      : split_(problem.inputs[0].extents, problem.as<Softmax>().axis),
        logarithm_(problem.as<Softmax>().logarithm),
        threads_(problem.threads) {
    traits_.overwritable = {0};
  }

  void run(const Arguments& arguments) override {
    const float* x = arguments.floats(0);
    float* y = arguments.output_floats();
    const int64_t extent = split_.extent;
    const int64_t inner = split_.inner;
    const int64_t lines = round_up(units_per_chunk(extent), inner == 1 ? 1 : 16);
    parallel_for(threads_, split_.lines(), lines, [&](int64_t line, int64_t end, int) {
      if (inner == 1) {
        simd::softmax_along_rows({x + (line * extent), end - line, extent, extent}, logarithm_,
                                 y + (line * extent));
        return;
      }
      while (line < end) {
        const int64_t width = std::min(end - line, inner - (line % inner));
        const int64_t offset = split_.at(line, 0);
        simd::softmax_along_columns({x + offset, extent, width, inner}, logarithm_, y + offset);
        line += width;
      }
    });
  }

 private:
  reference::AxisSplit split_;
  bool logarithm_;
  int threads_;
};

}  // namespace

Offer make_softmax(const Problem& problem) { return std::make_unique<SoftmaxKernel>(problem); }

}  // namespace cuboid::cpu
