#include <array>
#include <bit>

#include "base/checked.hpp"
#include "base/text.hpp"
#include "cuda/compile/tactics/conv/conv_families.hpp"
#include "cuda/compile/tactics/conv/conv_weights.hpp"
#include "cuda/compile/tactics/conv/staging.hpp"

namespace cuboid::cuda {
namespace {

using Box = std::array<int64_t, 3>;
constexpr int64_t kPieceBytes = 8, kPiecesPerStep = 4;

// How the depth is cut into pieces; see conv_stem.cuh.
struct Pieces {
  explicit Pieces(const ConvProblem& problem)
      : lanes(problem.unit_lanes() / 2),
        channels(std::min<int64_t>(
            static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(problem.channels.value()))),
            lanes)),
        span(lanes / channels),
        sheets(ceil_div(problem.channels.value(), channels)),
        lines(problem.taps() / problem.geometry.window[2].size),
        in_line(ceil_div(problem.geometry.window[2].size, span)),
        steps(ceil_div(sheets * lines * in_line, kPiecesPerStep)) {}

  int64_t lanes;
  int64_t channels;
  int64_t span;
  int64_t sheets;
  int64_t lines;  // of the window
  int64_t in_line;
  int64_t steps;
};

struct Schedule : WarpTiles {
  Box box = {};
  int64_t halo_pieces = 0;
  int64_t line_pitch = 0;
  int64_t plane_pitch = 0;
  int64_t shared_bytes = 0;

  int64_t patches() const { return box[0] * (box[1] / slices) * (box[2] / 16); }
  int64_t loads() const { return ceil_div(halo_pieces, threads()); }
  int64_t loads_together() const { return ceil_div(loads(), ceil_div(loads(), 10)); }
};

// The least pitch that moves on by `residue` of the 16 pieces that cover the banks.
int64_t pitch_with(int64_t least, int64_t residue) {
  return least + ((((residue - least) % 16) + 16) % 16);
}

bool fit(const Setting& setting, const ConvProblem& problem, const Pieces& pieces, Schedule& s) {
  const Window& window = problem.geometry.window;
  const int64_t reach = ((pieces.in_line - 1) * pieces.span) + 1;
  Box halo;
  for (int axis = 0; axis < 3; ++axis)
    halo[axis] =
        ((s.box[axis] - 1) * window[axis].stride) + (axis == 2 ? reach : window[axis].size);
  s.halo_pieces = pieces.sheets * halo[0] * halo[1] * halo[2];
  // Four rows load at once, so each line of a window starts in the banks behind the last one's.
  const int64_t skew = reach + (3 * window[2].stride);
  s.line_pitch = pitch_with(halo[2], skew);
  s.plane_pitch = pitch_with(halo[1] * s.line_pitch, window[1].size * skew);
  s.shared_bytes = (kPieceBytes * ((pieces.steps * ((4 * s.columns) + 2)) +
                                   (pieces.sheets * halo[0] * s.plane_pitch))) +
                   (s.warps * s.columns * 8);
  constexpr int64_t kOtherRegisters = 48, kLeastRegisters = 80;
  const int64_t registers = std::max(s.sums() + (4 * s.slices) + kOtherRegisters, kLeastRegisters) +
                            (problem.statistics ? s.columns / 2 : 0);
  s.blocks_per_multiprocessor = s.blocks_by_registers(registers);
  while (s.blocks_per_multiprocessor > 0 &&
         s.shared_bytes > setting.device.shared_bytes_per_block(s.blocks_per_multiprocessor))
    --s.blocks_per_multiprocessor;
  return s.blocks_per_multiprocessor > 0;
}

Shape tiles_of(const ConvProblem& problem, const Schedule& s) {
  Shape tiles;
  for (int axis = 0; axis < 3; ++axis)
    tiles.push_back(ceil_div(problem.geometry.out[axis], s.box[axis]));
  return tiles;
}

double estimate_us(const Setting& setting, const ConvProblem& problem, const Pieces& pieces,
                   const Schedule& s) {
  constexpr int64_t kInstructionsPerPiece = 14, kInstructionsPerSum = 1, kInstructionsPerPatch = 20;
  const int64_t steps = s.patches() * pieces.steps;
  const BlockWork work{.products = steps * s.slices * s.columns / 8,
                       .matrix_loads = steps * (s.slices + ceil_div(s.columns, 16)),
                       .copied_units = s.halo_pieces,
                       .other_instructions = (s.warps * s.loads() * kInstructionsPerPiece) +
                                             (s.patches() * ((s.sums() * kInstructionsPerSum) +
                                                             kInstructionsPerPatch)),
                       .barriers = 2,
                       .load_waits = ceil_div(s.loads(), s.loads_together())};
  const int64_t boxes =
      setting.typical(problem.geometry.samples * element_count(tiles_of(problem, s)));
  return estimate_us(setting, s, boxes * ceil_div(problem.filters.value(), s.columns), work,
                     memory_floor_us(setting, problem));
}

std::vector<Schedule> schedules(const Setting& setting, const ConvProblem& problem) {
  const Pieces pieces(problem);
  const int64_t filters = problem.filters.value();
  const int64_t share = ceil_div(filters, ceil_div(filters, 64));
  const int64_t columns = round_up(share, share > 8 ? 16 : 8);
  std::vector<Schedule> found;
  for (const int64_t warps : {4, 8}) {
    for (const int64_t slices : {2, 4}) {
      std::vector<Schedule> alike;
      for (int64_t shape = 0; shape < 36; ++shape) {
        Schedule s{{.warps = warps, .slices = slices, .columns = columns},
                   {1 << (shape / 9), 4 << (shape / 3 % 3), 16 << (shape % 3)}};
        if (s.patches() % warps != 0 || !fit(setting, problem, pieces, s)) continue;
        s.estimate_us = estimate_us(setting, problem, pieces, s);
        alike.push_back(s);
      }
      keep_best(alike, 2);
      found.insert(found.end(), alike.begin(), alike.end());
    }
  }
  return found;
}

