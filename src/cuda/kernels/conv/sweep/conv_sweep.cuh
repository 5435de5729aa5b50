// Convolution of narrow layers through mma.sync, which reads little more than its input once.
//
// A block holds all weights of its filters, and marches a tile of kTileH x kTileW outputs along the
// depth. One pass over an input plane feeds kSlots output planes, whose sums then shift by one
// slot. A stage is one chunk of a plane, as a sheet for each vector. The next stage
// arrives while this one is multiplied.
// Layer: InputFixed, kAsync, kBlocksPerMultiprocessor, kChannels, kChunkVectors, kFillsTiles,
// kHasPrologue, kPhases, kRagged, kSharedBytes, kSheetUnits, kSlots, kTileH, kTileW, dilation, in,
// input_fixed, size, stride, voxels, weights, workers, x, x_pitch.
#include "conv/march.cuh"
#include "conv/prologue.cuh"
#include "conv/slices.cuh"

// A slice is 16 neighbours along W.
constexpr int kWarpsW = Layer::kTileW / 16, kSlots = Layer::kSlots;
constexpr int kHaloH = (Layer::kTileH - 1) * Layer::stride(1) + Layer::size(1);
constexpr int kHaloW = (Layer::kTileW - 1) * Layer::stride(2) + Layer::size(2);
constexpr int kChunk = Layer::kChunkVectors, kSheetUnits = Layer::kSheetUnits;
constexpr int kChunks = (Layer::kChannels + kChunk * kUnitLanes - 1) / (kChunk * kUnitLanes);
constexpr int kChunkUnits = Layer::size(2) * kChunk, kSteps = (kChunkUnits + 1) / 2;
constexpr int kStepUnits = Layer::size(1) * 2 * kSlots * kColumns;
constexpr int kWeightUnits = Layer::kPhases * kChunks * kSteps * kStepUnits;

struct Shared {
  Unit sheets[2][kChunk * kSheetUnits];
  Unit weights[kWeightUnits];
  BlockStatistics statistics;
};
static_assert(sizeof(Shared) <= Layer::kSharedBytes,
              "The weights and two stages must fit the launch's shared memory.");
static_assert(kWarpsAcross == 1 && Layer::kTileH * Layer::kTileW == kWarpsDown * kSlices * 16 &&
                  Layer::kTileH % kSlices == 0 && Layer::kTileW % 16 == 0,
              "The warps' slices must make up the tile.");
static_assert(kHaloH * kHaloW <= kSheetUnits,
              "A sheet must hold a unit of each voxel of the halo.");

// A thread's part of a stage: one vector of channels, of every kRound-th voxel.
struct StageLoader {
  static constexpr int kVectors = kChunk * kParts, kRound = Layer::kThreads / kVectors;
  static constexpr int kLoads = (kHaloH * kHaloW + kRound - 1) / kRound;
  static_assert(kLoads <= 32, "A thread has a bit for each load, so at most 32.");

  int offsets[kLoads];  // within a plane
  u32 is_inside;
  // Of the stage on its way:
  u32 is_fetched;
  int count;  // of the channels from this thread's first on
  Layer::InputFixed<kSourceLanes> fixed;
  Copy copies[kLoads];

  DEVICE static u32 vector() { return u32(thread_index()) % kVectors; }
  DEVICE static u32 voxel_of(int load) { return load * kRound + u32(thread_index()) / kVectors; }
  DEVICE static bool is_mine(int load) {
    return (Layer::kThreads % kVectors == 0 || thread_index() < kRound * kVectors) &&
           ((load + 1) * kRound <= kHaloH * kHaloW || voxel_of(load) < kHaloH * kHaloW);
  }
  DEVICE static Unit* target_of(Unit* sheets, int load) {
    return sheets + vector() / kParts * kSheetUnits + voxel_of(load);
  }

