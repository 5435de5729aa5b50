// Convolution through mma.sync that reads its input once a box, and not once a tap.
//
// A block computes a box of outputs. For each chunk of channels, the inputs under the box enter
// shared memory as one sheet for each vector, so that 8 neighbours along W cover all banks wherever
// they start, and a tap is only an offset. The depth of a chunk is a list of units by tap along D,
// tap along W and vector. The weights, packed in that order, pass through a ring of stages.
// Layer: kAsync, kBlocksPerMultiprocessor, kChannels, kSharedBytes, kStageSteps, dilation, size,
// stride, weights.
#include "conv/halo/halo_tile.cuh"
#include "conv/slices.cuh"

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
  BlockStatistics statistics;
};
static_assert(sizeof(Shared) <= Layer::kSharedBytes,
              "The halo and weights must fit the launch's shared memory.");
static_assert(kSteps % kStageSteps == 0, "A chunk must be whole stages.");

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

DEVICE void multiply_step(SliceSums (&sums)[1], const Unit* own, const Unit* weights, int step) {
  const int half = lane_index() / 16;
  // An odd unit out meets itself again, under zero weights.
  own += kChunk % 2 == 0 ? offset_of_unit(2 * step) + half * kSheetUnits
                         : offset_of_unit(smaller(2 * step + half, kChunkUnits - 1));
  multiply_lines<kHaloW, Layer::dilation(1)>(sums, own, weights);
}

DEVICE RowPair rows_of(const Layer& layer, const Box& box, int slice) {
  RowPair pair;
  UNROLL
  for (int i = 0; i < 2; ++i) {
    const Voxel voxel = voxel_of_row(lane_index() / 4 + 8 * i);
    aim_row(layer, box.sample, box.first[0] + voxel.d, box.first[1] + voxel.h + slice,
            box.first[2] + voxel.w, pair, i);
  }
  return pair;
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
  SliceSums sums[1] = {};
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
  for (int column = 0; column < kColumns; column += kGroupColumns) {
    GroupStatistics statistics = {};
    store_group(
        layer, [&](int slice) { return rows_of(layer, box, slice); }, box.filter_tile, sums[0],
        column, statistics);
    shared.statistics.gather(statistics, column);
  }
  shared.statistics.store(layer, box.index, box.filter_tile);
}
