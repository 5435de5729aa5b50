// Implicit-GEMM convolution for Hopper. Persistent blocks: one thread drives the copy engine, which
// gathers each tap's rows in im2col mode, and warpgroups multiply. A stage is one tap of one chunk
// of channels. The weights are packed per tile of filters, in the order in which they are used.
//
// With kSharedTaps > 1 a stage serves all taps along W, each from a few rows further down. Rows
// then count through line() positions along W, of which those past the output's width are thrown
// away.
//
// With kByPlanes a tile lies within one output plane. So each tap reads one input plane, which may
// lie in a tensor of its own, and taps on planes of padding are skipped.
//
// With four kPoints a row stands for a pair of outputs, as in winograd.hpp, and a tile goes through
// its stages once for each point. A shortcut's stages follow those of the taps.
// Layer: Sum, X, in, kBlocksPerMultiprocessor, kByPlanes, kChunk, kColumns, kConsumers,
// kFilterTiles, kFilters, kPoints, kPointwise, kPools, kSharedBytes, kSharedTaps, kShortcutStages,
// kSlices, kSplits, kStages, kStoreBatch, kTaps, kVectors, dilation, line, out, pad, rows, samples,
// shortcut_map, shortcut_stride, shortcut_weights, size, split_rows, stride, tiles, weights, x_map.
#include "conv/fragments.cuh"
#include "conv/hopper.cuh"
#include "conv/parts.cuh"
#include "conv/winograd/pairs.cuh"
#ifdef CUBOID_NORMS_ROWS
#include "conv/normed_fragments.cuh"
#endif
#ifdef CUBOID_KEEPS_STATISTICS
#include "conv/wgmma/kept_statistics.cuh"
#endif
#ifdef CUBOID_EARLY_GROUPS
#include "conv/wgmma/early_fetch.cuh"
#endif
#ifdef CUBOID_BALANCES
#include "conv/wgmma/hand_over.cuh"
#endif

constexpr int kConsumers = Layer::kConsumers, kSlices = Layer::kSlices;  // of 64 rows, each
constexpr int kTileRows = 64 * kConsumers * kSlices, kColumns = Layer::kColumns;
constexpr int kChunk = Layer::kChunk, kChunks = (Layer::kVectors + kChunk - 1) / kChunk;
constexpr int kChunkBytes = 16 * kChunk, kChunkChannels = kChunk * kMapLanes;
constexpr int kSteps = kChunk / 2, kLastSteps = (Layer::kVectors - (kChunks - 1) * kChunk + 1) / 2;
constexpr int kStepBytes = kColumns * 32;  // of weights
constexpr int kSharedTaps = Layer::kSharedTaps, kTapSets = Layer::kTaps / kSharedTaps;
constexpr int kSetSteps = kSharedTaps * ((kChunks - 1) * kSteps + kLastSteps);
constexpr int kLoadedRows = kTileRows + (kSharedTaps - 1) * Layer::dilation(2);
constexpr int kRowsBytes = (kLoadedRows + 7) / 8 * 8 * kChunkBytes;
constexpr int kWeightsBytes = kSharedTaps * kSteps * kStepBytes;
constexpr int kStages = Layer::kStages;
constexpr int kTapStages = kTapSets * kChunks, kTileStages = kTapStages + Layer::kShortcutStages;
constexpr int kPoints = Layer::kPoints, kSets = kPoints == 1 ? 1 : 2;
typedef Layer::Sum TileSums[kSets * kSlices][kColumns / 2];

struct Shared {
  u8 rows[kStages][kRowsBytes];
  u8 weights[kStages][kWeightsBytes];
  u64 full[kStages];
  u64 empty[kStages];
};
static_assert(sizeof(Shared) <= Layer::kSharedBytes,
              "The stages must fit the launch's shared memory.");
static_assert(kColumns % 8 == 0 && kColumns <= 256,
              "wgmma takes a multiple of 8 columns, up to 256.");
static_assert(kChunk == 2 || kChunk == 4 || kChunk == 8,
              "A chunk must span a swizzle of 32, 64 or 128 bytes.");