  DEVICE void aim(const Layer& layer, const Stretch& stretch) {
    is_inside = 0;
    UNROLL
    for (int i = 0; i < kLoads; ++i) {
      const int h = input_at(layer, stretch, 1, voxel_of(i) / kHaloW);
      const int w = input_at(layer, stretch, 2, voxel_of(i) % kHaloW);
      const bool inside = is_mine(i) && is_within(h, layer.in(1)) && is_within(w, layer.in(2));
      offsets[i] = inside ? (h * layer.in(2) + w) * int(layer.x_pitch()) : 0;
      is_inside |= u32(inside) << i;
    }
  }

  // A plane outside the input gives zeros.
  DEVICE void fetch(const Layer& layer, Index sample, int d, int chunk, Unit* sheets) {
    const int channel = (chunk * kVectors + vector()) * kSourceLanes;
    count = Layer::kChannels - channel;
    const bool has_channels = Layer::kChannels % (kChunk * kUnitLanes) == 0 || count > 0;
    is_fetched = has_channels && is_within(d, layer.in(0)) ? is_inside : 0;
    const Source* x = layer.x() + channel +
                      (sample * layer.in(0) + d) * layer.in(1) * layer.in(2) * layer.x_pitch();
    const int bytes = Layer::kRagged ? smaller(count, kSourceLanes) * int(sizeof(Source)) : 16;
    UNROLL
    for (int i = 0; i < kLoads; ++i) {
      if (!Layer::kAsync || is_mine(i))
        copies[i].start(target_of(sheets, i), x + offsets[i], is_fetched >> i & 1 ? bytes : 0);
    }
    if (Layer::kAsync) close_copy_group();
    fixed = layer.input_fixed<kSourceLanes>(sample * layer.voxels(), has_channels ? channel : 0);
  }

  // The prologue applies once per element, and the border stays zero.
  DEVICE void land(const Layer& layer, Unit* sheets, int first, int end) {
    if (Layer::kAsync) return;
    UNROLL
    for (int i = first; i < end; ++i) {
      Part part = with_prologue(layer, copies[i].held, fixed, count);
      UNROLL
      for (u32& word : part.words) word = !Layer::kHasPrologue || is_fetched >> i & 1 ? word : 0;
      round_operands(X(), part.words);
      if (Layer::kRagged) clear_padding<X>(part, count);
      if (is_mine(i)) *Part::in(target_of(sheets, i), vector()) = part;
    }
  }
};

// Through registers, a stage lands during all steps but the last, which fetches the one after it.
// So nothing but products stands next to the barrier, where no other warp could hide it.
constexpr int kFetchingStep = Layer::kAsync ? 0 : larger(kSteps - 2, 0);
DEVICE constexpr int landed_after(int steps) {
  return smaller(steps, kFetchingStep + 1) * StageLoader::kLoads / (kFetchingStep + 1);
}

DEVICE int offset_of_unit(u32 unit) { return unit % kChunk * kSheetUnits + unit / kChunk; }

