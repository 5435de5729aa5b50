// Implicit-GEMM convolution or matmul through mma.sync, for layers that memory bounds.
//
// The depth of the product is a list of 16-byte units, tap by tap. In a step, each lane of a quad
// takes one unit of a row straight from global memory into its fragment registers: the order of
// the depth does not matter as long as the weights follow it. So warps never wait for each other
// over activations, and a prologue costs no pass. Weights wait in shared memory in fragment order,
// for good when they fit, and else a chunk at a time.
// Layer: Sum, X, kBatch, kBlocksPerMultiprocessor, kChunkSteps, kColumns, kConstantWeights,
// kGroups, kHasPrologue, kRagged, kResident, kSharedBytes, kSlices, kSplits, kStoreBatch, kTaps,
// kZeroPoint, channels, filter_tiles, filters, input_fixed, rows, segments, split_units, vectors,
// voxels, weights, weights_offset, weights_pitch, workers, x, x_offset, x_pitch.
#include "common/window.cuh"
#include "conv/fragments.cuh"
#include "conv/prologue.cuh"

typedef Layer::X X;
constexpr int kUnitLanes = 16 / sizeof(X);
constexpr int kSlices = Layer::kSlices;  // of 16 rows, per warp
constexpr int kColumns = Layer::kColumns, kBlocks = kColumns / 8;
constexpr int kChunkSteps = Layer::kChunkSteps, kChunkUnits = kChunkSteps * kBlocks * 32;
constexpr int kTileRows = Layer::kThreads / 32 * kSlices * 16;
static_assert(Layer::kThreads % 32 == 0 && kColumns % kGroupColumns == 0,
              "A tile must be whole warps by whole groups of columns.");
static_assert(kChunkSteps % Layer::kBatch == 0,
              "A chunk of weights must be whole batches of steps.");
static_assert((Layer::kResident ? 1 : 2) * kChunkUnits * sizeof(Unit) <= Layer::kSharedBytes,
              "The chunks of weights must fit the launch's shared memory.");

struct Depth {
  int tap;
  int channel;
  bool exists;
};

DEVICE Depth depth_at(const Layer& layer, int unit, int end_unit) {
  int tap = Layer::kTaps == 1 ? 0 : unit;
  const int channel = (Layer::kTaps == 1 ? unit : take(tap, layer.vectors())) * kUnitLanes;
  return {tap, channel, unit < end_unit};
}

DEVICE void stage_weights(const Layer& layer, Unit* target, const X* weights, int first_filter,
                          int first_unit, int end_unit) {
  for (int i = thread_index(); i < kChunkUnits; i += Layer::kThreads) {
    const int filter = first_filter + filter_of_column(i / 4 % kColumns);
    const Depth depth = depth_at(layer, first_unit + i / (4 * kColumns) * 4 + i % 4, end_unit);
    const bool exists = depth.exists && filter < layer.filters();
    const Index row = Index(filter) * Layer::kTaps + depth.tap;
    start_copy(target + i, exists ? weights + row * layer.weights_pitch() + depth.channel : weights,
               exists ? smaller(kUnitLanes, layer.channels() - depth.channel) * sizeof(X) : 0);
  }
  close_copy_group();
}

// kBatch steps, with all their loads in flight together.
DEVICE void multiply_steps(const Layer& layer, const Source* x,
                           const Corner (&corners)[2 * kSlices], const Unit* weights,
                           int first_unit, int end_unit, Index input_row, int input_channel,
                           Layer::Sum (&sums)[kSlices][kColumns / 2]) {
  Unit loaded[Layer::kBatch][2 * kSlices][kParts];
  bool inside[Layer::kBatch][2 * kSlices];
  UNROLL
  for (int step = 0; step < Layer::kBatch; ++step) {
    const Depth depth = depth_at(layer, first_unit + 4 * step + thread_index() % 4, end_unit);
    UNROLL
    for (int row = 0; row < 2 * kSlices; ++row) {
      Index voxel;
      inside[step][row] = locate(layer, corners[row], depth.tap, voxel) && depth.exists;
      UNROLL
      for (int part = 0; part < kParts; ++part) {
        const int channel = depth.channel + part * kSourceLanes;
        loaded[step][row][part] = unit_of_bytes(Layer::kZeroPoint);
        if (!inside[step][row] || (part > 0 && channel >= layer.channels())) continue;
        loaded[step][row][part] =
            *reinterpret_cast<const Unit*>(x + voxel * layer.x_pitch() + channel);
      }
    }
  }
  UNROLL
  for (int step = 0; step < Layer::kBatch; ++step) {
    const Depth depth = depth_at(layer, first_unit + 4 * step + thread_index() % 4, end_unit);
    const int count = layer.channels() - depth.channel;
    Unit a[2 * kSlices];
    UNROLL
    for (int row = 0; row < 2 * kSlices; ++row) a[row] = loaded[step][row][0];
    UNROLL
    for (int part = 0; part < kParts; ++part) {
      if (!Layer::kHasPrologue || !depth.exists || (part > 0 && count <= kSourceLanes)) continue;
      const auto fixed = layer.input_fixed<kSourceLanes>(
          input_row, input_channel + depth.channel + part * kSourceLanes);
      UNROLL
      for (int row = 0; row < 2 * kSlices; ++row) {
        if (!inside[step][row]) continue;
        const Part result = with_prologue(layer, loaded[step][row][part], fixed, count);
        UNROLL
        for (int i = 0; i < 4 / kParts; ++i) a[row].words[part * 4 / kParts + i] = result.words[i];
      }
    }
    UNROLL
    for (Unit& unit : a) {
      if (!Layer::kHasPrologue && Layer::kRagged) clear_padding<X>(unit, count);
      round_operands(X(), unit.words);
    }
    UNROLL
    for (int block = 0; block < kBlocks; ++block) {
      Unit b = weights[(step * kBlocks + block) * 32 + thread_index() % 32];
      if (!Layer::kConstantWeights) round_operands(X(), b.words);
      UNROLL
      for (int i = 0; i < 2 * kSlices; ++i) {
        const int slice = i % kSlices, word = i / kSlices * 2;
        const u32 *upper = a[2 * slice].words + word, *lower = a[2 * slice + 1].words + word;
        mma(X(), sums[slice] + 4 * block, upper[0], lower[0], upper[1], lower[1], b.words[word],
            b.words[word + 1]);
      }
    }
  }
}

