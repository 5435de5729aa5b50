// Convolution of up to four channels through mma.sync, straight from an input of any layout.
//
// The inputs under a box of outputs are converted on their way into shared memory, where each voxel
// has a piece of 8 bytes: its channels, and where those leave room, those of its next neighbours
// along W. The depth of the product is a list of pieces, and in a step each lane of a quad takes
// one. Blocks are persistent, and keep their weights in shared memory.
// Layer: kBlocksPerMultiprocessor, kChannels, kFilterTiles, kLinePitch, kLoadsTogether,
// kPlanePitch, kSharedBytes, kSpan, kSteps, boxes, in, out, pad, size, stride, tile, tiles,
// weights, workers, x, x_stride.
#include "conv/slices.cuh"

struct alignas(8) Piece {
  u32 words[2];
};
constexpr int kPieceLanes = kUnitLanes / 2;
constexpr int kSpan = Layer::kSpan, kPieceChannels = kPieceLanes / kSpan;  // kSpan counts voxels
constexpr int kSheets = (Layer::kChannels + kPieceChannels - 1) / kPieceChannels;
constexpr int kLinePieces = (Layer::size(2) + kSpan - 1) / kSpan;  // of a window
constexpr int kDepthPieces = kSheets * Layer::size(0) * Layer::size(1) * kLinePieces;
constexpr int kSteps = Layer::kSteps;

DEVICE constexpr int halo(int axis) {
  return (Layer::tile(axis) - 1) * Layer::stride(axis) +
         (axis == 2 ? (kLinePieces - 1) * kSpan + 1 : Layer::size(axis));
}
constexpr int kHaloPieces = kSheets * halo(0) * halo(1) * halo(2);
constexpr int kPatches = Layer::tile(0) * (Layer::tile(1) / kSlices) * (Layer::tile(2) / 16);

struct Shared {
  Piece weights[kSteps][kBlocks][32];
  Piece pieces[kSheets * halo(0) * Layer::kPlanePitch];
  int offsets[4 * kSteps];
  BlockStatistics statistics;
};
static_assert(sizeof(Shared) <= Layer::kSharedBytes,
              "The halo and weights must fit the launch's shared memory.");
static_assert(Layer::tile(1) % kSlices == 0 && Layer::tile(2) % 16 == 0 && kWarpsAcross == 1,
              "A box must be whole patches, of which a warp has all columns.");

struct Box {
  int sample;
  int first[3];
};

DEVICE Box box_at(const Layer& layer, int index) {
  Box box;
  UNROLL
  for (int axis = 2; axis >= 0; --axis)
    box.first[axis] = take(index, layer.tiles(axis)) * Layer::tile(axis);
  box.sample = index;
  return box;
}

DEVICE int offset_of(int plane, int h, int w) {
  return plane * Layer::kPlanePitch + h * Layer::kLinePitch + w;
}

// The pieces that fill the last step are the first again, under zero weights.
DEVICE int offset_of_depth(int piece) {
  if (piece >= kDepthPieces) return 0;
  const int w = take(piece, kLinePieces) * kSpan, h = take(piece, Layer::size(1));
  const int d = take(piece, Layer::size(0));
  return offset_of(piece * halo(0) + d, h, w);
}

// Returns where the piece goes.
DEVICE int fetch_piece(const Layer& layer, const Box& box, int piece, f32 (&values)[kPieceLanes]) {
  int within[3], at[3];
  UNROLL
  for (int axis = 2; axis >= 0; --axis) {
    within[axis] = axis == 0 && kSheets == 1 ? piece : take(piece, halo(axis));
    at[axis] = box.first[axis] * Layer::stride(axis) - layer.pad(axis) + within[axis];
  }
  const int sheet = kSheets == 1 ? 0 : piece;
  const bool has_line = is_within(at[0], layer.in(0)) && is_within(at[1], layer.in(1));
  const auto* x = layer.x() + (box.sample * layer.x_stride(0) + at[0] * layer.x_stride(1) +
                               at[1] * layer.x_stride(2) + at[2] * layer.x_stride(3) +
                               sheet * kPieceChannels * layer.x_stride(4));
  UNROLL
  for (int lane = 0; lane < kPieceLanes; ++lane) {
    const int w = lane / kPieceChannels, channel = lane % kPieceChannels;
    const bool exists = has_line && w < Layer::size(2) && is_within(at[2] + w, layer.in(2)) &&
                        sheet * kPieceChannels + channel < Layer::kChannels;
    values[lane] = exists ? widen(x[w * layer.x_stride(3) + channel * layer.x_stride(4)]) : 0;
  }
  return offset_of(sheet * halo(0) + within[0], within[1], within[2]);
}

