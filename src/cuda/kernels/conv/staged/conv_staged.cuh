// Implicit-GEMM convolution or matmul for wide layers, through mma.sync.
//
// The depth of the product is a list of units, tap by tap. A stage holds kUnits of them for every
// row and column of the tile, and the stages form a ring in shared memory. A thread copies the same
// unit of several lines, so it finds the tap once a stage. Fragments are loaded a step ahead of
// their use, also across the barrier between stages.
// Layer: Sum, kAsync, kBlocksPerMultiprocessor, kConstantWeights, kGroups, kRagged, kRank,
// kSharedBytes, kSplits, kStageUnits, kStoreBatch, kTaps, kZeroPoint, channels, dilation,
// filter_tiles, filters, in, overhangs, row_tiles, rows, segments, size, split_stages, vectors,
// weights, weights_offset, weights_pitch, x, x_offset, x_pitch.
#include "common/window.cuh"
#include "conv/staging.cuh"

constexpr int kUnits = Layer::kStageUnits, kSteps = kUnits / 2;
constexpr int kTileRows = kWarpsDown * kSlices * 16;
constexpr int kSlotUnits = (kTileRows + kTileColumns) * kUnits;
constexpr int kRound = Layer::kThreads / kUnits;  // the lines that a block copies at once
constexpr int kRowLoads = kTileRows / kRound, kColumnLoads = (kTileColumns + kRound - 1) / kRound;
static_assert(kUnits == 4 || kUnits == 8, "A line of a stage must have 64 or 128 bytes.");
static_assert(kRound % 8 == 0 && kTileRows % kRound == 0, "A tile must be whole rounds of copies.");
static_assert(kStages * kSlotUnits * sizeof(Unit) <= Layer::kSharedBytes,
              "The stages must fit the launch's shared memory.");

// Permutes the units of a line, so that the same unit of 8 neighbouring lines covers all banks.
DEVICE int place_in_slot(u32 line, u32 unit) {
  return line * kUnits + (unit ^ line / (8 / kUnits) % kUnits);
}

// A bit for each position along each axis of the window, set where it lies inside the input.
DEVICE u32 positions_inside(const Layer& layer, const Corner& corner) {
  u32 inside = 0;
  int bit = 0;
  UNROLL
  for (int axis = Layer::kRank - 1; axis >= 0; --axis) {
    if (!Layer::overhangs(axis)) continue;
    UNROLL
    for (int i = 0; i < Layer::size(axis); ++i)
      inside |= u32(is_within(corner.at[axis] + i * Layer::dilation(axis), layer.in(axis)))
                << bit++;
  }
  return inside;
}

struct Loader {
  const X* rows[kRowLoads];
  u32 inside[kRowLoads];
  const X* columns[kColumnLoads];
  int unit;
  int end_unit;
  int count;  // of the channels that are left, from the unit that started last
  Copy copies[kRowLoads + kColumnLoads];

  DEVICE static int line() { return u32(thread_index()) / kUnits; }
  DEVICE static Unit* target(Unit* slot, int load) {
    return slot + place_in_slot(line(), u32(thread_index()) % kUnits) + load * kRound * kUnits;
  }
  DEVICE static bool has_load(int load) {
    return (load + 1) * kRound <= kTileRows + kTileColumns ||
           load * kRound + line() < kTileRows + kTileColumns;
  }

  DEVICE void start(const Layer& layer, Unit* slot) {
    int tap = Layer::kTaps == 1 ? 0 : unit;
    const int channel = (Layer::kTaps == 1 ? unit : take(tap, layer.vectors())) * kUnitLanes;
    count = Layer::kRagged ? smaller(kUnitLanes, layer.channels() - channel) : kUnitLanes;
    const int bytes = unit < end_unit ? count * int(sizeof(X)) : 0;
    const Index in_column = tap * layer.weights_pitch() + channel;
    Index in_row = channel, step = layer.x_pitch();
    u32 needed = 0;
    int bit = 0;
    UNROLL
    for (int axis = Layer::kRank - 1; axis >= 0; --axis) {
      const int position = take(tap, Layer::size(axis));
      in_row += position * Layer::dilation(axis) * step;
      step *= layer.in(axis);
      if (!Layer::overhangs(axis)) continue;
      needed |= 1u << (bit + position);
      bit += Layer::size(axis);
    }
    UNROLL
    for (int i = 0; i < kRowLoads; ++i) {
      const bool is_inside = (needed & ~inside[i]) == 0;
      if (Layer::kZeroPoint != 0 && !is_inside) {
        copies[i].fill(target(slot, i), unit_of_bytes(Layer::kZeroPoint));
      } else {
        copies[i].start(target(slot, i), rows[i] + in_row, is_inside ? bytes : 0);
      }
    }
    UNROLL
    for (int i = kRowLoads; i < kRowLoads + kColumnLoads; ++i) {
      if (has_load(i)) copies[i].start(target(slot, i), columns[i - kRowLoads] + in_column, bytes);
    }
    if (Layer::kAsync) close_copy_group();
    unit += kUnits;
  }

