#include "cpu/tuner.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

#include "base/checked.hpp"
#include "base/hash.hpp"
#include "base/stopwatch.hpp"
#include "cpu/dense/dense.hpp"
#include "cpu/machine.hpp"
#include "cpu/tactics.hpp"
#include "cpu/weight_cache.hpp"

namespace cuboid::cpu {
namespace {

constexpr double kLeastMultiplications = 5e7;  // below this, timing costs more than it could gain
constexpr double kTrialMultiplications = 3e8;  // for each thread
constexpr int64_t kLeastTrialExtent = 16;
// Packing larger weights for each tactic would take longer than many runs, and more memory.
constexpr int64_t kMostWeightBytes = 1 << 20;
// The rule's choice may also take in the epilogue and its neighbours' work, which a trial does not
// show.
constexpr double kMargin = 0.75;
constexpr int kRounds = 3;
constexpr int64_t kMostCacheBytes = 64 << 20;

// The same layer on less of its input, with no epilogue.
Problem trial_of(const Problem& whole) {
  Problem part = {whole.op, whole.inputs, whole.outputs, {}, {}, whole.symbols, whole.threads};
  part.allows_bf16 = whole.allows_bf16;
  Extents& input = part.inputs[0].extents;
  Extents& output = part.outputs[0].extents;
  const Window& window = whole.as<Conv>().window;
  for (size_t axis = 0; axis + 1 < output.size(); ++axis) {
    const double excess =
        DenseShape::of(part)->multiplications() / (kTrialMultiplications * whole.threads);
    const int64_t least = axis == 0 ? (window.empty() ? 128 : 1)
                                    : kLeastTrialExtent * (axis + 2 == output.size() ? 8 : 1);
    const auto wanted = static_cast<int64_t>(static_cast<double>(output[axis]) / excess);
    const int64_t cut =
        output[axis] - std::min(round_up(std::max(wanted, least), axis == 0 ? 1 : 4), output[axis]);
    const int64_t input_cut = cut * (axis == 0 ? 1 : window[axis - 1].stride);
    if (input_cut >= input[axis]) continue;
    output[axis] -= cut;
    input[axis] -= input_cut;
  }
  return part;
}

std::string fastest(Problem trial, const std::vector<std::string>& names) {
  WeightCache weights;
  trial.weights = &weights;
  const Tensor input(DType::kF32, trial.inputs[0].extents);
  Tensor output(DType::kF32, trial.outputs[0].extents);
  const std::array<const void*, 2> reads = {input.data<float>(),
                                            trial.inputs[1].constant->data<float>()};
  void* const target = output.mutable_data<float>();
  std::vector<std::unique_ptr<Kernel>> kernels;
  int64_t scratch_bytes = 0;
  int64_t thread_bytes = 0;
  for (const std::string& name : names) {
    if (!kernels.emplace_back(make_named(name, trial))) continue;
    const Kernel::Traits& traits = kernels.back()->traits();
    scratch_bytes = std::max(scratch_bytes, traits.scratch_bytes);
    thread_bytes = std::max(thread_bytes, round_up(traits.thread_bytes, kCacheLineBytes));
  }
  const std::shared_ptr<std::byte> thread_memories = allocate_bytes(thread_bytes * trial.threads);
  const std::shared_ptr<std::byte> scratch = allocate_bytes(scratch_bytes);
  std::vector<double> times(names.size(), HUGE_VAL);
  for (int round = 0; round < kRounds; ++round) {
    for (size_t i = 0; i < names.size(); ++i) {
      if (!kernels[i] || (round > 1 && times[i] > 2 * std::ranges::min(times))) continue;
      Stopwatch stopwatch;
      kernels[i]->run({reads, {&target, 1}, scratch.get(), thread_memories.get(), thread_bytes});
      times[i] = std::min(times[i], stopwatch.lap_ms() * (i == 0 ? kMargin : 1));
    }
  }
  return names[std::ranges::min_element(times) - times.begin()];
}

}  // namespace

Tuner::Tuner(const std::string& cache_folder)
    : measures_(!cache_folder.empty()),
      cache_(cache_folder, "cpu-timings"),
      machine_(text("{} {} {}", CUBOID_VERSION, processor_name(), simd::widths().lanes)) {}

std::string Tuner::tactic_for(const Problem& problem, std::span<const std::string> excluded) const {
  const std::optional<DenseShape> shape = DenseShape::of(problem);
  if (!shape || problem.inputs[0].type != DType::kF32 || problem.inputs[0].count() == 0 ||
      problem.outputs[0].count() == 0)
    return "";
  std::vector<std::string> names = {"blocked", "oneDNN"};
  if (suits_winograd(problem)) names.insert(names.begin(), "Winograd");
  if (suits_narrow(problem)) names.insert(names.begin(), "narrow");
  std::erase_if(names,
                [&](const std::string& name) { return std::ranges::count(excluded, name) > 0; });
  if (names.empty()) return "";
  if (!measures_ || shape->multiplications() < kLeastMultiplications ||
      problem.inputs[1].bytes() > kMostWeightBytes)
    return names[0];

  const Problem trial = trial_of(problem);
  // Nearby sizes share a choice, so that a new shape seldom waits for a timing.
  std::string description = text("{} {} {} {} {}", machine_, join(names, ","), shape->channels,
                                 shape->filters, suits_bf16(problem));
  for (const int64_t extent : trial.outputs[0].extents)
    description += text(" {}", std::bit_ceil(static_cast<uint64_t>(extent)));
  for (const DenseShape::Axis& axis : shape->axes)
    description += to_text(Extents{axis.size, axis.stride, axis.dilation, axis.pad});
  const std::string key = digest(description);
  const std::scoped_lock lock(mutex_);
  std::string& name = chosen_[key];
  if (!name.empty()) return name;
  if (const std::optional<Bytes> stored = cache_.find(key);
      stored && std::ranges::count(names, stored->chars()) > 0)
    return name = stored->chars();
  name = fastest(trial, names);
  cache_.store(key, std::as_bytes(std::span(name)));
  cache_.trim(kMostCacheBytes);
  return name;
}

}  // namespace cuboid::cpu
