// Convolution through mma.sync that reads its input once a box, and not once a tap.
//
// A block computes a box of outputs. For each chunk of channels, the inputs under the box enter
// shared memory as one sheet for each vector, so that 8 neighbours along W cover all banks wherever
// they start, and a tap is only an offset. The depth of a chunk is a list of units by tap along D,
// tap along W and vector. The taps along H share their fragments: a line of input serves every
// slice whose window holds it. The weights, packed in that order, pass through a ring of stages.
// Layer: OutputValue, kAsync, kBlocksPerMultiprocessor, kChannels, kFilters, kKeepsSquares,
// kKeepsStatistics, kPartialPitch, kPools, kSharedBytes, kStageSteps, dilation, out, output_store,
// partial, size, stride, weights.
#include "conv/halo/halo_tile.cuh"

constexpr int kChunks = (Layer::kChannels + kChunk * kUnitLanes - 1) / (kChunk * kUnitLanes);
constexpr int kChunkUnits = Layer::size(0) * Layer::size(2) * kChunk,
              kSteps = (kChunkUnits + 1) / 2;
constexpr int kStageSteps = Layer::kStageSteps, kChunkStages = kSteps / kStageSteps;
constexpr int kAllStages = kChunks * kChunkStages;
constexpr int kStepUnits = Layer::size(1) * 2 * kTileColumns,
              kStageUnits = kStageSteps * kStepUnits;

struct Shared {
  Unit sheets[kChunk * kSheetUnits];
  Unit weights[smaller(kStages, kAllStages)][kStageUnits];
  Sums<f32> of_warp[kWarpsDown][Layer::kKeepsStatistics ? kTileColumns : 1];
};
static_assert(sizeof(Shared) <= Layer::kSharedBytes,
              "The halo and weights must fit the launch's shared memory.");
static_assert(kTileColumns <= Layer::kThreads,
              "Each column must have a thread for its statistics.");
static_assert(kSteps % kStageSteps == 0, "A chunk must be whole stages.");
static_assert(!Layer::kPools || kSlices % 2 == 0, "A warp that pools must have pairs of slices.");

struct WeightLoader {
  static constexpr int kLoads = (kStageUnits + Layer::kThreads - 1) / Layer::kThreads;
  const Unit* source;
  int stage;
  int slot;
  Copy copies[kLoads];

  DEVICE static int unit_of(int load) { return load * Layer::kThreads + thread_index(); }
  DEVICE static bool has_load(int load) {
    return (load + 1) * Layer::kThreads <= kStageUnits || unit_of(load) < kStageUnits;
  }

  DEVICE void start(Shared& shared) {
    UNROLL
    for (int i = 0; i < kLoads; ++i) {
      if (stage < kAllStages && has_load(i))
        copies[i].start(&shared.weights[slot][unit_of(i)], source + unit_of(i), sizeof(Unit));
    }
    if (Layer::kAsync) close_copy_group();
    source += kStageUnits;
    ++stage;
    slot = next_slot(slot);
  }
  DEVICE void land(Unit* target) {
    UNROLL
    for (int i = 0; i < kLoads; ++i) {
      if (has_load(i)) copies[i].land(target + unit_of(i));
    }
  }
};

DEVICE int offset_of_unit(u32 unit) {
  const u32 tap = unit / kChunk;
  return unit % kChunk * kSheetUnits + tap % Layer::size(2) * Layer::dilation(2) +
         tap / Layer::size(2) * Layer::dilation(0) * kHaloH * kHaloW;
}

// `own` is this lane's row under the window's first tap, and `weights` its column.
DEVICE void multiply_step(f32 (&sums)[kSlices][kColumns / 2], const Unit* own, const Unit* weights,
                          int step) {
  constexpr int kLines = span_of(1, kSlices);
  const int half = lane_index() / 16;
  // An odd unit out meets itself again, under zero weights.
  own += kChunk % 2 == 0 ? offset_of_unit(2 * step) + half * kSheetUnits
                         : offset_of_unit(smaller(2 * step + half, kChunkUnits - 1));
  u32 lines[kLines][4];
  bool is_loaded[kLines] = {};
  UNROLL
  for (int tap = 0; tap < Layer::size(1); ++tap) {
    WeightFragments fragments;
    fragments.load(weights + tap * 2 * kTileColumns, 1);
    UNROLL
    for (int slice = 0; slice < kSlices; ++slice) {
      const int line = slice * Layer::stride(1) + tap * Layer::dilation(1);
      if (!is_loaded[line]) load_matrices<4>(lines[line], own + line * kHaloW);
      is_loaded[line] = true;
      fragments.multiply(sums[slice], lines[line]);
    }
  }
}

// Where this thread's results of a slice go; when pooling, those of it and the next.
DEVICE RowPair rows_of(const Layer& layer, const Box& box, int slice) {
  constexpr int kPool = Layer::kPools ? 2 : 1;
  RowPair pair;
  UNROLL
  for (int i = 0; i < 2; ++i) {
    const Voxel voxel = voxel_of_row(lane_index() / 4 + 8 * i);
    const int d = box.first[0] + voxel.d, h = u32(box.first[1] + voxel.h + slice) / kPool,
              w = u32(box.first[2] + voxel.w) / kPool;
    const int height = layer.out(1) / kPool, width = layer.out(2) / kPool;
    pair.rows[i] = ((box.sample * layer.out(0) + d) * height + h) * width + w;
    pair.exists[i] = d < layer.out(0) && h < height && w < width && voxel.w % kPool == 0;
  }
  return pair;
}

