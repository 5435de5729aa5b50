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
// Layer: Sum, X, in, kBlocksPerMultiprocessor, kByPlanes, kChunk, kColumns, kConsumers,
// kFilterTiles, kFilters, kPointwise, kSharedBytes, kSharedTaps, kSlices, kSplits, kStages,
// kStoreBatch, kTaps, kVectors, dilation, line, out, pad, rows, size, stride, tiles, weights,
// x_map.
#include "conv/fragments.cuh"
#include "conv/hopper.cuh"
#include "conv/parts.cuh"
#ifdef CUBOID_NORMS_ROWS
#include "conv/normed_fragments.cuh"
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
  tile.begin = tile.split * (kTapSets * kChunks) / Layer::kSplits;
  tile.end = (tile.split + 1) * (kTapSets * kChunks) / Layer::kSplits;
  return tile;
}

DEVICE const u8* weights_at(const Layer& layer, int filter_tile, int stage) {
  const int step = stage / kChunks * kSetSteps + stage % kChunks * kSharedTaps * kSteps;
  return reinterpret_cast<const u8*>(layer.weights()) +
         (i64(filter_tile) * kTapSets * kSetSteps + step) * kStepBytes;
}

// Weights need not wait for the kernels before this one.
DEVICE void prefetch_weights(const Layer& layer) {
  constexpr int kPiece = 16 << 10, kMostBytes = 256 << 10;
  const Tile tile = tile_at(layer, block_index());
  if (tile.first_row != 0) return;
  const u8* begin = weights_at(layer, tile.filter_tile, tile.begin);
  const int bytes = smaller<i64>(weights_at(layer, tile.filter_tile, tile.end) - begin, kMostBytes);
  for (int at = 0; at < bytes; at += kPiece)
    prefetch_to_l2(begin + at, smaller(kPiece, bytes - at));
}

DEVICE void produce(const Layer& layer, Shared& shared) {
  Ring ring;
  for (int index = block_index(); index < layer.tiles(); index += block_count()) {
    const Tile tile = tile_at(layer, index);
    int sample = tile.first_row, corner[3];
    UNROLL
    for (int axis = 2; axis >= 0; --axis) {
      corner[axis] =
          take(sample, axis == 2 ? layer.line() : layer.out(axis)) * Layer::stride(axis) -
          layer.pad(axis);
    }
    const u8* weights = weights_at(layer, tile.filter_tile, tile.begin);
    NO_UNROLL
    for (int stage = tile.begin; stage < tile.end; ++stage, ring.advance()) {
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
                 tile.first_row);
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
}

template <int kCount>
DEVICE void multiply(Layer::Sum (&sums)[kSlices][kColumns / 2], u32 rows, u32 weights) {
  constexpr u64 kRowsLayout = matrix_layout(16, 8 * kChunkBytes, kChunkBytes);
  constexpr u64 kWeightsLayout = matrix_layout(kColumns * 16, 128);
  open_wgmma_group();
  UNROLL
  for (int step = 0; step < kSharedTaps * kCount; ++step) {
    const int first_unit = step / kCount * Layer::dilation(2) * kChunk + step % kCount * 2;
    UNROLL
    for (int slice = 0; slice < kSlices; ++slice) {
      wgmma(Layer::X(), sums[slice],
            descriptor(rows + slice * 64 * kChunk + first_unit, kRowsLayout),
            descriptor(weights + step * kStepBytes / 16, kWeightsLayout));
    }
  }
  close_wgmma_group();
}

DEVICE RowPair rows_of(const Layer& layer, const Tile& tile, int first) {
  RowPair pair;
  UNROLL
  for (int i = 0; i < 2; ++i) {
    int row = first + 8 * i;
    const bool is_in_tile = !Layer::kByPlanes || row < tile.end_row;
    const int w = kSharedTaps == 1 ? 0 : take(row, layer.line());
    if (kSharedTaps > 1) row = row * layer.out(2) + w;
    pair.rows[i] = Index(tile.split) * layer.rows() + row;
    pair.exists[i] = is_in_tile && row < layer.rows() && w < layer.out(2);
  }
  return pair;
}

DEVICE void consume(const Layer& layer, Shared& shared, int consumer) {
  const int thread = thread_index() % 128;
  const u32 rows = matrix_start(shared.rows) + consumer * kSlices * 64 * kChunk;
  const u32 weights = matrix_start(shared.weights);
  Ring ring;
  for (int index = block_index(); index < layer.tiles(); index += block_count()) {
    const Tile tile = tile_at(layer, index);
    Layer::Sum sums[kSlices][kColumns / 2] = {};
    pin_all(sums);
    int previous = -1;
    NO_UNROLL
    for (int stage = tile.begin; stage < tile.end; ++stage, ring.advance()) {
      const u32 a = rows + ring.stage * (kRowsBytes / 16),
                b = weights + ring.stage * (kWeightsBytes / 16);
      await_phase(&shared.full[ring.stage], ring.parity);
      if (kChunks == 1 || (kLastSteps != kSteps && stage % kChunks == kChunks - 1)) {
        multiply<kLastSteps>(sums, a, b);
      } else {
        multiply<kSteps>(sums, a, b);
      }
      await_wgmma_groups<1>();
      if (previous >= 0 && thread % 32 == 0) arrive(&shared.empty[previous]);
      previous = ring.stage;
    }
    await_wgmma_groups<0>();
    pin_all(sums);
    if (thread % 32 == 0) arrive(&shared.empty[previous]);

    UNROLL
    for (int slice = 0; slice < kSlices; ++slice) {
      const int row =
          tile.first_row + (consumer * kSlices + slice) * 64 + thread / 32 * 16 + thread % 32 / 4;
      const RowPair pair = rows_of(layer, tile, row);
#ifdef CUBOID_NORMS_ROWS
      store_normed_fragments<kColumns, Layer::kStoreBatch>(layer, sums[slice], pair);
#else
      store_fragments<kColumns, Layer::kStoreBatch>(layer, sums[slice], pair,
                                                    tile.filter_tile * kColumns, Layer::kFilters);
#endif
    }
  }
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