static_assert(Layer::kThreads == 128 * (kConsumers + 1),
              "A block must be its consumers and one producer.");

struct Tile {
  int filter_tile;
  int split;
  int first_row;
  int end_row;
  int begin;  // of the stages, which count through the chunks of each tap
  int end;
};

// Tiles that follow each other lie behind each other, so that they share inputs in the L2 cache.
DEVICE void place_in_plane(const Layer& layer, int index, Tile& tile) {
  constexpr int kPlaneStages = kTapSets / Layer::size(0) * kChunks;
  const int plane_rows = layer.out(1) * layer.line();
  const int turn = take(index, layer.out(0));
  const int position = take(index, (plane_rows + kTileRows - 1) / kTileRows);
  // Planes differ in their taps, so a block must not meet the same one every time.
  const int d = u32(turn + position + position / 7) % layer.out(0);
  const int plane_start = (index * layer.out(0) + d) * plane_rows;
  tile.first_row = plane_start + position * kTileRows;
  tile.end_row = plane_start + plane_rows;
  const int first_plane = d * Layer::stride(0) - layer.pad(0);
  tile.begin = larger(-first_plane, 0) * kPlaneStages;
  tile.end = smaller(layer.in(0) - first_plane, Layer::size(0)) * kPlaneStages;
}

DEVICE Tile tile_at(const Layer& layer, int index) {
  Tile tile = {};
  tile.filter_tile = take(index, Layer::kFilterTiles);
  if (Layer::kByPlanes) {
    place_in_plane(layer, index, tile);
    return tile;
  }
  tile.split = take(index, Layer::kSplits);
  tile.first_row = index * kTileRows;
  tile.begin = tile.split * kTileStages / Layer::kSplits;
  tile.end = (tile.split + 1) * kTileStages / Layer::kSplits;
  return tile;
}

// This block's tile of a round, if it has one.
DEVICE bool find_tile(const Layer& layer, int round, Tile& tile) {
  int index = round * block_count() + block_index();
#ifdef CUBOID_BALANCES
  const int whole_rounds = divide(layer.tiles(), block_count()) - 1;
  if (round >= whole_rounds) {
    const StageShare share =
        share_of_stages((layer.tiles() - whole_rounds * block_count()) * kTileStages);
    const int own = u32(share.begin) / kTileStages + round - whole_rounds;
    tile = tile_at(layer, whole_rounds * block_count() + own);
    tile.begin = larger(share.begin - own * kTileStages, 0);
    tile.end = smaller(share.end - own * kTileStages, kTileStages);
    return tile.end > 0;
  }
#endif
  tile = tile_at(layer, index);
  return index < layer.tiles();
}

DEVICE const u8* weights_at(const Layer& layer, int filter_tile, int point, int stage) {
  stage = smaller(stage, kTapStages);
  const int step = stage / kChunks * kSetSteps + stage % kChunks * kSharedTaps * kSteps;
  return reinterpret_cast<const u8*>(layer.weights()) +
         (i64(filter_tile * kPoints + point) * kTapSets * kSetSteps + step) * kStepBytes;
}

// Weights need not wait for the kernels before this one.
DEVICE void prefetch_weights(const Layer& layer) {
  constexpr int kPiece = 16 << 10, kMostBytes = 256 << 10;
  const Tile tile = tile_at(layer, block_index());
  if (tile.first_row != 0) return;
  const u8* begin = weights_at(layer, tile.filter_tile, 0, tile.begin);
  const int bytes =
      smaller<i64>(weights_at(layer, tile.filter_tile, kPoints - 1, tile.end) - begin, kMostBytes);
  for (int at = 0; at < bytes; at += kPiece)
    prefetch_to_l2(begin + at, smaller(kPiece, bytes - at));
}

// Returns the sample of a tile's first row, and leaves its position there.
DEVICE int locate_tile(const Layer& layer, const Tile& tile, int (&position)[3]) {
  int sample = tile.first_row;
  UNROLL
  for (int axis = 2; axis >= 0; --axis)
    position[axis] = take(sample, axis == 2 ? layer.line() : layer.out(axis));
  return sample;
}