KERNEL(Layer::kThreads, Layer::kBlocksPerMultiprocessor) {
  Shared& shared = *reinterpret_cast<Shared*>(shared_memory());
  const Share share = share_of_block(layer);
  const Unit* weights =
      reinterpret_cast<const Unit*>(layer.weights()) + i64(share.filter_tile) * kWeightUnits;
  UNROLL_BY_8
  for (int i = thread_index(); i < kWeightUnits; i += Layer::kThreads)
    start_copy(shared.weights + i, weights + i, sizeof(Unit));
  close_copy_group();
  await_earlier_kernels();

  const int warp_h = warp_down() / kWarpsW * kSlices, warp_w = warp_down() % kWarpsW * 16;
  const int own =
      warp_h * Layer::stride(1) * kHaloW + (warp_w + lane_index() % 16) * Layer::stride(2);
  const int half = lane_index() / 16;
  const Unit* own_weights = shared.weights + WeightFragments::lane_half() * kSlots * kColumns +
                            WeightFragments::lane_column();
  GroupStatistics statistics[kColumns / kGroupColumns] = {};
  StageLoader loader;
  int buffer = 0;
  for (Index at = share.begin; at < share.end;) {
    const Stretch stretch = stretch_at(layer, at, share.end);
    at += stretch.count;
    const int planes = (stretch.count + kSlots - 1) * Layer::kPhases;
    int next_stage = 0;
    while (next_stage < planes * kChunks && depth_of(layer, stretch, next_stage / kChunks) < 0)
      next_stage += kChunks;
    const auto fetch = [&](int into) {
      const int plane = u32(next_stage) / kChunks, chunk = u32(next_stage++) % kChunks;
      loader.fetch(layer, share.sample, plane < planes ? depth_of(layer, stretch, plane) : -1,
                   chunk, shared.sheets[into]);
    };
    loader.aim(layer, stretch);
    if (Layer::kAsync) await_copy_groups<0>();
    fetch(buffer);
    loader.land(layer, shared.sheets[buffer], 0, StageLoader::kLoads);
    if (!Layer::kAsync) fetch(buffer ^ 1);
    await_copy_groups<0>();

    SliceSums sums[kSlots] = {};
    NO_UNROLL
    for (int plane = 0; plane < planes; ++plane) {
      const int d = depth_of(layer, stretch, plane), phase = plane % Layer::kPhases;
      NO_UNROLL
      for (int chunk = 0; chunk < kChunks && is_within(d, layer.in(0)); ++chunk, buffer ^= 1) {
        if (Layer::kAsync) await_copy_groups<0>();
        sync_block();
        UNROLL
        for (int step = 0; step < kSteps; ++step) {
          // An odd unit out meets itself again, under zero weights.
          const int unit = kChunk % 2 == 0
                               ? offset_of_unit(2 * step) + half * kSheetUnits
                               : offset_of_unit(smaller(2 * step + half, kChunkUnits - 1));
          multiply_lines<kHaloW, 1>(
              sums, shared.sheets[buffer] + own + unit,
              own_weights + ((phase * kChunks + chunk) * kSteps + step) * kStepUnits);
          loader.land(layer, shared.sheets[buffer ^ 1], landed_after(step), landed_after(step + 1));
          if (step == kFetchingStep) fetch(buffer ^ 1);
        }
      }
      if (phase < Layer::kPhases - 1) continue;

      const int finished = plane / Layer::kPhases - (kSlots - 1);
      const auto rows_of = [&](int slice) {
        RowPair pair;
        UNROLL
        for (int i = 0; i < 2; ++i) {
          aim_row(layer, share.sample, stretch.first[0] + finished * Layer::dilation(0),
                  stretch.first[1] + (warp_h + slice) * Layer::dilation(1),
                  stretch.first[2] + (warp_w + lane_index() / 4 + 8 * i) * Layer::dilation(2), pair,
                  i);
          pair.exists[i] |= Layer::kFillsTiles;
        }
        return pair;
      };
      if (finished >= 0) {
        UNROLL
        for (int column = 0; column < kColumns; column += kGroupColumns)
          store_group(layer, rows_of, share.filter_tile, sums[0], column,
                      statistics[column / kGroupColumns]);
      }
      UNROLL
      for (int slot = 0; slot < kSlots; ++slot) {
        UNROLL
        for (int i = 0; i < kSlices * kColumns / 2; ++i) {
          const int slice = i / (kColumns / 2), sum = i % (kColumns / 2);
          sums[slot][slice][sum] = slot + 1 < kSlots ? sums[(slot + 1) % kSlots][slice][sum] : 0;
        }
      }
    }
  }
  await_copy_groups<0>();
  UNROLL
  for (int column = 0; column < kColumns; column += kGroupColumns)
    shared.statistics.gather(statistics[column / kGroupColumns], column);
  shared.statistics.store(layer, share.sample * layer.workers() + share.worker, share.filter_tile);
}
