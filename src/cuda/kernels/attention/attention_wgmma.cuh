// Attention for Hopper. Persistent blocks: one thread drives the copy engine, and each consumer
// owns 64 queries. A stage holds what is multiplied between two softmaxes: the values of some keys,
// and the next keys. While one consumer multiplies, the others exponentiate.
// Layer: Place, items, kBlocksPerMultiprocessor, kConsumers, kDepth, kDepthSpan, kQueryBuffers,
// kSharedBytes, kStages, kTakesTurns, kValueSpan, k_map, k_place, keys, q_map, q_place, queries,
// query_tiles, v_map, v_place.
#include "attention/running_softmax.cuh"
#include "attention/turns.cuh"
#include "conv/hopper.cuh"

constexpr int kConsumers = Layer::kConsumers, kTileQueries = 64 * kConsumers;
constexpr int kStages = Layer::kStages, kQueryBuffers = Layer::kQueryBuffers;
constexpr int kDepthSpan = Layer::kDepthSpan, kValueSpan = Layer::kValueSpan;  // a sheet's bytes
constexpr int kSteps = (Layer::kDepth + 15) / 16, kSheetSteps = kDepthSpan / 32;
constexpr int kDepthSheets = (kSteps + kSheetSteps - 1) / kSheetSteps;
constexpr int kValueSheets = 2 * kChunk / kValueSpan;

struct Shared {
  alignas(1024) u8 queries[kQueryBuffers][kDepthSheets][kTileQueries * kDepthSpan];
  alignas(1024) u8 keys[kStages][kDepthSheets][kKeys * kDepthSpan];
  alignas(1024) u8 values[kStages][kValueSheets][kKeys * kValueSpan];
  u64 full[kStages];
  u64 empty[kStages];
  u64 queries_full[kQueryBuffers];
  u64 queries_empty[kQueryBuffers];
  Turns<kConsumers> turns;
};
static_assert(sizeof(Shared) <= Layer::kSharedBytes,
              "The queries and the stages must fit the launch's shared memory.");
static_assert(sizeof(X) == 2, "wgmma can transpose only values of 16 bits.");
static_assert(2 * kChunk % kValueSpan == 0, "A chunk must be whole sheets.");
static_assert(Layer::kThreads == 128 * (kConsumers + 1),
              "A block must be its consumers and one producer.");

struct Tile {
  int item;
  int first_query;
  int slices;  // of 64 queries, one for each consumer that has work
  int first_channel;
};

DEVICE int tile_count(const Layer& layer) { return layer.items() * layer.query_tiles() * kChunks; }

// A matrix's slices are dealt evenly to its tiles. The tiles of all matrices that have one more
// come first, to even out the blocks' work.
DEVICE Tile tile_at(const Layer& layer, int index) {
  const int first_channel = take(index, kChunks) * kChunk;
  int least = (layer.queries() + 63) / 64;
  const int fuller = take(least, layer.query_tiles());
  const bool is_fuller = fuller > 0 && index < layer.items() * fuller;
  if (!is_fuller) index -= layer.items() * fuller;
  const int first_slice =
      is_fuller ? take(index, larger(fuller, 1)) * (least + 1)
                : (take(index, layer.query_tiles() - fuller) + fuller) * least + fuller;
  return {index, 64 * first_slice, least + is_fuller, first_channel};
}

// The buffer of a block's tile number `count`.
DEVICE Ring query_buffer(u32 count) {
  return {int(count % kQueryBuffers), int(count / kQueryBuffers % 2)};
}

template <int kSpan, int kSheets, int kSheetBytes>
DEVICE void copy_sheets(u8 (&sheets)[kSheets][kSheetBytes], const TensorMap* map, u64* barrier,
                        const Layer::Place& place, int row, int channel = 0) {
  const int corner[3] = {place.at[1], place.at[0], row};
  UNROLL
  for (int sheet = 0; sheet < kSheets; ++sheet)
    copy_voxels(sheets[sheet], map, barrier, channel + sheet * kSpan / 2, place.at[2], corner);
}