DEVICE void load_taps(const Layer& layer, Shared& shared, const Tile& tile, int point, Ring& ring) {
  int corner[3];
  const int sample = locate_tile(layer, tile, corner) + point * int(layer.samples());
  UNROLL
  for (int axis = 0; axis < 3; ++axis)
    corner[axis] = corner[axis] * Layer::stride(axis) - layer.pad(axis);
  const u8* weights = weights_at(layer, tile.filter_tile, point, tile.begin);
  NO_UNROLL
  for (int stage = tile.begin; stage < smaller(tile.end, kTapStages); ++stage, ring.advance()) {
    int tap = stage, offset[3];
    const int chunk = take(tap, kChunks);
    tap *= kSharedTaps;
    UNROLL
    for (int axis = 2; axis >= 0; --axis)
      offset[axis] = take(tap, Layer::size(axis)) * Layer::dilation(axis);
    const int weights_bytes =
        (chunk == kChunks - 1 ? kLastSteps : kSteps) * kSharedTaps * kStepBytes;
    u64* full = &shared.full[ring.stage];
    await_phase(&shared.empty[ring.stage], ring.parity ^ 1);
    arrive_expecting(full, kLoadedRows * kChunkBytes + weights_bytes);
    if (Layer::kPointwise) {
      copy_box(shared.rows[ring.stage], layer.x_map(), full, chunk * kChunkChannels,
               tile.first_row + point * layer.rows());
    } else if (Layer::kByPlanes) {
      int start[3] = {corner[0] + offset[0], corner[1], corner[2]};
      const TensorMap* map = map_of_plane(layer, start[0]);
      offset[0] = 0;
      copy_im2col(shared.rows[ring.stage], map, full, chunk * kChunkChannels, sample, start,
                  offset);
    } else {
      copy_im2col(shared.rows[ring.stage], layer.x_map(), full, chunk * kChunkChannels, sample,
                  corner, offset);
    }
    bulk_copy(shared.weights[ring.stage], weights, weights_bytes, full);
    weights += weights_bytes;
  }
}

#ifdef CUBOID_ADDS_SHORTCUT
DEVICE void load_shortcut(const Layer& layer, Shared& shared, const Tile& tile, Ring& ring) {
  constexpr int kBytes = kSteps * kStepBytes;
  int corner[3];
  const int sample = locate_tile(layer, tile, corner);
  UNROLL
  for (int axis = 0; axis < 3; ++axis) corner[axis] *= Layer::shortcut_stride(axis);
  const u8* weights = reinterpret_cast<const u8*>(layer.shortcut_weights()) +
                      i64(tile.filter_tile) * Layer::kShortcutStages * kBytes;
  NO_UNROLL
  for (int chunk = larger(tile.begin - kTapStages, 0); chunk < tile.end - kTapStages;
       ++chunk, ring.advance()) {
    u64* full = &shared.full[ring.stage];
    await_phase(&shared.empty[ring.stage], ring.parity ^ 1);
    arrive_expecting(full, kTileRows * kChunkBytes + kBytes);
    copy_im2col(shared.rows[ring.stage], layer.shortcut_map(), full, chunk * kChunkChannels, sample,
                corner, {0, 0, 0});
    bulk_copy(shared.weights[ring.stage], weights + chunk * kBytes, kBytes, full);
  }
}
#endif

DEVICE void produce(const Layer& layer, Shared& shared) {
  Ring ring;
  Tile tile;
  for (int round = 0; find_tile(layer, round, tile); ++round) {
    NO_UNROLL
    for (int point = 0; point < kPoints; ++point) load_taps(layer, shared, tile, point, ring);
#ifdef CUBOID_ADDS_SHORTCUT
    load_shortcut(layer, shared, tile, ring);
#endif
  }
}