// [tile of filters][step][column][piece of the step]
View stem_weights(const Setting& setting, const ConvProblem& problem, const Schedule& s) {
  const Pieces pieces(problem);
  const int64_t filters = problem.filters.value();
  const int64_t channels = problem.channels.value();
  const int64_t width = problem.geometry.window[2].size;
  const int64_t depth = pieces.steps * kPiecesPerStep * pieces.lanes;
  Tensor rows(DType::kF32, {filters, 1, depth});
  for (int64_t i = 0; i < problem.constant_weights->count(); ++i) {
    const int64_t channel = i % channels;
    const int64_t w = i / channels % width;
    const int64_t line = i / channels / width;
    const int64_t piece =
        (((channel / pieces.channels * pieces.lines) + (line % pieces.lines)) * pieces.in_line) +
        (w / pieces.span);
    const int64_t lane = (w % pieces.span * pieces.channels) + (channel % pieces.channels);
    rows.mutable_data<float>()[(line / pieces.lines * depth) + (piece * pieces.lanes) + lane] =
        problem.constant_weights->data<float>()[i];
  }
  ConvProblem in_pieces = problem;
  in_pieces.constant_weights = rows;
  const int64_t fragment = problem.fragment_width(s.columns);
  const auto unit_at = [=, columns = s.columns](int64_t i) {
    const int64_t step = i / kPiecesPerStep / columns;
    return WeightUnit{
        (step / pieces.steps * columns) + filter_of_column(i / kPiecesPerStep % columns, fragment),
        0, (step % pieces.steps * kPiecesPerStep) + (i % kPiecesPerStep)};
  };
  return packed_weights(setting, in_pieces, text("stem {} {}", s.columns, fragment),
                        round_up(filters, s.columns) * pieces.steps * kPiecesPerStep, unit_at,
                        pieces.lanes);
}

Tactic tactic_of(const Setting& setting, const ConvProblem& problem, const Schedule& s) {
  const Pieces pieces(problem);
  const Shape tiles = tiles_of(problem, s);
  const int64_t filter_tiles = ceil_div(problem.filters.value(), s.columns);
  // A block that keeps statistics stays within one sample.
  const Dim segments = problem.statistics ? problem.geometry.samples : 1;
  const Dim boxes = element_count(tiles) * (problem.statistics ? 1 : problem.geometry.samples);
  const Dim room =
      floor_div(setting.multiprocessors() * s.blocks_per_multiprocessor, segments * filter_tiles);
  const Dim workers = min(boxes, max(room, 1));
  View x = problem.x;
  while (x.rank() < 5) x = with_unit_axis(x, 1);

  ConvTacticBuilder builder(setting, problem);
  KernelSource source("conv/stem/conv_stem.cuh");
  define_window(source, problem.geometry);
  source.type("X", problem.operand_type());
  source.type("Sum", problem.sum_type());
  source.sizes("x_stride", x.strides_elems);
  source.input("x", x);
  builder.define_result(source, problem.fragment_width(s.columns));
  builder.define_statistics(source, workers);
  define_warp_tiles(source, s, setting.device.features.async_copies);
  for (const auto& [name, value] : {std::pair("kSpan", pieces.span),
                                    {"kSteps", pieces.steps},
                                    {"kLinePitch", s.line_pitch},
                                    {"kPlanePitch", s.plane_pitch},
                                    {"kLoadsTogether", s.loads_together()},
                                    {"kFilterTiles", filter_tiles},
                                    {"kChannels", problem.channels.value()},
                                    {"kFilters", problem.filters.value()}}) {
    source.constant(name, value);
  }
  source.flag("kRagged", false);
  source.flag("kWholeTiles", problem.filters.is_multiple_of(s.columns));
  source.flag("kPools", problem.pools_planes);
  source.table("tile", {s.box.begin(), s.box.end()});
  source.extents("tiles", tiles);
  source.extent("boxes", boxes);
  source.needs_int32(segments * boxes);
  source.extent("workers", workers);
  source.input("weights", stem_weights(setting, problem, s));
  return builder.finish(text("stem {}x{}x{}x{} by {} {}/{}", s.box[0], s.box[1], s.box[2],
                             s.columns, s.slices, s.warps, s.blocks_per_multiprocessor),
                        source.finish(segments * workers * filter_tiles,
                                      static_cast<int>(s.threads()), s.shared_bytes),
                        s.estimate_us);
}

}  // namespace

Offer offer_stem(const Setting& setting, const ConvProblem& problem) {
  constexpr int64_t kMostChannels = 4;
  if (!problem.is_ordinary() || problem.channels.value() > kMostChannels || problem.zero_point ||
      !problem.arithmetic.is_reduced() || !setting.device.has_mma(problem.operand_type()) ||
      !problem.prologue.expr.empty() || arithmetic_type(problem.x.type) != DType::kF32 ||
      problem.taps() == 1)
    return {};
  if (problem.geometry.each(&WindowAxis::dilation) != Extents(3, 1))
    return {.declined = "it takes no dilation"};
  const std::vector<Schedule> fitting = schedules(setting, problem);
  if (fitting.empty()) return {.declined = "the window is too large for a multiprocessor"};
  return offer_best(setting, problem, fitting, 8, tactic_of);
}

}  // namespace cuboid::cuda