DEVICE void produce(const Layer& layer, Shared& shared) {
  Ring ring;
  u32 count = 0;
  for (int index = block_index(); index < tile_count(layer); index += block_count(), ++count) {
    const Tile tile = tile_at(layer, index);
    const Ring buffer = query_buffer(count);
    await_phase(&shared.queries_empty[buffer.stage], buffer.parity ^ 1);
    arrive_expecting(&shared.queries_full[buffer.stage], sizeof(shared.queries[0]));
    copy_sheets<kDepthSpan>(shared.queries[buffer.stage], layer.q_map(),
                            &shared.queries_full[buffer.stage], layer.q_place(tile.item),
                            tile.first_query);
    NO_UNROLL
    for (int key = 0; key < layer.keys() + kKeys; key += kKeys, ring.advance()) {
      const bool has_keys = key < layer.keys(), has_values = key > 0;
      u64* full = &shared.full[ring.stage];
      await_phase(&shared.empty[ring.stage], ring.parity ^ 1);
      arrive_expecting(full,
                       has_keys * sizeof(shared.keys[0]) + has_values * sizeof(shared.values[0]));
      if (has_keys) {
        copy_sheets<kDepthSpan>(shared.keys[ring.stage], layer.k_map(), full,
                                layer.k_place(tile.item), key);
      }
      if (has_values) {
        copy_sheets<kValueSpan>(shared.values[ring.stage], layer.v_map(), full,
                                layer.v_place(tile.item), key - kKeys, tile.first_channel);
      }
    }
  }
}

DEVICE void multiply_keys(Scores& scores, u32 queries, u32 keys) {
  constexpr u64 kLayout = matrix_layout(16, 8 * kDepthSpan, kDepthSpan);
  const auto side = [](u32 start, int rows, int step) {
    return descriptor(start + step / kSheetSteps * rows * kDepthSpan / 16 + step % kSheetSteps * 2,
                      kLayout);
  };
  first_wgmma(X(), scores, side(queries, kTileQueries, 0), side(keys, kKeys, 0));
  UNROLL
  for (int step = 1; step < kSteps; ++step)
    wgmma(X(), scores, side(queries, kTileQueries, step), side(keys, kKeys, step));
}

template <int kCount>
DEVICE void multiply_values(Outputs& outputs, const Weights& weights, u32 values) {
  // In a transposed matrix, the first step leads to the next sheet.
  constexpr u64 kLayout = matrix_layout(kKeys * kValueSpan, 8 * kValueSpan, kValueSpan);
  UNROLL
  for (int step = 0; step < kCount; ++step)
    transposing_wgmma(X(), outputs, weights[step], descriptor(values + step * kValueSpan, kLayout));
}

// Neighbouring threads swap halves of 16 channels, so that a quad writes whole sectors.
DEVICE void store(const Layer& layer, const RunningSoftmax& softmax, const Outputs& outputs,
                  int first_query, int first_channel) {
  const bool is_odd = quad_index() % 2 == 1;
  first_channel += is_odd * 8 + quad_index() / 2 * 4;
  UNROLL
  for (int row = 0; row < 2; ++row) {
    f32 values[kChunk / 16][4];
    UNROLL
    for (int i = 0; i < kChunk / 8; ++i) {
      const f32 low = outputs[i / 2 * 8 + 2 * row + i % 2];
      const f32 high = outputs[i / 2 * 8 + 2 * row + i % 2 + 4];
      const f32 given = shuffled(is_odd ? low : high, 1);
      values[i / 2][i % 2] = is_odd ? given : low;
      values[i / 2][i % 2 + 2] = is_odd ? high : given;
    }
    if (first_query + 8 * row + lane_index() / 4 >= layer.queries()) continue;
    finish_row(layer, softmax.rows[row], values, [&](int i) { return first_channel + 16 * i; });
  }
}

struct Consumer {
  Shared& shared;
  const int number;
  Ring ring;
  int turns_taken = 0;

  DEVICE void release(u64* barrier) const {
    if (lane_index() == 0) arrive(barrier);
  }