template <int kSet, int kTaps, int kCount>
DEVICE void multiply(TileSums& sums, u32 rows, u32 weights) {
  constexpr u64 kRowsLayout = matrix_layout(16, 8 * kChunkBytes, kChunkBytes);
  constexpr u64 kWeightsLayout = matrix_layout(kColumns * 16, 128);
  open_wgmma_group();
  UNROLL
  for (int step = 0; step < kTaps * kCount; ++step) {
    const int first_unit = step / kCount * Layer::dilation(2) * kChunk + step % kCount * 2;
    UNROLL
    for (int slice = 0; slice < kSlices; ++slice) {
      wgmma(Layer::X(), sums[kSet * kSlices + slice],
            descriptor(rows + slice * 64 * kChunk + first_unit, kRowsLayout),
            descriptor(weights + step * kStepBytes / 16, kWeightsLayout));
    }
  }
  close_wgmma_group();
}

// Adds stages of the taps, or of the shortcut, to one set of sums.
template <int kSet, bool kOfShortcut>
DEVICE void add_stages(TileSums& sums, Shared& shared, int consumer, int begin, int end,
                       Ring& ring) {
  const u32 rows = matrix_start(shared.rows) + consumer * kSlices * 64 * kChunk;
  const u32 weights = matrix_start(shared.weights);
  const bool is_first_lane = thread_index() % 32 == 0;
  pin_all(sums);
  int previous = -1;
  NO_UNROLL
  for (int stage = begin; stage < end; ++stage, ring.advance()) {
    const u32 a = rows + ring.stage * (kRowsBytes / 16),
              b = weights + ring.stage * (kWeightsBytes / 16);
    await_phase(&shared.full[ring.stage], ring.parity);
    if (kOfShortcut) {
      multiply<kSet, 1, kSteps>(sums, a, b);
    } else if (kChunks == 1 || (kLastSteps != kSteps && stage % kChunks == kChunks - 1)) {
      multiply<kSet, kSharedTaps, kLastSteps>(sums, a, b);
    } else {
      multiply<kSet, kSharedTaps, kSteps>(sums, a, b);
    }
    await_wgmma_groups<1>();
    if (previous >= 0 && is_first_lane) arrive(&shared.empty[previous]);
    previous = ring.stage;
  }
  await_wgmma_groups<0>();
  pin_all(sums);
  if (previous >= 0 && is_first_lane) arrive(&shared.empty[previous]);
}

DEVICE void sum_tile(TileSums& sums, Shared& shared, int consumer, const Tile& tile, Ring& ring) {
  const int end = smaller(tile.end, kTapStages);
  add_stages<0, false>(sums, shared, consumer, tile.begin, end, ring);
  if constexpr (Layer::kShortcutStages > 0)
    add_stages<0, true>(sums, shared, consumer, larger(tile.begin, kTapStages), tile.end, ring);
  if constexpr (kSets == 2) {
    add_stages<kSets - 1, false>(sums, shared, consumer, tile.begin, end, ring);
    UNROLL
    for (int i = 0; i < kSlices * kColumns / 2; ++i) {
      auto& first = sums[i / (kColumns / 2)][i % (kColumns / 2)];
      auto& second = sums[(kSets - 1) * kSlices + i / (kColumns / 2)][i % (kColumns / 2)];
      first += second;
      second = first - 2 * second;
    }
    add_stages<0, false>(sums, shared, consumer, tile.begin, end, ring);
    add_stages<kSets - 1, false>(sums, shared, consumer, tile.begin, end, ring);
  }
}

