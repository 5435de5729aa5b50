#include <cmath>

#include "cpu/kernels/chunked.hpp"
#include "cpu/kernels/kernels.hpp"
#include "cpu/kernels/window_plan.hpp"

namespace cuboid::cpu {
namespace {

class PoolKernel final : public ChunkedKernel {
 public:
  PoolKernel(const Problem& problem, const Pool& op)
      : ChunkedKernel(problem, {.elements = problem.outputs[0].extents.back(),
                                .cost = tap_count(op.window),
                                .thread_scratch_bytes = WindowPlan::scratch_bytes(op.window)}),
        plan_(problem, op.window, false),
        kind_(op.kind),
        pads_are_zeros_(op.pads_are_zeros),
        channels_(problem.outputs[0].extents.back()) {}

 private:
  void compute(const Arguments& arguments, int64_t begin, int64_t end,
               std::byte* scratch) const override {
    const auto pool = [&](const simd::TapRun& run, int64_t padded_taps) {
      const int64_t counted = pads_are_zeros_ ? padded_taps : std::ssize(run.taps);
      if (kind_ == Pool::Kind::kMax) {
        simd::pool_max(run, channels_, counted > std::ssize(run.taps) ? 0 : -HUGE_VALF);
      } else {
        simd::pool_sum(run, channels_,
                       kind_ == Pool::Kind::kMean ? static_cast<float>(counted) : 1);
      }
    };
    plan_.for_each_run(arguments.floats(0), arguments.output_floats(), begin, end, scratch, pool);
  }

  WindowPlan plan_;
  Pool::Kind kind_;
  bool pads_are_zeros_;
  int64_t channels_;
};

}  // namespace

Offer make_pool(const Problem& problem) {
  const auto& op = problem.as<Pool>();
  // A window may be far larger than the input, and its list of taps then far too long.
  constexpr int64_t kMaxTaps = int64_t{1} << 22;
  if (tap_count(op.window) > kMaxTaps) return Declined{"the window has too many taps to list"};
  return std::make_unique<PoolKernel>(problem, op);
}

}  // namespace cuboid::cpu