DEVICE void load_halo(const Layer& layer, const Box& box, Piece* pieces) {
  constexpr int kTogether = Layer::kLoadsTogether;
  NO_UNROLL
  for (int first = thread_index(); first < kHaloPieces; first += kTogether * Layer::kThreads) {
    f32 values[kTogether][kPieceLanes];
    int offsets[kTogether];
    UNROLL
    for (int i = 0; i < kTogether; ++i) {
      const int piece = smaller(first + i * Layer::kThreads, kHaloPieces - 1);
      offsets[i] = fetch_piece(layer, box, piece, values[i]);
    }
    UNROLL
    for (int i = 0; i < kTogether; ++i) {
      Vector<X, kPieceLanes> narrowed;
      narrowed.assign(values[i]);
      Piece piece;
      memcpy(&piece, &narrowed, sizeof(piece));
      round_operands(X(), piece.words);
      if (first + i * Layer::kThreads < kHaloPieces) pieces[offsets[i]] = piece;
    }
  }
}

// `own` is the first tap of this lane's upper row of the first slice.
DEVICE void multiply_step(const Shared& shared, const Piece* own, int step, SliceSums& sums) {
  own += shared.offsets[4 * step + lane_index() % 4];
  Piece upper[kSlices], lower[kSlices];
  UNROLL
  for (int slice = 0; slice < kSlices; ++slice) {
    upper[slice] = own[offset_of(0, slice * Layer::stride(1), 0)];
    lower[slice] = own[offset_of(0, slice * Layer::stride(1), 8 * Layer::stride(2))];
  }
  UNROLL
  for (int block = 0; block < kBlocks; ++block) {
    const Piece weights = shared.weights[step][block][lane_index()];
    UNROLL
    for (int slice = 0; slice < kSlices; ++slice) {
      mma(X(), sums[slice] + 4 * block, upper[slice].words[0], lower[slice].words[0],
          upper[slice].words[1], lower[slice].words[1], weights.words[0], weights.words[1]);
    }
  }
}

typedef GroupStatistics WarpStatistics[kColumns / kGroupColumns];

DEVICE void compute_patch(const Layer& layer, const Shared& shared, const Box& box, int patch,
                          int filter_tile, WarpStatistics& statistics) {
  const int w = take(patch, Layer::tile(2) / 16) * 16;
  const int h = take(patch, Layer::tile(1) / kSlices) * kSlices, d = patch;
  if (box.first[0] + d >= layer.out(0) || box.first[1] + h >= layer.out(1) ||
      box.first[2] + w >= layer.out(2))
    return;
  const Piece* own = shared.pieces + offset_of(d * Layer::stride(0), h * Layer::stride(1),
                                               (w + lane_index() / 4) * Layer::stride(2));
  SliceSums sums = {};
  if constexpr (kSteps <= 16) {
    UNROLL
    for (int step = 0; step < kSteps; ++step) multiply_step(shared, own, step, sums);
  } else {
    UNROLL_BY_8
    for (int step = 0; step < kSteps; ++step) multiply_step(shared, own, step, sums);
  }
  const auto rows_of = [&](int slice) {
    RowPair pair;
    UNROLL
    for (int i = 0; i < 2; ++i) {
      aim_row(layer, box.sample, box.first[0] + d, box.first[1] + h + slice,
              box.first[2] + w + lane_index() / 4 + 8 * i, pair, i);
    }
    return pair;
  };
  UNROLL
  for (int column = 0; column < kColumns; column += kGroupColumns)
    store_group(layer, rows_of, filter_tile, sums, column, statistics[column / kGroupColumns]);
}

KERNEL(Layer::kThreads, Layer::kBlocksPerMultiprocessor) {
  Shared& shared = *reinterpret_cast<Shared*>(shared_memory());
  int row = block_index();  // of the statistics
  const int filter_tile = take(row, Layer::kFilterTiles);
  int segment = row;
  const int worker = take(segment, layer.workers());
  constexpr int kWeightUnits = sizeof(shared.weights) / sizeof(Unit);
  const Unit* weights = reinterpret_cast<const Unit*>(layer.weights()) + filter_tile * kWeightUnits;
  for (int i = thread_index(); i < kWeightUnits; i += Layer::kThreads)
    start_copy(reinterpret_cast<Unit*>(shared.weights) + i, weights + i, sizeof(Unit));
  close_copy_group();
  for (int i = thread_index(); i < 4 * kSteps; i += Layer::kThreads)
    shared.offsets[i] = offset_of_depth(i);
  await_earlier_kernels();

  WarpStatistics statistics = {};
  NO_UNROLL
  for (int index = worker; index < layer.boxes(); index += layer.workers()) {
    const Box box = box_at(layer, segment * layer.boxes() + index);
    load_halo(layer, box, shared.pieces);
    await_copy_groups<0>();
    sync_block();
    NO_UNROLL
    for (int patch = warp_down(); patch < kPatches; patch += kWarpsDown)
      compute_patch(layer, shared, box, patch, filter_tile, statistics);
    sync_block();
  }
  UNROLL
  for (int column = 0; column < kColumns; column += kGroupColumns)
    shared.statistics.gather(statistics[column / kGroupColumns], column);
  shared.statistics.store(layer, row, filter_tile);
}
