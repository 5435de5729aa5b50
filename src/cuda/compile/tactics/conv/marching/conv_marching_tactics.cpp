#include "base/checked.hpp"
#include "base/text.hpp"
#include "cuda/compile/tactics/conv/conv_families.hpp"
#include "cuda/compile/tactics/conv/conv_forms.hpp"
#include "cuda/compile/tactics/conv/conv_weights.hpp"
#include "cuda/compile/tactics/conv/marching/conv_marching_schedule.hpp"

namespace cuboid::cuda {
namespace {

// A vector of one tap within a plane, and where they start in a stage.
struct DepthUnit {
  int64_t offset_units;
  int64_t tap;
  int64_t vector;
};

// By rising offset, since the second half of a step must not lie before the first.
std::vector<DepthUnit> depth_units(const Window& window, const MarchingSchedule& s) {
  std::vector<DepthUnit> units;
  for (int64_t vector = 0; vector < s.vectors; ++vector) {
    for (int64_t tap = 0; tap < window[1].size * window[2].size; ++tap) {
      const int64_t w = tap % window[2].size;
      const int64_t sheet = (vector / s.chunk_vectors * window[2].stride) + (w % window[2].stride);
      const int64_t voxel = (tap / window[2].size * s.phase_w) + (w / window[2].stride);
      units.push_back(
          {(sheet * s.sheet_units) + (voxel * s.chunk_vectors) + (vector % s.chunk_vectors), tap,
           vector});
    }
  }
  std::sort(units.begin(), units.end(),
            [](const DepthUnit& a, const DepthUnit& b) { return a.offset_units < b.offset_units; });
  return units;
}

// [tile of filters][phase][depth unit][slot][column]
View marching_weights(const Setting& setting, const ConvProblem& problem, const MarchingSchedule& s,
                      const std::vector<DepthUnit>& units) {
  const Window& window = problem.geometry.window;
  const int64_t width = problem.fragment_width(s.filters);
  const int64_t count = filter_tile_count(problem, s) * s.groups * s.weight_units();
  return packed_weights(
      setting, problem, text("marching {} {} {}", s.filters, width, s.chunk_vectors), count,
      [=](int64_t i) {
        const int64_t unit = i / s.columns() % (2 * s.steps);
        const int64_t phase = i / s.columns() / (2 * s.steps) % s.phases;
        const int64_t tap_d =
            ((s.slots - 1 - (i / s.filters % s.slots)) * window[0].stride) + phase;
        if (unit >= std::ssize(units) || tap_d >= window[0].size) return WeightUnit{};
        return WeightUnit{
            (i / s.weight_units() * s.filters) + filter_of_column(i % s.filters, width),
            (tap_d * window[1].size * window[2].size) + units[unit].tap, units[unit].vector};
      },
      problem.unit_lanes());
}

void define_depth_units(KernelSource& source, const std::vector<DepthUnit>& units) {
  std::vector<int64_t> first;
  std::vector<int64_t> second;
  for (size_t i = 0; i < units.size(); i += 2) {
    first.push_back(units[i].offset_units);
    // An odd unit out meets itself again, under zero weights.
    second.push_back(i + 1 < units.size() ? units[i + 1].offset_units - first.back() : 0);
  }
  source.table("first_unit", first);
  source.table("second_unit", second);
}

void define_plane_map(KernelSource& source, const ConvProblem& problem, const View& x,
                      const MarchingSchedule& s) {
  if (s.chunk_vectors == 1 && !s.is_relayed()) return define_input_maps(source, {}, {});
  const Geometry& geometry = problem.geometry;
  const Extents steps = {
      s.is_relayed() ? geometry.window[2].dilation : step_along_w(geometry.window),
      geometry.window[1].dilation, 1, 1};
  const int64_t vectors = s.is_relayed() ? s.loaded_vectors : s.chunk_vectors;
  const std::vector<int> box = {
      static_cast<int>(16 / size_bytes(x.type) * vectors),
      static_cast<int>((s.is_relayed() ? s.halo_w : s.phase_w) * steps[0]),
      static_cast<int>(s.halo_h * steps[1]), 1, 1};
  const bool is_whole = problem.parts.empty();
  define_input_maps(source, is_whole ? std::vector{x} : problem.parts, [&](const View& part) {
    const Dim depth = is_whole ? geometry.in[0] : part.shape[1];
    TensorMap map = channels_last_map(
        part, {geometry.in[2], geometry.in[1], depth, geometry.samples}, steps, box);
    if (s.is_relayed()) map.swizzle_bytes = 0;
    return map;
  });
}

void define_gathering(KernelSource& source, const ConvProblem& problem) {
  source.macro("CUBOID_GATHERS");
  define_window(source, problem.geometry);
  source.type("X", problem.operand_type());
  source.type("Sum", problem.sum_type());
  define_blocks(source, problem);
}

Tactic tactic_of(const Setting& setting, const ConvProblem& problem, const MarchingSchedule& s) {
  const Geometry& geometry = problem.geometry;
  const March march = march_of(setting, problem, s);
  // The last of several groups may reach past the tensors.
  const int64_t filters =
      (problem.groups > 1 ? problem.output.target.channels() : problem.filters).value();
  const std::vector<DepthUnit> units = depth_units(geometry.window, s);
  ConvProblem read = problem;  // so that the parts' joint tensor takes no memory
  if (has_parts_side_by_side(problem)) read.x = problem.parts[0];
  ConvTacticBuilder builder = s.gathers()
                                  ? ConvTacticBuilder(setting, read)
                                  : ConvTacticBuilder(setting, read, problem.operand_type(),
                                                      problem.unit_lanes(), problem.groups == 1);
  KernelSource source("conv/marching/conv_marching.cuh");
  if (s.gathers()) {
    define_gathering(source, problem);
  } else {
    builder.define_input(source);
    // Offsets within a plane are bytes, in 32 bits without a sign.
    source.needs_int32(geometry.in[1] * geometry.in[2] * *row_pitch(builder.x()) *
                       ceil_div(size_bytes(builder.x().type), 2));
  }
  builder.define_result(source, problem.fragment_width(s.filters));
  builder.define_statistics(source, march.workers());
  define_wgmma(source, problem.operand_type(), s.columns(), s.stages, s.registers,
               s.blocks_per_multiprocessor);
  define_depth_units(source, units);
  for (const auto& [name, value] : {std::pair("kConsumers", s.consumers),
                                    {"kGroupFilters", s.filters},
                                    {"kBlockGroups", s.groups},
                                    {"kRelays", s.relays},
                                    {"kVectors", s.groups * s.vectors},
                                    {"kSteps", s.steps},
                                    {"kLoadsTogether", s.loads_together()},
                                    {"kHaloH", s.halo_h},
                                    {"kHaloW", s.halo_w},
                                    {"kPhaseW", s.phase_w},
                                    {"kChunkVectors", s.chunk_vectors},
                                    {"kSheetUnits", s.sheet_units},
                                    {"kChannels", problem.channels.value()},
                                    {"kFilters", filters}}) {
    source.constant(name, value);
  }
  source.flag("kRagged", !problem.channels.is_multiple_of(problem.unit_lanes()));
  source.flag("kPassesRegisters", s.passes_registers);
  source.flag("kWholeTiles", filters % (s.groups * s.filters) == 0);
  source.flag("kFillsTiles", march.fills_tiles());
  source.flag("kSideBySide", has_parts_side_by_side(problem));
  source.flag("kGrouped", problem.groups > 1);
  source.flag("kPools", problem.pools_planes);
  // Of a tensor that is too large to have stayed in the L2 cache.
  constexpr double kUncachedMicroseconds = 8;
  source.flag("kPrefetches", setting.memory_us(problem.x) > kUncachedMicroseconds);
  define_plane_map(source, problem, builder.x(), s);
  march.define(source);
  source.input("weights", marching_weights(setting, problem, s, units));
  const Dim blocks = march.blocks();
  const Kernel kernel = source.finish(blocks, static_cast<int>(128 * (s.consumers + s.producers)),
                                      bytes_to_spread(setting, s.shared_bytes(), blocks,
                                                      s.blocks_per_multiprocessor, s.estimate_us));
  return builder.finish(text("marching{}{} {}x{}x{} {}+{}/{}", s.chunk_vectors > 1 ? " TMA" : "",
                             s.is_relayed() ? " relayed"
                             : s.gathers()  ? " gathering"
                                            : "",
                             s.tile_h, s.tile_w, s.groups * s.filters, s.consumers, s.producers,
                             s.blocks_per_multiprocessor),
                        kernel, s.estimate_us);
}

// Without the launch that moves the blocks into the channels.
Offer offer_gathering(const Setting& setting, ConvProblem problem) {
  problem.x = problem.blocks->thin;
  problem.preparation.pop_back();
  return offer_best(setting, problem, marching_schedules(setting, problem, Feed::kGathered), 4,
                    tactic_of);
}

}  // namespace

Offer offer_marching(const Setting& setting, const ConvProblem& given) {
  if (!suits_wgmma(setting, given)) return {};
  if (!given.is_ordinary() && !(given.has_groups_in_steps && given.geometry.rank() == 3))
    return {.declined =
                "it takes constant weights, one group or narrow ones, and up to three axes"};
  const ConvProblem problem = with_plane_as_rows(given, 8);
  if (!March::can_walk(problem.geometry.window)) return {.declined = kCannotWalk};
  constexpr int64_t kMostChannels = 256;
  std::vector<MarchingSchedule> fitting;
  if (problem.channels.value() <= kMostChannels)
    fitting = marching_schedules(setting, problem, Feed::kPlain);
  if (fitting.empty()) return {.declined = "the weights and two planes exceed shared memory"};
  // Only the copy engine finds a plane in its part.
  if (!problem.parts.empty())
    std::erase_if(fitting, [](const MarchingSchedule& s) { return s.chunk_vectors == 1; });
  // Where their estimates tie, a relay is mostly a little faster, so those come first.
  std::vector<MarchingSchedule> both = marching_schedules(setting, problem, Feed::kRelayed);
  keep_best(both, 4);
  keep_best(fitting, both.empty() ? 6 : 4);
  both.insert(both.end(), fitting.begin(), fitting.end());
  Offer offer = offer_best(setting, problem, both, both.size(), tactic_of);
  if (given.blocks)
    std::ranges::move(offer_gathering(setting, given).tactics, std::back_inserter(offer.tactics));
  return offer;
}

}  // namespace cuboid::cuda
