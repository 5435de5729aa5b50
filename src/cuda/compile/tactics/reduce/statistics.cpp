#include "cuda/compile/tactics/reduce/statistics.hpp"

#include <algorithm>
#include <bit>
#include <numeric>

#include "base/checked.hpp"
#include "cuda/compile/tactics/reduce/lanes.hpp"

namespace cuboid::cuda {
namespace {

enum class Result : uint8_t { kPartialSums, kMean, kCoefficients };  // as in the kernel

constexpr int64_t kWidestSlab = 128;
constexpr int64_t kMostRowsForSmallBlock = 512;

// A slab holds whole groups and whole vectors.
int64_t narrowest_slab(const Statistics& wanted) {
  return std::lcm(kChannelPadding, wanted.norm ? wanted.norm->group_size : 1);
}

Dim rows_per_sample(const View& x) {
  return element_count(Shape(x.shape.begin() + 1, x.shape.end() - 1));
}

struct Pass {
  int64_t slab = 0;
  int threads = kBlockLanes;
  Dim parts = 1;
  std::optional<View> partial;
  bool reads_partial = false;
  bool is_pivoted = true;
};

Kernel pass_kernel(const View& x, const Statistics& wanted, const Pass& pass) {
  const int64_t channels = x.channels().value();
  const auto lanes = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(pass.slab)));
  // Partial sums are few, so the time goes into adding across threads: each takes fewer channels.
  constexpr int64_t kThreadsAcrossSlab = 8;
  const int64_t own =
      pass.reads_partial ? std::min(lanes / kThreadsAcrossSlab, kChannelPadding) : kChannelPadding;
  const int64_t slabs = ceil_div(channels, pass.slab);
  const bool finishes = pass.reads_partial || !pass.partial;
  const Result result = !finishes     ? Result::kPartialSums
                        : wanted.norm ? Result::kCoefficients
                                      : Result::kMean;

  KernelSource source("reduce/channel_statistics.cuh");
  source.type("X", x.type);
  source.type("Total", pass.reads_partial ? DType::kF64 : DType::kF32);
  source.constant("kResult", static_cast<int>(result));
  source.constant("kChannels", channels);
  source.constant("kPitch", round_up(channels, kChannelPadding));
  source.constant("kSlab", pass.slab);
  source.constant("kSlabs", slabs);
  source.constant("kOwn", own);
  source.constant("kVectors", lanes / own);
  source.flag("kFromPartialSums", pass.reads_partial);
  source.flag("kPivoted", pass.is_pivoted);
  // 16-bit values have already lost what a large mean swamps.
  const bool may_retake = !pass.is_pivoted && wanted.norm && x.type == DType::kF32;
  source.flag("kMayRetake", may_retake);
  source.extent("parts", pass.parts);
  source.size("rows", rows_per_sample(x));
  source.size("x_pitch", *row_pitch(x));
  source.size("partial_rows", pass.partial ? pass.partial->shape[1] : 0);
  source.size("y_pitch", wanted.y.strides_elems[0]);
  source.size("shift_pitch", wanted.norm ? wanted.shift.strides_elems[0] : 0);
  define_norm(source, wanted, DType::kF32);
  const auto pointer = [&](std::string_view name, const View* view, bool is_written) {
    if (view == nullptr) return source.unused_pointer(name, name == "x" ? x.type : DType::kF32);
    return is_written ? source.output(name, *view) : source.input(name, *view);
  };
  pointer("x", pass.is_pivoted || may_retake ? &x : nullptr, false);
  pointer("partial", pass.partial ? &*pass.partial : nullptr, true);
  pointer("y", finishes ? &wanted.y : nullptr, true);
  pointer("shift", result == Result::kCoefficients ? &wanted.shift : nullptr, true);
  constexpr int64_t kPairBytes = 16;
  return source.finish(x.shape[0] * pass.parts * slabs, pass.threads,
                       ((pass.threads / kWarpLanes) + 1) * lanes * kPairBytes);
}

}  // namespace

