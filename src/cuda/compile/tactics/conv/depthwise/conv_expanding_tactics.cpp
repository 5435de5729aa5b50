#include "cuda/compile/tactics/conv/depthwise/conv_expanding_tactics.hpp"

#include "base/checked.hpp"
#include "base/text.hpp"
#include "cuda/compile/tactics/conv/conv_weights.hpp"
#include "cuda/compile/tactics/conv/staging.hpp"

namespace cuboid::cuda {
namespace {

constexpr int64_t kWarpChannels = 16, kPatches = 4;

struct Schedule : WarpTiles {
  int64_t patch_h = 0;
  int64_t patch_w = 0;
  int64_t runs = 1;  // that the depth is cut into
  int64_t steps = 0;
  int64_t pairs = 0;  // of the lines under a patch
  int64_t halo_w = 0;
  int64_t line_units = 0;
  int64_t skew_units = 0;
  int64_t stage_units = 0;
};

struct Layers {
  const ConvProblem& pointwise;
  const ConvProblem& depthwise;

  const Window& window() const { return depthwise.geometry.window; }
  Dim run(const Schedule& s) const { return ceil_div(depthwise.geometry.out[0], s.runs); }
  Shape tiles(const Schedule& s) const {
    const Shape& out = depthwise.geometry.out;
    return {ceil_div(out[0], max(run(s), 1)), ceil_div(out[1], kPatches * s.patch_h),
            ceil_div(out[2], s.patch_w)};
  }
  int64_t filter_tiles(const Schedule& s) const {
    return ceil_div(depthwise.groups, kWarpChannels * s.warps);
  }
  Dim blocks(const Schedule& s) const {
    return depthwise.geometry.samples * element_count(tiles(s)) * filter_tiles(s);
  }
};

bool suits(const Setting& setting, const Layers& layers) {
  const ConvProblem& first = layers.pointwise;
  const ConvProblem& second = layers.depthwise;
  const WindowAxis& along_d = layers.window()[0];
  const auto is_short = [&](const Dim& pad) {
    return pad.upper_bound().value_or(along_d.size) < along_d.size;
  };
  return first.is_ordinary() && first.geometry.is_pointwise() && first.prologue.expr.empty() &&
         first.preparation.empty() && first.arithmetic.is_reduced() &&
         setting.device.has_mma(first.operand_type()) && first.x.type == first.operand_type() &&
         row_pitch(first.x) && has_whole_vectors(first.x, first.unit_lanes()) &&
         std::ranges::all_of(first.output.fused.operands,
                             [](const View& view) { return is_fixed_from(view, 0); }) &&
         second.constant_weights && second.channels == 1 && second.filters == 1 &&
         is_float(second.output.target.type) && along_d.stride == 1 &&
         is_short(along_d.pad_before) && is_short(along_d.pad_after) &&
         second.geometry.each(&WindowAxis::dilation) == Extents(3, 1);
}

bool fit(const Setting& setting, const Layers& layers, Schedule& s) {
  const Window& window = layers.window();
  const int64_t patch_step = s.patch_h * window[1].stride;
  s.steps = ceil_div(layers.pointwise.vectors(), 2);
  s.pairs = ceil_div(patch_step - window[1].stride + window[1].size, 2);
  s.halo_w = ((s.patch_w - 1) * window[2].stride) + window[2].size;
  // The two lines of a pair, and those of four patches, must start in 8 different groups of banks.
  s.line_units = (s.halo_w * 2 * s.steps) + 1;
  s.skew_units = patch_step % 4 == 0 ? 2 : 0;
  const int64_t lines = ((kPatches - 1) * patch_step) + (2 * s.pairs);
  s.stage_units = (lines * s.line_units) + (lines / patch_step * s.skew_units);
  constexpr int64_t kOtherRegisters = 56;
  s.blocks_per_multiprocessor =
      s.blocks_by_registers((2 * layers.depthwise.taps()) + (4 * s.steps) +
                            (2 * window[0].size * s.patch_h * s.patch_w) + kOtherRegisters);
  const auto stages_with = [&](int64_t blocks) {
    return setting.device.shared_bytes_per_block(blocks) / (16 * s.stage_units);
  };
  while (s.blocks_per_multiprocessor > 0 && stages_with(s.blocks_per_multiprocessor) < 2)
    --s.blocks_per_multiprocessor;
  if (s.blocks_per_multiprocessor == 0 || patch_step % 2 != 0) return false;
  s.stages = std::min<int64_t>(stages_with(s.blocks_per_multiprocessor), 3);
  return true;
}

double estimate_us(const Setting& setting, const Layers& layers, const Schedule& s) {
  constexpr double kInstructionsPerGroup = 8, kInstructionsPerOutput = 6,
                   kInstructionsPerPlane = 100;
  // Fitted to timings on Hopper.
  constexpr double kSlack = 1.7, kSlackOfLoneWarp = 2, kStartCycles = 2500;
  const Rates& rates = setting.device.rates;
  const double groups = real(s.pairs * s.halo_w);
  const double outputs = real(2 * s.patch_h * s.patch_w);
  // Cycles of a scheduler for one plane of a warp.
  const double issue = (outputs * (real(layers.depthwise.taps()) + kInstructionsPerOutput)) +
                       (groups * ((1.5 * real(s.steps)) + kInstructionsPerGroup)) +
                       kInstructionsPerPlane;
  const double plane = std::max(issue, groups * real(s.steps) * rates.mma_cycles * kSchedulers);
  const int64_t blocks =
      ceil_div(setting.typical(layers.blocks(s)), setting.device.multiprocessors);
  const int64_t warps = ceil_div(blocks * s.warps, kSchedulers);
  const int64_t planes = std::min(setting.typical(layers.run(s)) + layers.window()[0].size - 1,
                                  setting.typical(layers.depthwise.geometry.in[0]));
  const double cycles = (real(warps * planes) * plane * (warps > 1 ? kSlack : kSlackOfLoneWarp)) +
                        (real(ceil_div(blocks, s.blocks_per_multiprocessor)) * kStartCycles);
  return overlapped_us(
      setting, cycles,
      setting.memory_us(layers.pointwise.x) + setting.memory_us(layers.depthwise.output.target));
}

// [pair of channels][tap][channel of the pair], in float32.
View tap_weights(const Setting& setting, const ConvProblem& depthwise, int64_t padded) {
  const int64_t taps = depthwise.taps();
  Tensor weights(DType::kF32, {padded / 2, taps, 2});
  for (int64_t i = 0; i < depthwise.groups * taps; ++i) {
    const int64_t channel = i / taps;
    weights.mutable_data<float>()[(((channel / 2 * taps) + (i % taps)) * 2) + (channel % 2)] =
        depthwise.constant_weights->data<float>()[i];
  }
  return setting.workspace.constant(weights);
}

// A bias costs nothing as the start of the sums. The epilogue then adds -0, which compilers drop.
void define_between(KernelSource& source, const Output& output) {
  Fused between = output.fused;
  Fused start;
  std::vector<Instruction>& code = between.expr.code;
  const auto reads_of = [&](int value) {
    int64_t count = 0;
    for (const Instruction& step : code)
      count += std::count(step.arguments.begin(), step.arguments.begin() + arity(step.op), value);
    return count;
  };
  for (const Instruction& step : code) {
    if (step.op != ScalarOp::kAdd) continue;
    const Instruction& sum = code[step.arguments[0]];
    Instruction& bias = code[step.arguments[1]];
    if (sum.op != ScalarOp::kOperand || sum.integer != 0 || bias.op != ScalarOp::kOperand ||
        reads_of(step.arguments[0]) != 1 || reads_of(step.arguments[1]) != 1)
      continue;
    start.expr.operand(1, DType::kF32);
    start.operands = {between.operands[bias.integer - 1]};
    bias = {.real = -0.0};
  }
  define_values(source, "start", start, output.target.shape, 2, false);
  define_values(source, "between", between, output.target.shape, 2, false);
}

Tactic tactic_of(const Setting& setting, const Layers& layers, const Schedule& s) {
  const ConvProblem& first = layers.pointwise;
  const ConvProblem& second = layers.depthwise;
  const WindowAxis& along_w = layers.window()[2];
  const bool has_whole_lines = second.geometry.out[2].is_multiple_of(s.patch_w) &&
                               along_w.pad_before.is_constant() && along_w.pad_after.is_constant();
  const int64_t padded = round_up(second.groups, kWarpChannels * s.warps);
  const int64_t units = 2 * s.steps;
  ConvTacticBuilder builder(setting, second);
  KernelSource source("conv/depthwise/conv_expanding.cuh");
  define_window(source, second.geometry);
  source.type("X", first.x.type);
  source.size("x_pitch", *row_pitch(first.x));
  source.input("x", first.x);
  define_between(source, first.output);
  builder.define_result(source, 2);
  builder.define_statistics(source, element_count(layers.tiles(s)));
  for (const auto& [name, value] :
       {std::pair("kPatchH", s.patch_h),
        {"kPatchW", s.patch_w},
        {"kSteps", s.steps},
        {"kStages", s.stages},
        {"kLineUnits", s.line_units},
        {"kSkewUnits", s.skew_units},
        {"kBlocksPerMultiprocessor", s.blocks_per_multiprocessor},
        {"kFilterTiles", layers.filter_tiles(s)},
        {"kChannels", first.channels.value()},
        {"kFilters", second.groups},
        {"kPadBefore", has_whole_lines ? along_w.pad_before.value() : 0},
        {"kPadAfter", has_whole_lines ? along_w.pad_after.value() : 0}}) {
    source.constant(name, value);
  }
  source.flag("kWholeLines", has_whole_lines);
  source.flag("kWholeTiles", false);
  source.extent("run", layers.run(s));
  source.extents("tiles", layers.tiles(s));
  source.input("weights", tap_weights(setting, second, padded));
  source.input(
      "expanding_weights",
      packed_weights(
          setting, first, text("expanding {}", padded), padded * units,
          [=](int64_t i) { return WeightUnit{i / units, 0, i % units}; }, first.unit_lanes()));
  Tactic tactic = builder.finish(
      text("depthwise {}x{}x{} in {}", kPatches * s.patch_h, s.patch_w, kWarpChannels * s.warps,
           s.runs),
      source.finish(layers.blocks(s), static_cast<int>(s.threads()), 16 * s.stages * s.stage_units),
      s.estimate_us);
  tactic.family = "expanding";
  return tactic;
}

}  // namespace

Tactics expanding_tactics(const Setting& setting, const ConvProblem& pointwise,
                          const ConvProblem& depthwise) {
  const Layers layers{pointwise, depthwise};
  if (!suits(setting, layers)) return {};
  std::vector<Schedule> found;
  for (const auto& [patch_h, patch_w] :
       {std::pair(2, 8), std::pair(2, 7), std::pair(2, 4), std::pair(2, 2)}) {
    std::vector<Schedule> alike;
    for (const int64_t warps : {4, 2}) {
      for (int64_t runs = 1;
           runs <= std::min<int64_t>(setting.typical(depthwise.geometry.out[0]), 8); runs *= 2) {
        Schedule s{{.warps = warps}, patch_h, patch_w, runs};
        if (!fit(setting, layers, s)) continue;
        s.estimate_us = estimate_us(setting, layers, s);
        alike.push_back(s);
      }
    }
    keep_best(alike, 3);
    found.insert(found.end(), alike.begin(), alike.end());
  }
  keep_best(found, 6);
  Tactics tactics;
  for (const Schedule& s : found) tactics.offered.push_back(tactic_of(setting, layers, s));
  return tactics;
}

}  // namespace cuboid::cuda