// The maxima of 2 x 2 outputs. The thread 4 lanes on has the neighbours along W.
DEVICE void store_pooled(const Layer& layer, const FragmentOutput<1>& output, const f32* upper,
                         const f32* lower) {
  UNROLL
  for (int row = 0; row < 2; ++row) {
    Layer::OutputValue results[kWidth];
    UNROLL
    for (int i = 0; i < kWidth; ++i) {
      const f32 own =
          op_max(output.result(layer, upper, 0, row, i), output.result(layer, lower, 0, row, i));
      results[i] = op_max(own, shuffled(own, 4));
    }
    const Place& place = output.places[0][row];
    if (place.exists) layer.output_store<kWidth>(place.row, place.channel, results);
  }
}

// One group of columns of all slices, a few slices at a time.
DEVICE void store_group(const Layer& layer, const Box& box,
                        const f32 (&sums)[kSlices][kColumns / 2], int column, Shared& shared) {
  constexpr int kBatch = 4;
  const int in_tile = warp_across() * kColumns + column;
  Sums<f32> own[kWidth] = {};
  UNROLL
  for (int first = 0; first < kSlices; first += kBatch) {
    FragmentOutput<1> outputs[kBatch];
    UNROLL
    for (int slice = first; slice < smaller(first + kBatch, kSlices); ++slice)
      outputs[slice - first].fetch(layer, rows_of(layer, box, slice),
                                   box.filter_tile * kTileColumns + in_tile, Layer::kFilters);
    UNROLL
    for (int slice = first; slice < smaller(first + kBatch, kSlices); ++slice) {
      if constexpr (!Layer::kPools) {
        outputs[slice - first].store(layer, sums[slice] + column / 2, [&](int i, f32 value) {
          own[i].plain += value;
          if (Layer::kKeepsSquares) own[i].squares += value * value;
        });
      } else if (slice % 2 == 0) {
        store_pooled(layer, outputs[slice - first], sums[slice] + column / 2,
                     sums[slice + 1] + column / 2);
      }
    }
  }
  if (!Layer::kKeepsStatistics) return;
  UNROLL
  for (int i = 0; i < kWidth; ++i) {
    UNROLL
    for (int lanes = 4; lanes < 32; lanes *= 2) own[i].add(shuffled(own[i], lanes));
    if (lane_index() < 4) shared.of_warp[warp_down()][in_tile + lane_index() * kWidth + i] = own[i];
  }
}

KERNEL(Layer::kThreads, Layer::kBlocksPerMultiprocessor) {
  Shared& shared = *reinterpret_cast<Shared*>(shared_memory());
  const Box box = box_of_block(layer);
  WeightLoader loader = {reinterpret_cast<const Unit*>(layer.weights()) +
                         i64(box.filter_tile) * kAllStages * kStageUnits};
  UNROLL
  for (int i = 0; i < kStages - 1; ++i) loader.start(shared);
  await_earlier_kernels();

  const Voxel voxel = voxel_of_row(lane_index() % 16);
  const Unit* own = shared.sheets +
                    (voxel.d * Layer::stride(0) * kHaloH + voxel.h * Layer::stride(1)) * kHaloW +
                    voxel.w * Layer::stride(2);
  const int own_weights = WeightFragments::lane_half() * kTileColumns + warp_across() * kColumns +
                          WeightFragments::lane_column();
  f32 sums[kSlices][kColumns / 2] = {};
  int slot = 0;
  NO_UNROLL
  for (int chunk = 0; chunk < kChunks; ++chunk) {
    load_halo(layer, box, chunk, shared.sheets);
    NO_UNROLL
    for (int stage = 0; stage < kChunkStages; ++stage, slot = next_slot(slot)) {
      loader.land(shared.weights[slot]);
      if (Layer::kAsync) await_copy_groups<kStages - 2>();
      sync_block();
      loader.start(shared);
      UNROLL
      for (int step = 0; step < kStageSteps; ++step)
        multiply_step(sums, own, shared.weights[slot] + own_weights + step * kStepUnits,
                      stage * kStageSteps + step);
    }
  }

  UNROLL
  for (int column = 0; column < kColumns; column += kGroupColumns)
    store_group(layer, box, sums, column, shared);
  if (!Layer::kKeepsStatistics) return;
  sync_block();
  const int first = box.filter_tile * kTileColumns;
  const int column = thread_index();
  if (column >= smaller(kTileColumns, Layer::kFilters - first)) return;
  Sums<f32> total = {};
  for (const auto& warp : shared.of_warp) total.add(warp[column]);
  reinterpret_cast<Sums<f32>*>(
      layer.partial())[Index(box.index) * Layer::kPartialPitch + first + column] = total;
}