// Where this thread's results of a slice go, in the order of the sums.
DEVICE RowPair rows_of(const Layer& layer, const Tile& tile, int consumer, int slice) {
  const int thread = thread_index() % 128;
  const int first = tile.first_row + (consumer * kSlices + slice % kSlices) * 64 +
                    thread / 32 * 16 + thread % 32 / 4;
  RowPair pair;
  UNROLL
  for (int i = 0; i < 2; ++i) {
    int row = first + 8 * i;
    const bool is_in_tile = !Layer::kByPlanes || row < tile.end_row;
    const int w = kSharedTaps == 1 ? 0 : take(row, layer.line());
    if (kSharedTaps > 1) row = row * layer.out(2) + w;
    pair.exists[i] = is_in_tile && row < layer.rows() && w < layer.out(2);
    if (Layer::kPools) {
      pair.exists[i] &= take(row, 2) == 0;
    } else if (kSets == 2) {
      pair.exists[i] &= to_result_row(layer, row, slice / kSlices);
    }
    pair.rows[i] = tile.split * layer.split_rows() + row;
  }
  return pair;
}

// A pair lies along H, and the thread 4 lanes on has its neighbours along W.
DEVICE void store_pooled(const Layer& layer, const Layer::Sum* upper, const Layer::Sum* lower,
                         const RowPair& pair, int first_filter) {
  UNROLL
  for (int column = 0; column < kColumns; column += kGroupColumns) {
    FragmentOutput<1> output;
    output.fetch(layer, pair, first_filter + column, Layer::kFilters);
    output.store_maxima(layer, upper + column / 2, lower + column / 2);
  }
}

DEVICE void consume(const Layer& layer, Shared& shared, int consumer) {
#ifdef CUBOID_KEEPS_STATISTICS
  KeptStatistics<kColumns> statistics = {};
#endif
  Ring ring;
  Tile tile;
  for (int round = 0; find_tile(layer, round, tile); ++round) {
    const int first_filter = tile.filter_tile * kColumns;
    const auto rows = [&](int slice) { return rows_of(layer, tile, consumer, slice); };
#ifdef CUBOID_EARLY_GROUPS
    EarlyFetch<kSets * kSlices, kColumns, CUBOID_EARLY_GROUPS> output;
    output.start(layer, rows, first_filter);
#endif
    TileSums sums = {};
    sum_tile(sums, shared, consumer, tile, ring);
#ifdef CUBOID_BALANCES
    if (tile.end - tile.begin < kTileStages &&
        !join_sums<4 * kConsumers>(layer, block_index() + (tile.begin == 0), sums))
      continue;
#endif
#ifdef CUBOID_KEEPS_STATISTICS
    statistics.store_fragments(layer, sums, rows, first_filter);
#elif defined(CUBOID_EARLY_GROUPS)
    output.store(layer, rows, first_filter, sums);
#else
    UNROLL
    for (int slice = 0; slice < (Layer::kPools ? 1 : kSets) * kSlices; ++slice) {
#ifdef CUBOID_NORMS_ROWS
      store_normed_fragments<kColumns, Layer::kStoreBatch>(layer, sums[slice], rows(slice));
#else
      if constexpr (Layer::kPools) {
        store_pooled(layer, sums[slice], sums[(kSets - 1) * kSlices + slice], rows(slice),
                     first_filter);
      } else {
        store_fragments<kColumns, Layer::kStoreBatch>(layer, sums[slice], rows(slice), first_filter,
                                                      Layer::kFilters);
      }
#endif
    }
#endif
  }
#ifdef CUBOID_KEEPS_STATISTICS
  statistics.store<4 * kConsumers>(layer, reinterpret_cast<f32*>(&shared));
#endif
}

KERNEL(Layer::kThreads, Layer::kBlocksPerMultiprocessor) {
  Shared& shared = *reinterpret_cast<Shared*>(shared_memory());
  const int warpgroup = warp_uniform(thread_index() / 128);
  if (thread_index() < kStages) {
    init_barrier(&shared.full[thread_index()], 1);
    init_barrier(&shared.empty[thread_index()], 4 * kConsumers);
    publish_shared_writes();
  }
  if (thread_index() == 128 * kConsumers) {
    prefetch_map(layer.x_map());
    prefetch_weights(layer);
  }
  sync_block();
  await_earlier_kernels();
  if (warpgroup == kConsumers) {
    become_producer();
    if (thread_index() == 128 * kConsumers) produce(layer, shared);
  } else {
    become_consumer();
    consume(layer, shared, warpgroup);
  }
}
