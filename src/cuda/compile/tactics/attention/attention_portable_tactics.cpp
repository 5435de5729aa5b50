#include "base/checked.hpp"
#include "base/text.hpp"
#include "cuda/compile/tactics/attention/attention_problem.hpp"

namespace cuboid::cuda {
namespace {

constexpr int64_t kTile = 64, kSkew = 4, kFloatBytes = 4;
constexpr int kThreads = 128;

int64_t shared_bytes(int64_t sheet, int64_t chunk) {
  return kTile * (std::max(2 * (sheet + kSkew), kTile + kSkew) + chunk) * kFloatBytes;
}

// The even share of `whole`, in multiples of `unit`, that is at most `most`.
int64_t share_of(int64_t whole, int64_t most, int64_t unit) {
  whole = std::max<int64_t>(whole, 1);
  return round_up(ceil_div(whole, ceil_div(whole, most)), unit);
}

double estimate_us(const Setting& setting, const AttentionProblem& problem, const Dim& blocks,
                   int64_t products) {
  constexpr double kShareOfPeak = 0.5;
  constexpr int64_t kProductsPerScore = 24;  // that the softmax takes as long as
  const Rates& rates = setting.device.rates;
  const int64_t flops = ceil_div(setting.typical(blocks), setting.device.multiprocessors) * kTile *
                        round_up(setting.typical(problem.keys()), kTile) * 2 *
                        (products + kProductsPerScore);
  return rates.launch_us + (static_cast<double>(flops) /
                            (kShareOfPeak * rates.fp32_flops_per_cycle * rates.cycles_per_us));
}

}  // namespace

Tactic attention_portable_tactic(const Setting& setting, const AttentionProblem& problem) {
  constexpr int64_t kWidestSheet = 32, kWideChunk = 128, kNarrowChunk = 96;
  const int64_t depth = problem.inputs[0].channels().value();
  const int64_t channels = problem.channels();
  const int64_t sheet = share_of(depth, kWidestSheet, 8);
  const bool has_room = shared_bytes(sheet, kWideChunk) <= setting.device.shared_bytes_per_block(1);
  const int64_t chunk = share_of(channels, has_room ? kWideChunk : kNarrowChunk, 16);
  const Dim query_tiles = ceil_div(problem.queries(), kTile);
  const Dim blocks = element_count(problem.batch()) * query_tiles * ceil_div(channels, chunk);

  KernelSource source("attention/attention_portable.cuh");
  define_scores(source, problem, problem.inputs, chunk, 1);
  define_pointers(source, problem, problem.inputs);
  source.constant("kSheet", sheet);
  source.extent("query_tiles", query_tiles);
  define_output(source, problem.output, chunk % 32 == 0 ? 4 : 2);
  return {text("portable softmax {}x{}x{}", kTile, kTile, chunk),
          {source.finish(blocks, kThreads, shared_bytes(sheet, chunk))},
          estimate_us(setting, problem, blocks, depth + chunk),
          "portable softmax"};
}

}  // namespace cuboid::cuda
