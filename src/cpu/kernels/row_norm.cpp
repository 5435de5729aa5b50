#include "cpu/kernels/chunked.hpp"
#include "cpu/kernels/kernels.hpp"
#include "cpu/simd/attention.hpp"

namespace cuboid::cpu {
namespace {

class RowNormKernel final : public ChunkedKernel {
 public:
  explicit RowNormKernel(const Problem& problem)
      : ChunkedKernel(problem, {.elements = problem.inputs[0].extents.back()}),
        op_(problem.as<RowNorm>()),
        width_(problem.inputs[0].extents.back()) {
    traits_.overwritable = {0};
  }

 private:
  void compute(const Arguments& arguments, int64_t begin, int64_t end,
               std::byte* /*thread_scratch*/) const override {
    simd::normalise_rows({.input = arguments.floats(0) + (begin * width_),
                          .output = arguments.output_floats() + (begin * width_),
                          .rows = end - begin,
                          .width = width_,
                          .centred = op_.centred,
                          .epsilon = static_cast<float>(op_.epsilon),
                          .least_divisor = static_cast<float>(op_.least_divisor)});
  }

  RowNorm op_;
  int64_t width_;
};

}  // namespace

Offer make_row_norm(const Problem& problem) { return std::make_unique<RowNormKernel>(problem); }

}  // namespace cuboid::cpu
