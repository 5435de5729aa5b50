#include "cpu/onednn/tactics.hpp"

#include <algorithm>
#include <cstring>

#include "base/text.hpp"
#include "cpu/kernels/convolution.hpp"
#include "cpu/onednn/adapter.hpp"
#include "cpu/onednn/post_ops.hpp"
#include "cpu/parallel.hpp"
#include "cpu/weight_cache.hpp"

namespace cuboid::cpu::onednn {
namespace {

constexpr int64_t kMaxThreadScratchBytes = int64_t{8} << 20;
// The ReLU post-op that keeps NaN costs about 40 multiply-adds. Behind a shorter sum than this, a
// pass of our Map is cheaper.
constexpr int64_t kLeastTermsForRelu = 768;

// Its kernels hold offsets within a sample, and counts of elements, in 32 bits.
bool fits_32_bits(const Problem& problem) {
  constexpr int64_t kLimit = int64_t{1} << 31;
  const auto fits = [&](const Operand& operand) {
    return operand.count() < kLimit && operand.bytes() / operand.extents[0] < kLimit;
  };
  return fits(problem.inputs[0]) && fits(problem.outputs[0]) && problem.inputs[1].bytes() < kLimit;
}

// Not the plain loops called "ref", and for a convolution not im2col before a "gemm".
bool is_fast(const std::string& name, Request::Kind kind) {
  if (name.find("ref") != std::string::npos) return false;
  const size_t gemm = name.find("gemm");
  return kind == Request::Kind::kMatMul || gemm == std::string::npos ||
         name.find("brgemm") != std::string::npos;
}

class DnnlKernel final : public Kernel {
 public:
  DnnlKernel(const Problem& problem, std::unique_ptr<Primitive> primitive,
             const std::optional<Fusion>& fusion, bool packs_weights)
      : primitive_(std::move(primitive)),
        fusion_(fusion.value_or(Fusion{})),
        count_(problem.outputs[0].count()),
        threads_(problem.threads) {
    traits_ = {.scratch_bytes = primitive_->implementation().scratch_bytes,
               .applies_epilogue = fusion.has_value(),
               .detail = primitive_->implementation().name};
    if (fusion_.residual) traits_.overwritable = {*fusion_.residual};
    if (packs_weights) {
      const Tensor& weights = *problem.inputs[1].constant;
      packed_ = problem.weights->packed(
          weights, "oneDNN " + primitive_->weights_layout(), primitive_->packed_weights_bytes(),
          [&](std::byte* target) { primitive_->pack_weights(weights.bytes().data(), target); });
    }
  }

  void run(const Arguments& arguments) override {
    float* result = arguments.output_floats();
    if (fusion_.residual && arguments.floats(*fusion_.residual) != result) {
      const float* residual = arguments.floats(*fusion_.residual);
      parallel_for(threads_, count_, kChunkElements, [=](int64_t begin, int64_t end, int) {
        std::copy(residual + begin, residual + end, result + begin);
      });
    }
    primitive_->run({.source = arguments.reads[0],
                     .weights = packed_.bytes ? packed_.floats() : arguments.reads[1],
                     .bias = fusion_.bias ? arguments.reads[*fusion_.bias] : nullptr,
                     .result = result,
                     .scratch = arguments.scratch});
  }

 private:
  std::unique_ptr<Primitive> primitive_;
  Fusion fusion_;
  int64_t count_;
  int threads_;
  PackedWeights packed_;
};

// With the epilogue fused if a fast implementation takes it, and else without.
Offer make_kernel(const Problem& problem, Request request, std::optional<Fusion> fusion) {
  if (!fits_32_bits(problem)) return Declined{"a tensor is too large for its 32-bit offsets"};
  const auto accepts = [&](const Implementation& implementation) {
    return is_fast(implementation.name, request.kind) &&
           implementation.scratch_bytes <= kMaxThreadScratchBytes * problem.threads;
  };
  const int64_t terms = request.kind == Request::Kind::kMatMul
                            ? problem.inputs[0].extents.back()
                            : problem.inputs[1].count() / problem.inputs[1].extents[0];
  if (fusion && fusion->has_relu() && terms < kLeastTermsForRelu) fusion.reset();
  std::unique_ptr<Primitive> primitive;
  if (fusion && !problem.epilogue.empty()) {
    Request fused = request;
    fused.has_bias = fusion->bias.has_value();
    fused.post_ops = fusion->post_ops;
    primitive = Primitive::create(fused, accepts);
  }
  if (primitive == nullptr) {
    fusion.reset();
    primitive = Primitive::create(request, accepts);
  }
  if (primitive == nullptr) return Declined{"it has no fast kernel with a bounded scratch"};
  return std::make_unique<DnnlKernel>(problem, std::move(primitive), std::move(fusion),
                                      request.kind != Request::Kind::kMatMul);
}

Array row_major(const Extents& extents) { return {extents, row_major_strides(extents)}; }

// Moves the last axis to `position`, without moving the elements.
Array with_last_axis_at(int position, const Extents& extents) {
  Array array = row_major(extents);
  for (Extents* list : {&array.extents, &array.strides}) {
    std::rotate(list->begin() + position, list->end() - 1, list->end());
  }
  return array;
}

}  // namespace

Offer make_convolution(const Problem& problem) {
  ConvolutionShape shape(problem);
  if (problem.inputs[1].constant == nullptr) return Declined{"the weights are not constant"};
  Extents source = problem.inputs[0].extents;
  Extents result = problem.outputs[0].extents;
  if (shape.window.empty()) {
    shape.window = {WindowAxis{}};
    source.insert(source.begin(), 1);
    result.insert(result.begin(), 1);
  }
  if (shape.window.size() > 3) return Declined{"there are more than three spatial axes"};

  Request request{.kind = shape.is_transposed ? Request::Kind::kTransposedConvolution
                                              : Request::Kind::kConvolution,
                  .source = with_last_axis_at(1, source),
                  .result = with_last_axis_at(1, result)};
  Extents weights = {shape.group_filters};
  if (shape.groups > 1) weights.insert(weights.begin(), shape.groups);
  const int depth_position = static_cast<int>(weights.size());
  for (size_t i = 0; i < shape.window.size(); ++i) {
    const WindowAxis& axis = shape.window[i];
    const int64_t before = axis.pad_before.evaluate(problem.symbols);
    const int64_t after = axis.pad_after.evaluate(problem.symbols);
    const int64_t covered = (shape.is_transposed ? result : source)[i + 1];
    // Several of its kernels go wrong where a window has no tap inside the tensor.
    if (std::min(before, after) < 0 || std::max(before, after) >= axis.span() ||
        (axis.size > 1 && axis.dilation > covered)) {
      return Declined{"a window may miss the tensor"};
    }
    weights.push_back(axis.size);
    request.strides.push_back(axis.stride);
    request.dilations.push_back(axis.size > 1 ? axis.dilation : 1);
    request.pads_before.push_back(before);
    request.pads_after.push_back(after);
  }
  weights.push_back(shape.depth);
  request.weights = with_last_axis_at(depth_position, weights);
  // Behind a transposed convolution it applies a bias and post-ops in plain loops.
  return make_kernel(problem, std::move(request),
                     shape.is_transposed ? std::nullopt : match_epilogue(problem));
}

Offer make_matmul(const Problem& problem) {
  return make_kernel(problem,
                     {.kind = Request::Kind::kMatMul,
                      .source = row_major(problem.inputs[0].extents),
                      .weights = row_major(problem.inputs[1].extents),
                      .result = row_major(problem.outputs[0].extents)},
                     match_epilogue(problem));
}

}  // namespace cuboid::cpu::onednn