void define_norm(KernelSource& source, const Statistics& wanted, DType type) {
  source.constant("kGroupSize", wanted.norm ? wanted.norm->group_size : 1);
  source.real("kEpsilon", wanted.norm ? wanted.norm->epsilon : 0);
  source.flag("kAffine", !wanted.gamma_and_beta.empty());
  if (wanted.gamma_and_beta.empty()) {
    source.unused_pointer("gamma", type);
    source.unused_pointer("beta", type);
  } else {
    source.input("gamma", wanted.gamma_and_beta[0]);
    source.input("beta", wanted.gamma_and_beta[1]);
  }
  const bool is_affine = !wanted.gamma_and_beta.empty();
  source.size("gamma_step", is_affine ? wanted.gamma_and_beta[0].channel_stride() : 0);
  source.size("beta_step", is_affine ? wanted.gamma_and_beta[1].channel_stride() : 0);
}

bool are_channel_statistics(const View& x, const Statistics& wanted) {
  if (x.rank() < 3 || arithmetic_type(x.type) != DType::kF32 || !x.channels().is_constant())
    return false;
  if (!row_pitch(x) || !has_whole_vectors(x, kChannelPadding) || rows_per_sample(x) == 0)
    return false;
  Shape expected(x.shape.size(), 1);
  expected.front() = x.shape.front();
  expected.back() = x.shape.back();
  if (wanted.y.shape != expected || wanted.y.channel_stride() != 1) return false;
  if (!wanted.norm) return true;
  return (wanted.norm->channel_axis == x.rank() - 1 ||
          (wanted.norm->group_size == 1 && wanted.gamma_and_beta.empty())) &&
         wanted.shift.type == DType::kF32 && wanted.shift.channel_stride() == 1 &&
         narrowest_slab(wanted) <= kWidestSlab;
}

Kernels channel_statistics_kernels(const Setting& setting, const View& x,
                                   const Statistics& wanted) {
  const int64_t channels = round_up(x.channels().value(), kChannelPadding);
  const int64_t narrowest = narrowest_slab(wanted);
  const Dim rows = rows_per_sample(x);
  // One launch is quicker while each thread has few rows to add.
  constexpr int64_t kRowsForOneLaunch = 4096;
  if (rows.is_constant() && rows.value() * narrowest <= kRowsForOneLaunch * kChannelPadding) {
    constexpr int64_t kSlabOfShortRows = 2 * kChannelPadding;
    const bool is_short = rows.value() <= kMostRowsForSmallBlock;
    return {pass_kernel(x, wanted,
                        {.slab = is_short ? std::lcm(narrowest, kSlabOfShortRows) : narrowest,
                         .threads = is_short ? kBlockLanes : kMostLanes})};
  }
  const int64_t slab = std::min(channels, kWidestSlab);
  constexpr int64_t kLeastRoundsPerPart = 4, kBlocksPerMultiprocessor = 4;
  const int64_t rows_per_round = kBlockLanes * kChannelPadding / slab;
  const Dim wanted_blocks = ceil_div(kBlocksPerMultiprocessor * setting.multiprocessors(),
                                     x.shape[0] * ceil_div(channels, slab));
  const Dim parts =
      max(min(ceil_div(rows, kLeastRoundsPerPart * rows_per_round), wanted_blocks), 1);
  const View partial = partial_sums_buffer(setting, x, parts);
  return {pass_kernel(x, wanted, {.slab = slab, .parts = parts, .partial = partial}),
          pass_kernel(x, wanted, {.slab = narrowest, .partial = partial, .reads_partial = true})};
}

View partial_sums_buffer(const Setting& setting, const View& x, const Dim& rows) {
  return setting.workspace.dense(DType::kF32,
                                 {x.shape[0], rows, padded_channels(x.channels()) * 2});
}

void define_partial_sums(KernelSource& source, const std::optional<View>& partial,
                         const std::optional<Statistics>& wanted) {
  source.flag("kKeepsStatistics", partial.has_value());
  source.flag("kKeepsSquares", partial && wanted->norm);
  source.constant("kPartialPitch", partial ? partial->channels().value() / 2 : 0);
  if (partial) {
    source.output("partial", *partial);
  } else {
    source.unused_pointer("partial", DType::kF32);
  }
}

Kernel statistics_from_partial_sums(const Setting& setting, const View& x, const View& partial,
                                    const Statistics& wanted) {
  return pass_kernel(
      x, wanted,
      {.slab = narrowest_slab(wanted),
       .threads =
           setting.typical(partial.shape[1]) > kMostRowsForSmallBlock ? kMostLanes : kBlockLanes,
       .partial = partial,
       .reads_partial = true,
       .is_pivoted = false});
}

}  // namespace cuboid::cuda