KERNEL(Layer::kThreads, Layer::kBlocksPerMultiprocessor) {
  Unit* staged = reinterpret_cast<Unit*>(shared_memory());
  int segment = block_index();
  const int first_filter = take(segment, layer.filter_tiles()) * kColumns;
  const int group = take(segment, Layer::kGroups);
  const int split = take(segment, Layer::kSplits);
  const int first_tile = take(segment, layer.workers());
  const Source* x = layer.x() + layer.x_offset(segment) + group * layer.channels();
  const X* weights = reinterpret_cast<const X*>(layer.weights()) + layer.weights_offset(segment) +
                     Index(group) * layer.filters() * Layer::kTaps * layer.weights_pitch();
  const int begin_unit = split * layer.split_units();
  const int end_unit = smaller(begin_unit + layer.split_units(), Layer::kTaps * layer.vectors());

  if (!Layer::kConstantWeights) await_earlier_kernels();
  stage_weights(layer, staged, weights, first_filter, begin_unit, end_unit);
  if (Layer::kConstantWeights) await_earlier_kernels();
  if (Layer::kResident) {
    await_copy_groups<0>();
    sync_block();
  }

  // Without resident weights there is a worker for every tile.
  for (Index first_row = Index(first_tile) * kTileRows; first_row < layer.rows();
       first_row += Index(layer.workers()) * kTileRows) {
    const Index own_row = first_row + thread_index() / 32 * kSlices * 16 + thread_index() % 32 / 4;
    Corner corners[2 * kSlices];
    UNROLL
    for (int row = 0; row < 2 * kSlices; ++row) {
      corners[row] = corner_of(layer, smaller(own_row + 8 * row, layer.rows() - 1));
    }
    Layer::Sum sums[kSlices][kColumns / 2] = {};
    int buffer = 0;
    for (int unit = begin_unit;; unit += 4 * kChunkSteps, buffer ^= 1) {
      const bool is_last = Layer::kResident || unit + 4 * kChunkSteps >= end_unit;
      if (!Layer::kResident) {
        await_copy_groups<0>();
        sync_block();
        if (!is_last) {
          stage_weights(layer, staged + (buffer ^ 1) * kChunkUnits, weights, first_filter,
                        unit + 4 * kChunkSteps, end_unit);
        }
      }
      NO_UNROLL
      for (int step = 0; step < kChunkSteps; step += Layer::kBatch) {
        multiply_steps(layer, x, corners, staged + buffer * kChunkUnits + step * kBlocks * 32,
                       unit + 4 * step, end_unit, segment * layer.voxels(),
                       group * layer.channels(), sums);
      }
      if (is_last) break;
    }
    const Index base_row = (Index(split) * layer.segments() + segment) * layer.rows();
    UNROLL
    for (int slice = 0; slice < kSlices; ++slice) {
      const Index row = own_row + 16 * slice;
      const RowPair pair = {{base_row + row, base_row + row + 8},
                            {row < layer.rows(), row + 8 < layer.rows()}};
      store_fragments<kColumns, Layer::kStoreBatch>(layer, sums[slice], pair,
                                                    group * layer.filters() + first_filter,
                                                    (group + 1) * layer.filters());
    }
  }
}