  DEVICE void land(Unit* slot) {
    UNROLL
    for (int i = 0; i < kRowLoads + kColumnLoads; ++i) {
      if (has_load(i)) copies[i].land(target(slot, i), count);
    }
  }
};

struct Fragments {
  u32 rows[kSlices][4];
  WeightFragments weights;

  DEVICE void load(const Unit* slot, int step) {
    const int row = warp_down() * kSlices * 16 + lane_index() % 16;
    const int column = kTileRows + warp_across() * kColumns + WeightFragments::lane_column();
    const Unit* own = slot + place_in_slot(row, 2 * step + lane_index() / 16);
    UNROLL
    for (int slice = 0; slice < kSlices; ++slice)
      load_matrices<4>(rows[slice], own + slice * 16 * kUnits);
    weights.load(slot + place_in_slot(column, 2 * step + WeightFragments::lane_half()), kUnits);
  }

  DEVICE void multiply(Layer::Sum (&sums)[kSlices][kColumns / 2]) {
    if (!Layer::kConstantWeights) round_operands(X(), weights.words);
    UNROLL
    for (int slice = 0; slice < kSlices; ++slice) {
      round_operands(X(), rows[slice]);
      weights.multiply(sums[slice], rows[slice]);
    }
  }
};

KERNEL(Layer::kThreads, Layer::kBlocksPerMultiprocessor) {
  Unit* ring = reinterpret_cast<Unit*>(shared_memory());
  int segment = block_index();
  const int first_filter = take(segment, layer.filter_tiles()) * kTileColumns;
  const int group = take(segment, Layer::kGroups);
  const Index first_row = Index(take(segment, layer.row_tiles())) * kTileRows;
  const int split = take(segment, Layer::kSplits);

  // Lines past the end repeat the last, and their sums are dropped.
  Loader loader;
  UNROLL
  for (int i = 0; i < kRowLoads; ++i) {
    const Corner corner =
        corner_of(layer, smaller(first_row + i * kRound + Loader::line(), layer.rows() - 1));
    loader.rows[i] = layer.x() + layer.x_offset(segment) + group * layer.channels() +
                     corner.voxel * layer.x_pitch();
    loader.inside[i] = positions_inside(layer, corner);
  }
  UNROLL
  for (int i = 0; i < kColumnLoads; ++i) {
    const int filter =
        smaller(first_filter + filter_of_column(i * kRound + Loader::line()), layer.filters() - 1);
    loader.columns[i] =
        reinterpret_cast<const X*>(layer.weights()) + layer.weights_offset(segment) +
        (Index(group) * layer.filters() + filter) * Layer::kTaps * layer.weights_pitch();
  }
  const int begin_unit = split * layer.split_stages() * kUnits;
  loader.unit = begin_unit + u32(thread_index()) % kUnits;
  loader.end_unit =
      smaller(begin_unit + layer.split_stages() * kUnits, Layer::kTaps * layer.vectors());

  await_earlier_kernels();
  UNROLL
  for (int slot = 0; slot < kStages; ++slot) {
    loader.start(layer, ring + slot * kSlotUnits);
    if (slot == 0) loader.land(ring);
  }
  if (Layer::kAsync) await_copy_groups<kStages - 1>();
  sync_block();

  Layer::Sum sums[kSlices][kColumns / 2] = {};
  Fragments fragments[2];
  fragments[0].load(ring, 0);
  int slot = 0;
  NO_UNROLL
  for (int stage = 0; stage < layer.split_stages(); ++stage) {
    Unit* current = ring + slot * kSlotUnits;
    slot = next_slot(slot);
    UNROLL
    for (int step = 1; step < kSteps; ++step) {
      fragments[step % 2].load(current, step);
      fragments[1 - step % 2].multiply(sums);
    }
    // Behind this barrier the next stage is whole, and every warp has read the current one.
    loader.land(ring + slot * kSlotUnits);
    if (Layer::kAsync) await_copy_groups<kStages - 2>();
    sync_block();
    fragments[0].load(ring + slot * kSlotUnits, 0);
    loader.start(layer, current);
    fragments[1].multiply(sums);
  }
  if (Layer::kAsync) await_copy_groups<0>();

  const Index base_row = (Index(split) * layer.segments() + segment) * layer.rows();
  UNROLL
  for (int slice = 0; slice < kSlices; ++slice) {
    const Index row = first_row + (warp_down() * kSlices + slice) * 16 + lane_index() / 4;
    const RowPair pair = {{base_row + row, base_row + row + 8},
                          {row < layer.rows(), row + 8 < layer.rows()}};
    store_fragments<kColumns, Layer::kStoreBatch>(
        layer, sums[slice], pair, group * layer.filters() + first_filter + warp_across() * kColumns,
        (group + 1) * layer.filters());
  }
}
