#include <cmath>

#include "base/checked.hpp"
#include "base/text.hpp"
#include "cuda/compile/tactics/attention/attention_problem.hpp"
#include "cuda/compile/tactics/conv/hopper.hpp"

namespace cuboid::cuda {
namespace {

constexpr int64_t kElementBytes = 2, kStepKeys = 16;
constexpr size_t kMapBatchAxes = 3;
constexpr int64_t kAlignment = 1024;
constexpr int64_t kSpareBytes = 2 * kAlignment;  // for that, and for the barriers

struct Schedule {
  int64_t consumers = 0;
  int64_t blocks_per_multiprocessor = 0;
  int64_t keys = 0;
  int64_t chunk = 0;
  bool keeps_spare = false;  // a consumer that only takes the slices which are left over
  bool takes_turns = false;
  int64_t depth_span = 0;  // the bytes of a row in one sheet
  int64_t value_span = 0;
  int64_t stages = 0;
  int64_t query_buffers = 0;
  RegisterSplit registers;
  double estimate_us = 0;

  int64_t tile_queries() const { return kSliceRows * consumers; }
  Dim query_tiles(const Dim& queries) const {
    Dim fewest = ceil_div(queries, tile_queries());
    if (!keeps_spare) return fewest;
    return max(fewest, floor_div(ceil_div(queries, kSliceRows), consumers - 1));
  }
  int64_t depth_bytes(const AttentionSize& size) const {
    return round_up(size.steps() * kStepBytes, depth_span);
  }
  int64_t stage_bytes(const AttentionSize& size) const {
    return keys * (depth_bytes(size) + (chunk * kElementBytes));
  }
  int64_t fixed_bytes(const AttentionSize& size) const {
    return (query_buffers * tile_queries() * depth_bytes(size)) + kSpareBytes;
  }
};

// The widest swizzle whose sheets hold a row in at most `room` bytes.
int64_t span_for(int64_t row_bytes, int64_t room) {
  int64_t span = 128;
  while (round_up(row_bytes, span) > room) span /= 2;
  return span;
}

bool fit(const DeviceSpec& device, const AttentionSize& size, Schedule& s) {
  constexpr int64_t kProducerNeeds = 32, kOtherRegisters = 28, kRegistersForTerms = 12;
  constexpr int64_t kAmpleStages = 3, kMostStages = 6;
  const int64_t needs = size.slice_registers(s.keys, s.chunk) + kOtherRegisters +
                        (size.term_bytes > 0 ? kRegistersForTerms : 0);
  const auto registers = split_registers(1, kProducerNeeds, s.consumers, needs,
                                         std::max(s.keys, s.chunk), s.blocks_per_multiprocessor);
  if (!registers) return false;
  // Consumers take all that the producer can spare.
  s.registers =
      split_registers(1, kProducerNeeds, s.consumers,
                      kRegistersPerLane / (s.consumers + 1) / s.blocks_per_multiprocessor + 1,
                      s.keys, s.blocks_per_multiprocessor)
          .value_or(*registers);
  s.depth_span = span_for(size.steps() * kStepBytes, size.steps() * kStepBytes * 5 / 4);
  s.value_span = span_for(s.chunk * kElementBytes, s.chunk * kElementBytes);
  const int64_t room = device.shared_bytes_per_block(s.blocks_per_multiprocessor);
  s.query_buffers = 2;
  if (s.fixed_bytes(size) + (kAmpleStages * s.stage_bytes(size)) > room) s.query_buffers = 1;
  s.stages = std::min((room - s.fixed_bytes(size)) / s.stage_bytes(size), kMostStages);
  return s.stages >= 2;
}

// From the rates of a multiprocessor's parts. It only has to rank the tiles.
double estimate_us(const Setting& setting, const AttentionSize& size, const Schedule& s) {
  constexpr double kExponentialsPerCycle = 16, kLanesPerCycle = 128, kInstructionsPerScore = 5;
  constexpr double kStageCycles = 250, kTileCycles = 900, kStartCycles = 2000;
  constexpr double kCopyBytesPerCycle = 42, kUnhiddenShare = 0.3;
  // Cycles for one slice of queries and all keys.
  const double stages = real(ceil_div(size.keys, s.keys));
  const double scores = real(kSliceRows * round_up(size.keys, 8));
  const double tensor = (stages * real(size.steps()) * wgmma_cycles(s.keys)) +
                        (real(ceil_div(size.keys, kStepKeys)) * wgmma_cycles(s.chunk));
  const double softmax =
      scores * std::max(1 / kExponentialsPerCycle, ((size.has_softmax ? kInstructionsPerScore : 1) +
                                                    real(size.score_instructions)) /
                                                       kLanesPerCycle);
  const double alone = tensor + softmax + (stages * kStageCycles) + kTileCycles;
  const double crowded = std::max(tensor, softmax) + (kUnhiddenShare * std::min(tensor, softmax));

  // The first multiprocessor has the most tiles, and the most of those with a further slice.
  const int64_t slices = ceil_div(size.queries, kSliceRows);
  const int64_t tiles_of_item = std::max<int64_t>(s.query_tiles(size.queries).value(), 1);
  const auto share_of = [&](int64_t tiles) {
    return ceil_div(size.items * tiles * ceil_div(size.channels, s.chunk),
                    setting.device.multiprocessors);
  };
  const int64_t each = std::max<int64_t>(share_of(tiles_of_item), 1);
  const double busy =
      real(slices / tiles_of_item) + (real(share_of(slices % tiles_of_item)) / real(each));
  const double copy =
      (stages * real(s.stage_bytes(size)) + (busy * scores * real(size.term_bytes) / 2)) /
      kCopyBytesPerCycle;
  const double rates = real(each) * std::max(busy * crowded, copy);
  const double waits = real(ceil_div(each, s.blocks_per_multiprocessor)) * alone;
  return setting.device.rates.launch_us +
         ((std::cbrt(std::pow(rates, 3) + std::pow(waits, 3)) + kStartCycles) /
          setting.device.rates.cycles_per_us);
}

std::vector<Schedule> schedules(const Setting& setting, const AttentionOperands& operands) {
  constexpr int64_t kWidestChunk = 256, kMostKeys = 128;
  const AttentionSize& size = operands.size;
  const int64_t chunk =
      round_up(ceil_div(size.channels, ceil_div(size.channels, kWidestChunk)), 16);
  const int64_t key_step = std::max(kStepKeys, 4 * operands.term_width);
  std::vector<Schedule> found;
  for (const auto& [consumers, blocks] :
       {std::pair(1, 1), {1, 2}, {1, 3}, {2, 1}, {2, 2}, {3, 1}, {4, 1}}) {
    std::vector<Schedule> alike;
    for (int64_t keys = 32; keys <= kMostKeys; keys += key_step) {
      Schedule s{consumers, blocks, keys, chunk};
      if (!fit(setting.device, size, s)) continue;
      for (const bool keeps_spare : {false, consumers > 2}) {
        s.keeps_spare = keeps_spare;
        s.estimate_us = estimate_us(setting, size, s);
        alike.push_back(s);
      }
    }
    if (alike.empty()) continue;
    Schedule best = std::ranges::min(alike, {}, &Schedule::estimate_us);
    found.push_back(best);
    best.takes_turns = true;  // which gained a softmax nothing on an H200
    if (consumers > 1 && blocks == 1 && !size.has_softmax) found.push_back(best);
  }
  std::ranges::stable_sort(found, {}, &Schedule::estimate_us);
  return found;
}

// The batch axes along which the view has matrices of its own, innermost first.
std::vector<int> own_axes(const View& view) {
  std::vector<int> axes;
  for (int axis = view.rank() - 3; axis >= 0; --axis) {
    if (view.shape[axis] != 1 && view.strides_elems[axis] != 0) axes.push_back(axis);
  }
  return axes;
}

bool suits_copy_engine(const Setting& setting, const View& view) {
  std::vector<int> axes = own_axes(view);
  if (axes.size() > kMapBatchAxes) return false;
  if (view.shape.end()[-2] != 1) axes.push_back(view.rank() - 2);
  return std::ranges::all_of(
      axes, [&](int axis) { return setting.typical(view.strides_elems[axis]) > 0; });
}

// Defines name_map(), and name_place(item), which gives a matrix's coordinates in that map.
void define_matrices(KernelSource& source, const std::string& name, const View& view,
                     const Shape& batch, int64_t span, int64_t rows) {
  TensorMap map;
  map.extents = {view.channels()};
  map.box = {static_cast<int>(span / kElementBytes), static_cast<int>(rows), 1, 1, 1};
  map.steps.assign(map.box.size(), 1);
  map.swizzle_bytes = static_cast<int>(span);
  const auto add_axis = [&](const Dim& extent, const Dim& stride) {
    map.extents.push_back(extent);
    map.strides_bytes.push_back(extent == 1 ? Dim(span) : stride * kElementBytes);
  };
  add_axis(view.shape.end()[-2], view.strides_elems.end()[-2]);
  const std::vector<int> axes = own_axes(view);
  for (size_t i = 0; i < kMapBatchAxes; ++i) {
    std::vector<Dim> picks(batch.size(), 0);
    if (i < axes.size()) {
      picks[axes[i]] = 1;
      add_axis(view.shape[axes[i]], view.strides_elems[axes[i]]);
    } else {
      add_axis(1, 0);
    }
    source.offsets(text("{}_axis{}", name, i), batch, picks);
  }
  source.tensor_map(name + "_map", std::move(map), view);
  source.member(
      text("DEVICE Place {0}_place(int i) const {{ return {{{{int({0}_axis0(i)), "
           "int({0}_axis1(i)), int({0}_axis2(i))}}}}; }}",
           name));
}

// Defines the macros CUBOID_name_WGMMA_SHAPE and _SUMS. The sides follow the sums as operands.
void define_instruction(KernelSource& source, std::string_view name, DType type, int64_t columns,
                        char access, std::string_view sides_and_flags) {
  std::vector<std::string> slots;
  std::vector<std::string> sums;
  for (int64_t i = 0; i < columns / 2; ++i) {
    slots.push_back(text("%{}", i));
    sums.push_back(text("\"{}f\"(d[{}])", access, i));
  }
  source.macro(text("CUBOID_{0}_WGMMA_SHAPE \"m64n{1}k16.f32.{2}.{2} {{{3}}}, {4}\"", name, columns,
                    device_type(type), join(slots, ","), sides_and_flags));
  source.macro(text("CUBOID_{}_WGMMA_SUMS(d) {}", name, join(sums, ",")));
}

Tactic tactic_of(const Setting& setting, const AttentionProblem& problem,
                 const AttentionOperands& operands, const Schedule& s) {
  const AttentionSize& size = operands.size;
  const DType type = problem.arithmetic.operands;
  const Shape batch = problem.batch();
  const Dim query_tiles = s.query_tiles(problem.queries());
  const Dim tiles = element_count(batch) * query_tiles * ceil_div(size.channels, s.chunk);

  KernelSource source("attention/attention_wgmma.cuh");
  define_softmax(source, problem, operands, s.keys, s.chunk);
  define_wgmma(source, type, s.keys, s.stages, s.registers, s.blocks_per_multiprocessor);
  define_instruction(source, "FIRST", type, s.keys, '=',
                     text("%{}, %{}, 0, 1, 1, 0, 0", s.keys / 2, (s.keys / 2) + 1));
  const int64_t a = s.chunk / 2;
  define_instruction(source, "TRANSPOSING", type, s.chunk, '+',
                     text("{{%{},%{},%{},%{}}}, %{}, 1, 1, 1, 1", a, a + 1, a + 2, a + 3, a + 4));
  source.constant("kConsumers", s.consumers);
  source.constant("kQueryBuffers", s.query_buffers);
  source.constant("kDepthSpan", s.depth_span);
  source.constant("kValueSpan", s.value_span);
  source.flag("kTakesTurns", s.takes_turns);
  source.extent("items", element_count(batch));
  source.extent("query_tiles", query_tiles);
  source.needs_int32(tiles);
  source.member("struct Place { int at[3]; };");
  define_matrices(source, "q", operands.views[0], batch, s.depth_span, s.tile_queries());
  define_matrices(source, "k", operands.views[1], batch, s.depth_span, s.keys);
  define_matrices(source, "v", operands.views[2], batch, s.value_span, s.keys);
  define_output(source, problem.output, 4);

  const Dim blocks = min(tiles, setting.multiprocessors() * s.blocks_per_multiprocessor);
  const int64_t bytes = s.fixed_bytes(size) + (s.stages * s.stage_bytes(size));
  Kernels kernels = operands.copies;
  kernels.push_back(source.finish(
      blocks, static_cast<int>(128 * (s.consumers + 1)),
      round_up(bytes_to_spread(setting, bytes, blocks, s.blocks_per_multiprocessor, s.estimate_us),
               kAlignment)));
  const std::string_view family = problem.has_softmax ? "wgmma softmax" : "wgmma perceptron";
  return {text("{} {}x{}x{} {}/{}{}{}", family, s.tile_queries(), s.keys, s.chunk, s.stages,
               s.blocks_per_multiprocessor, s.keeps_spare ? " with a spare" : "",
               s.takes_turns ? " in turns" : ""),
          std::move(kernels), s.estimate_us + operands.copies_us, family};
}

Tactics declined(std::string_view reason) {
  Tactics tactics;
  tactics.declined = {text("not wgmma softmax: {}", reason)};
  return tactics;
}

}  // namespace

Tactics attention_wgmma_tactics(const Setting& setting, const AttentionProblem& problem,
                                const AttentionOperands& operands) {
  if (!setting.device.features.wgmma) return {};
  if (!is_half(problem.arithmetic.operands))
    return declined("wgmma can transpose only values of 16 bits");
  if (!std::all_of(operands.views.begin(), operands.views.begin() + 3,
                   [&](const View& view) { return suits_copy_engine(setting, view); }))
    return declined("TMA needs strides that go forwards, and at most three batch axes");
  Tactics tactics;
  for (const Schedule& s : schedules(setting, operands))
    tactics.offered.push_back(tactic_of(setting, problem, operands, s));
  if (tactics.offered.empty()) return declined("a tile of such heads does not fit shared memory");
  return tactics;
}

}  // namespace cuboid::cuda
