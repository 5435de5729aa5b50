// Attention through mma.sync, with a running softmax. A warp owns kSlices slices of 16 queries, and
// the block passes the keys and values by them through shared memory, kKeys at a time. The scores
// stay in registers, where they are already the fragments of the second product. A head that is too
// wide for that is cut into chunks of kChunk channels, each with blocks of its own.
// Layer: k, kBlocksPerMultiprocessor, kChannels, kDepth, kSharedBytes, kSlices, kStages, kWidth,
// k_offset, k_pitch, keys, q, q_offset, q_pitch, queries, query_tiles, v, v_offset, v_pitch.
#include "attention/running_softmax.cuh"

constexpr int kUnitLanes = 16 / sizeof(X);
constexpr int kSlices = Layer::kSlices, kStages = Layer::kStages;
constexpr int kWidth = Layer::kWidth;  // the channels of a value that a thread loads at once
constexpr int kTileQueries = Layer::kThreads / 32 * kSlices * 16;
constexpr int kSteps = (Layer::kDepth + 2 * kUnitLanes - 1) / (2 * kUnitLanes);
// Lines are an odd number of units apart, so that the same unit of 8 of them covers all banks.
constexpr int kDepthUnits = 2 * kSteps, kDepthPitch = kDepthUnits + 1;
constexpr int kValueUnits = kChunk / kUnitLanes, kValuePitch = kValueUnits + 1;
constexpr int kSlotUnits = kKeys * (kDepthPitch + kValuePitch);
static_assert(kStages == 1 || kStages == 2, "A ring must be one or two stages.");
static_assert(kWidth >= 2 && kWidth <= kUnitLanes && kChunk % (8 * kWidth) == 0,
              "A chunk must be whole groups of 8 vectors.");
static_assert((kTileQueries * kDepthPitch + kStages * kSlotUnits) * sizeof(Unit) <=
                  Layer::kSharedBytes,
              "The queries and the stages must fit the launch's shared memory.");

// Rows from `count` on, and channels from `channels` on, become zeros.
template <int kLines, int kUnits>
DEVICE void start_lines(Unit* target, const X* source, Index pitch, int count, int channels) {
  UNROLL
  for (int first = 0; first < kLines * kUnits; first += Layer::kThreads) {
    const u32 at = first + thread_index();
    if (first + Layer::kThreads > kLines * kUnits && at >= kLines * kUnits) break;
    const int line = at / kUnits, unit = at % kUnits;
    const int lanes =
        line < count ? smaller(larger(channels - unit * kUnitLanes, 0), kUnitLanes) : 0;
    start_copy(target + line * (kUnits + 1) + unit,
               lanes > 0 ? source + line * pitch + unit * kUnitLanes : source,
               lanes * int(sizeof(X)));
  }
}

DEVICE void load_operands(u32 (&words)[4], const Unit* line) {
  load_matrices<4>(words, line);
  UNROLL
  for (u32& word : words) word = as_operand(X(), word);
}

template <int kLines>
DEVICE void multiply_keys(Scores (&scores)[kSlices], const Unit* queries, const Unit* keys) {
  const int lane = lane_index();
  queries += (u32(thread_index()) / 32 * kSlices * 16 + lane % 16) * kDepthPitch + lane / 16;
  keys += (lane % 8 + lane / 16 * 8) * kDepthPitch + lane / 8 % 2;
  UNROLL
  for (int step = 0; step < kSteps; ++step) {
    u32 a[kSlices][4];
    UNROLL
    for (int slice = 0; slice < kSlices; ++slice)
      load_operands(a[slice], queries + slice * 16 * kDepthPitch + 2 * step);
    UNROLL
    for (int line = 0; line < kLines; line += 16) {
      u32 b[4];
      load_operands(b, keys + line * kDepthPitch + 2 * step);
      UNROLL
      for (int slice = 0; slice < kSlices; ++slice) {
        const u32* own = a[slice];
        mma(X(), scores[slice] + line / 2, own[0], own[1], own[2], own[3], b[0], b[1]);
        mma(X(), scores[slice] + line / 2 + 4, own[0], own[1], own[2], own[3], b[2], b[3]);
      }
    }
  }
}

struct alignas(kWidth * sizeof(X)) Channels {
  u32 words[kWidth * sizeof(X) / 4];

  // Channel `i` of this line and of the next, as one word.
  DEVICE u32 paired(const Channels& next, int i) const {
    const u32 low = words[i / 2], high = next.words[i / 2];
    return i % 2 == 0 ? (low & 0xffffu) | high << 16 : low >> 16 | (high & 0xffff0000u);
  }
};