  // Consumers that multiplied at the same time would also all exponentiate at the same time.
  template <typename Multiply>
  DEVICE void take_stage(Multiply multiply) {
    await_phase(&shared.full[ring.stage], ring.parity);
    if (Layer::kTakesTurns) shared.turns.await(number, turns_taken++);
    open_wgmma_group();
    multiply(matrix_start(shared.keys[ring.stage]), matrix_start(shared.values[ring.stage]));
    close_wgmma_group();
    if (Layer::kTakesTurns) shared.turns.pass_on(number);
    await_wgmma_groups<0>();
    release(&shared.empty[ring.stage]);
    ring.advance();
  }

  DEVICE void skip(const Layer& layer, u64* queries_empty) {
    release(queries_empty);
    NO_UNROLL
    for (int key = 0; key < layer.keys() + kKeys; key += kKeys) take_stage([](u32, u32) {});
  }

  DEVICE void attend(const Layer& layer, const Tile& tile, const Ring& buffer) {
    const u32 queries = matrix_start(shared.queries[buffer.stage]) + number * 4 * kDepthSpan;
    const int first_query = tile.first_query + int(u32(thread_index()) / 32) * 16;
    RunningSoftmax softmax;
    softmax.start(layer, tile.item, first_query);
    Scores scores;
    Weights weights;
    Outputs outputs = {};
    take_stage([&](u32 keys, u32) { multiply_keys(scores, queries, keys); });
    pin_all(scores);
    for_each_stage(
        layer,
        [&](int first_key) {
          softmax.weigh<false>(layer, first_key, scores, weights, outputs);
          pin_all(outputs);
          UNROLL
          for (auto& step : weights) pin_all(step);
          take_stage([&](u32 keys, u32 values) {
            multiply_keys(scores, queries, keys);
            multiply_values<steps_in(false)>(outputs, weights, values);
          });
          pin_all(scores);
          pin_all(outputs);
        },
        [&](int first_key) {
          release(&shared.queries_empty[buffer.stage]);
          softmax.weigh<true>(layer, first_key, scores, weights, outputs);
          pin_all(outputs);
          UNROLL
          for (int step = 0; step < steps_in(true); ++step) pin_all(weights[step]);
          take_stage(
              [&](u32, u32 values) { multiply_values<steps_in(true)>(outputs, weights, values); });
          pin_all(outputs);
        });
    softmax.normalise(layer, outputs);
    store(layer, softmax, outputs, first_query, tile.first_channel);
  }

  DEVICE void run(const Layer& layer) {
    u32 count = 0;
    for (int index = block_index(); index < tile_count(layer); index += block_count(), ++count) {
      const Tile tile = tile_at(layer, index);
      const Ring buffer = query_buffer(count);
      await_phase(&shared.queries_full[buffer.stage], buffer.parity);
      if (number < tile.slices) {
        attend(layer, tile, buffer);
      } else {
        skip(layer, &shared.queries_empty[buffer.stage]);
      }
    }
  }
};

KERNEL(Layer::kThreads, Layer::kBlocksPerMultiprocessor) {
  Shared& shared = *reinterpret_cast<Shared*>(shared_memory());
  const int thread = thread_index(), warpgroup = warp_uniform(thread / 128);
  if (thread < kStages) {
    init_barrier(&shared.full[thread], 1);
    init_barrier(&shared.empty[thread], 4 * kConsumers);
  }
  if (thread < kQueryBuffers) {
    init_barrier(&shared.queries_full[thread], 1);
    init_barrier(&shared.queries_empty[thread], 4 * kConsumers);
  }
  shared.turns.init();
  publish_shared_writes();
  if (thread == 128 * kConsumers) {
    prefetch_map(layer.q_map());
    prefetch_map(layer.k_map());
    prefetch_map(layer.v_map());
  }
  sync_block();
  await_earlier_kernels();
  if (warpgroup == kConsumers) {
    become_producer();
    if (thread == 128 * kConsumers) produce(layer, shared);
  } else {
    become_consumer();
    Consumer{shared, warpgroup}.run(layer);
  }
}
