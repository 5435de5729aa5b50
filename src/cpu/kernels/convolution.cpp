#include "cpu/kernels/convolution.hpp"

#include <algorithm>

#include "cpu/kernels/chunked.hpp"
#include "cpu/kernels/kernels.hpp"
#include "cpu/kernels/window_plan.hpp"
#include "cpu/weight_cache.hpp"

namespace cuboid::cpu {
namespace {

// The widest tile of any instruction set.
constexpr int64_t kBlockFilters = 64;

// Weights are packed as blocks of filters, each [taps, depth, width] and where its filters were.
// A depthwise convolution has one block with every filter.
class ConvolutionKernel final : public ChunkedKernel {
 public:
  ConvolutionKernel(const Problem& problem, const ConvolutionShape& shape, bool is_depthwise)
      : ChunkedKernel(problem, {.elements = shape.filters(),
                                .cost = shape.taps * shape.depth,
                                .thread_scratch_bytes = WindowPlan::scratch_bytes(shape.window)}),
        plan_(problem, shape.window, shape.is_transposed),
        is_depthwise_(is_depthwise),
        depth_(shape.depth),
        filter_floats_(shape.taps * shape.depth) {
    if (is_depthwise) blocks_ = {{.width = shape.filters()}};
    for (int64_t group = 0; !is_depthwise && group < shape.groups; ++group) {
      for (int64_t filter = 0; filter < shape.group_filters; filter += kBlockFilters) {
        blocks_.push_back({group * shape.depth, (group * shape.group_filters) + filter,
                           std::min(kBlockFilters, shape.group_filters - filter)});
      }
    }
    const Operand& weights = problem.inputs[1];
    if (weights.constant != nullptr) {
      const std::string layout =
          is_depthwise ? "depthwise" : text("direct in {} groups", shape.groups);
      packed_ = problem.weights->packed(
          *weights.constant, layout, weights.bytes(),
          [&](std::byte* target) { pack(weights.constant->data<float>(), target); });
    } else {
      repack_offset_bytes_ = traits_.scratch_bytes;
      traits_.scratch_bytes = checked_add(traits_.scratch_bytes, weights.bytes());
    }
  }

  void run(const Arguments& arguments) override {
    if (repack_offset_bytes_) pack(arguments.floats(1), arguments.scratch + *repack_offset_bytes_);
    ChunkedKernel::run(arguments);
  }

 private:
  struct Block {
    int64_t first_channel = 0;
    int64_t first_filter = 0;
    int64_t width = 0;
  };

  void pack(const float* weights, std::byte* target) const {
    for (const Block& block : blocks_) {
      const int64_t offset_bytes = block.first_filter * filter_floats_ * int64_t{sizeof(float)};
      reference::copy_plane(
          sizeof(float), {filter_floats_, 1, block.width}, {block.width, filter_floats_, 1},
          reinterpret_cast<const std::byte*>(weights) + offset_bytes, target + offset_bytes);
    }
  }

  // Block by block, so that a block's weights stay in the cache for the whole chunk.
  void compute(const Arguments& arguments, int64_t begin, int64_t end,
               std::byte* scratch) const override {
    const float* packed =
        repack_offset_bytes_
            ? reinterpret_cast<const float*>(arguments.scratch + *repack_offset_bytes_)
            : packed_.floats();
    for (const Block& block : blocks_) {
      const float* weights = packed + (block.first_filter * filter_floats_);
      plan_.for_each_run(arguments.floats(0) + block.first_channel,
                         arguments.output_floats() + block.first_filter, begin, end, scratch,
                         [&](const simd::TapRun& run, int64_t) {
                           if (is_depthwise_)
                             return simd::convolve_depthwise(run, block.width, weights);
                           simd::convolve(run, {weights, depth_, block.width, block.width});
                         });
    }
  }

  WindowPlan plan_;
  bool is_depthwise_;
  int64_t depth_;
  int64_t filter_floats_;
  std::vector<Block> blocks_;
  PackedWeights packed_;
  std::optional<int64_t> repack_offset_bytes_;  // in the scratch, for weights that are not constant
};

// Each row of the result is a voxel with one tap, and the right matrix is used as it lies.
class MatMulKernel final : public ChunkedKernel {
 public:
  explicit MatMulKernel(const Problem& problem)
      : ChunkedKernel(problem, {.elements = problem.outputs[0].extents.back(),
                                .cost = problem.inputs[0].extents.back()}),
        rows_(problem.outputs[0].extents.end()[-2]),
        depth_(problem.inputs[0].extents.back()),
        columns_(problem.outputs[0].extents.back()) {
    const Extents& extents = problem.outputs[0].extents;
    const std::span batch(extents.data(), extents.size() - 2);
    left_ = reference::Walk(batch, reference::broadcast_strides(problem.inputs[0].extents));
    right_ = reference::Walk(batch, reference::broadcast_strides(problem.inputs[1].extents));
  }

 private:
  void compute(const Arguments& arguments, int64_t begin, int64_t end,
               std::byte* /*scratch*/) const override {
    reference::Walk left = left_;
    reference::Walk right = right_;
    left.seek(begin / rows_);
    right.seek(begin / rows_);
    const simd::Tap tap;
    for (; begin < end; left.advance(), right.advance()) {
      const int64_t row = begin % rows_;
      const int64_t count = std::min(rows_ - row, end - begin);
      simd::convolve({.input = arguments.floats(0) + left.offset() + (row * depth_),
                      .output = arguments.output_floats() + (begin * columns_),
                      .voxels = count,
                      .input_step = depth_,
                      .output_step = columns_,
                      .taps = std::span(&tap, 1)},
                     {arguments.floats(1) + right.offset(), depth_, columns_, columns_});
      begin += count;
    }
  }

  int64_t rows_;
  int64_t depth_;
  int64_t columns_;
  reference::Walk left_;
  reference::Walk right_;
};

}  // namespace

ConvolutionShape::ConvolutionShape(const Problem& problem) {
  const auto* transposed = std::get_if<ConvTranspose>(problem.op);
  is_transposed = transposed != nullptr;
  window = is_transposed ? transposed->window : problem.as<Conv>().window;
  groups = is_transposed ? transposed->groups : problem.as<Conv>().groups;
  taps = tap_count(window);
  depth = problem.inputs[1].extents.back();
  group_filters = problem.inputs[1].extents.front() / groups;
}

Offer make_depthwise(const Problem& problem) {
  const ConvolutionShape shape(problem);
  if (shape.depth != 1 || shape.group_filters != 1) return Declined{};
  return std::make_unique<ConvolutionKernel>(problem, shape, true);
}

Offer make_direct_convolution(const Problem& problem) {
  return std::make_unique<ConvolutionKernel>(problem, ConvolutionShape(problem), false);
}

Offer make_direct_matmul(const Problem& problem) { return std::make_unique<MatMulKernel>(problem); }

}  // namespace cuboid::cpu