// A thread's fragments of the values come from the lines whose scores it holds. Column c of the
// product number i of a group is its channel c * kWidth + i, so plain vector loads fetch them.
template <int kCount, typename T>
DEVICE void multiply_values(T type, Outputs (&outputs)[kSlices], const Weights (&weights)[kSlices],
                            const Unit* values) {
  UNROLL
  for (int line = 0; line < kCount * kStepKeys; line += kStepKeys) {
    UNROLL
    for (int group = 0; group < kChunk / (8 * kWidth); ++group) {
      Channels loaded[kStepKeys / 4];
      UNROLL
      for (int i = 0; i < kStepKeys / 4; ++i) {
        const Unit* own = values + (line + i / 2 * 8 + 2 * quad_index() + i % 2) * kValuePitch;
        loaded[i] = reinterpret_cast<const Channels*>(own)[8 * group + lane_index() / 4];
      }
      UNROLL
      for (int i = 0; i < kWidth; ++i) {
        u32 b[2];
        UNROLL
        for (int half = 0; half < 2; ++half) {
          if constexpr (IsSame<T, f32>::value) {
            b[half] = as_operand(type, loaded[half].words[i]);
          } else {
            b[half] = loaded[2 * half].paired(loaded[2 * half + 1], i);
          }
        }
        UNROLL
        for (int slice = 0; slice < kSlices; ++slice) {
          const u32* a = weights[slice][line / kStepKeys];
          mma(type, outputs[slice] + 4 * (group * kWidth + i), a[0], a[1], a[2], a[3], b[0], b[1]);
        }
      }
    }
  }
}

struct Warp {
  RunningSoftmax softmax[kSlices];
  Outputs outputs[kSlices] = {};

  template <bool kIsLast>
  DEVICE void attend(const Layer& layer, int first_key, const Unit* queries, const Unit* stage) {
    Scores scores[kSlices] = {};
    Weights weights[kSlices];
    multiply_keys<keys_in(kIsLast)>(scores, queries, stage);
    UNROLL
    for (int i = 0; i < kSlices; ++i)
      softmax[i].template weigh<kIsLast>(layer, first_key, scores[i], weights[i], outputs[i]);
    multiply_values<steps_in(kIsLast)>(X(), outputs, weights, stage + kKeys * kDepthPitch);
  }

  DEVICE void store(const Layer& layer, int slice, int first_query, int first_channel) {
    softmax[slice].normalise(layer, outputs[slice]);
    UNROLL
    for (int row = 0; row < 2; ++row) {
      if (first_query + 8 * row + lane_index() / 4 >= layer.queries()) continue;
      f32 values[kChunk / (4 * kWidth)][kWidth];
      UNROLL
      for (int i = 0; i < kChunk / 4; ++i) {
        const int vector = i / kWidth, product = vector / 2 * kWidth + i % kWidth;
        values[vector][i % kWidth] = outputs[slice][4 * product + 2 * row + vector % 2];
      }
      finish_row(layer, softmax[slice].rows[row], values, [&](int vector) {
        return first_channel + (vector / 2 * 8 + 2 * quad_index() + vector % 2) * kWidth;
      });
    }
  }
};

KERNEL(Layer::kThreads, Layer::kBlocksPerMultiprocessor) {
  Unit* queries = reinterpret_cast<Unit*>(shared_memory());
  Unit* ring = queries + kTileQueries * kDepthPitch;
  int item = block_index();
  const int first_channel = take(item, kChunks) * kChunk;
  const int first_query = take(item, layer.query_tiles()) * kTileQueries;
  const X* keys = layer.k() + layer.k_offset(item);
  const X* values = layer.v() + layer.v_offset(item) + first_channel;
  const auto start_stage = [&](int first_key, Unit* slot) {
    const int count = layer.keys() - first_key;
    start_lines<kKeys, kDepthUnits>(slot, keys + first_key * layer.k_pitch(), layer.k_pitch(),
                                    count, Layer::kDepth);
    start_lines<kKeys, kValueUnits>(slot + kKeys * kDepthPitch,
                                    values + first_key * layer.v_pitch(), layer.v_pitch(), count,
                                    Layer::kChannels - first_channel);
    close_copy_group();
  };
  const int own_query = first_query + int(u32(thread_index()) / 32) * kSlices * 16;

  await_earlier_kernels();
  start_lines<kTileQueries, kDepthUnits>(
      queries, layer.q() + layer.q_offset(item) + first_query * layer.q_pitch(), layer.q_pitch(),
      layer.queries() - first_query, Layer::kDepth);
  start_stage(0, ring);

  Warp warp;
  UNROLL
  for (int slice = 0; slice < kSlices; ++slice)
    warp.softmax[slice].start(layer, item, own_query + 16 * slice);
  const bool has_queries = own_query < layer.queries();
  const Unit* current = ring;
  // Behind the barrier a stage is whole, and every warp has read the one before it.
  for_each_stage(
      layer,
      [&](int first_key) {
        Unit* next = current == ring ? ring + (kStages - 1) * kSlotUnits : ring;
        await_copy_groups<0>();
        sync_block();
        if (kStages == 2) start_stage(first_key + kKeys, next);
        if (has_queries) warp.attend<false>(layer, first_key, queries, current);
        if (kStages == 1) {
          sync_block();
          start_stage(first_key + kKeys, next);
        }
        current = next;
      },
      [&](int first_key) {
        await_copy_groups<0>();
        sync_block();
        if (has_queries) warp.attend<true>(layer, first_key, queries, current);
      });
  UNROLL
  for (int slice = 0; slice < kSlices; ++slice)
    warp.store(layer, slice, own_query + 16 * slice, first_channel);
}
