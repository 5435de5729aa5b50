// Attention through mma.sync, with a running softmax. A warp owns kSlices slices of 16 queries, and
// the block passes the keys and values by them through shared memory, kKeys at a time. The scores
// stay in registers, where they are already the fragments of the second product. A head that is too
// wide for that is cut into chunks of kChunk channels, each with blocks of its own.
// Layer: X, kBlocksPerMultiprocessor, kChannels, kChunk, kDepth, kHasFactor, kKeys, kLog2Scale,
// kSharedBytes, kSlices, kStages, kWidth, kZeroesNan, factor_fixed, factor_value, factor_varying,
// k, k_offset, k_pitch, keys, q, q_offset, q_pitch, queries, query_tiles, score_fixed, score_value,
// score_varying, v, v_offset, v_pitch.
#include "common/output.cuh"

typedef Layer::X X;
constexpr int kUnitLanes = 16 / sizeof(X);
constexpr int kSlices = Layer::kSlices, kKeys = Layer::kKeys, kStages = Layer::kStages;
constexpr int kChunk = Layer::kChunk, kChunks = (Layer::kChannels + kChunk - 1) / kChunk;
constexpr int kWidth = Layer::kWidth;  // the channels of a value that a thread loads at once
constexpr int kTileQueries = Layer::kThreads / 32 * kSlices * 16;
constexpr int kSteps = (Layer::kDepth + 2 * kUnitLanes - 1) / (2 * kUnitLanes);
// Lines are an odd number of units apart, so that the same unit of 8 of them covers all banks.
constexpr int kDepthUnits = 2 * kSteps, kDepthPitch = kDepthUnits + 1;
constexpr int kValueUnits = kChunk / kUnitLanes, kValuePitch = kValueUnits + 1;
constexpr int kSlotUnits = kKeys * (kDepthPitch + kValuePitch);
static_assert(kKeys % 32 == 0 && (kStages == 1 || kStages == 2),
              "A ring must be one or two stages of whole groups of 32 keys.");
static_assert(kWidth >= 2 && kWidth <= kUnitLanes && kChunk % (8 * kWidth) == 0,
              "A chunk must be whole groups of 8 vectors.");
static_assert((kTileQueries * kDepthPitch + kStages * kSlotUnits) * sizeof(Unit) <=
                  Layer::kSharedBytes,
              "The queries and the stages must fit the launch's shared memory.");

DEVICE int lane_index() { return u32(thread_index()) % 32; }
DEVICE int quad_index() { return u32(thread_index()) % 4; }

// Keys are dealt to lines so that a thread's 8 scores of each 32 are of neighbouring keys, whose
// terms it can load as a vector.
DEVICE constexpr int key_of_line(int line) {
  return line / 32 * 32 + line % 8 / 2 * 8 + line % 32 / 8 * 2 + line % 2;
}

// Rows from `count` on, and channels from `channels` on, become zeros.
template <int kLines, int kUnits, bool kIsDealt>
DEVICE void start_lines(Unit* target, const X* source, Index pitch, int count, int channels) {
  UNROLL
  for (int first = 0; first < kLines * kUnits; first += Layer::kThreads) {
    const u32 at = first + thread_index();
    if (first + Layer::kThreads > kLines * kUnits && at >= kLines * kUnits) break;
    const int line = at / kUnits, unit = at % kUnits;
    const int row = kIsDealt ? key_of_line(line) : line;
    const int lanes =
        row < count ? smaller(larger(channels - unit * kUnitLanes, 0), kUnitLanes) : 0;
    start_copy(target + line * (kUnits + 1) + unit,
               lanes > 0 ? source + row * pitch + unit * kUnitLanes : source,
               lanes * int(sizeof(X)));
  }
}

// Tensor cores would truncate a float to TF32.
template <typename T>
DEVICE u32 as_operand(T type, u32 word) {
  if constexpr (IsSame<T, f32>::value) word = round_to_tf32(type, word);
  return word;
}

DEVICE void load_operands(u32 (&words)[4], const Unit* line) {
  load_matrices<4>(words, line);
  UNROLL
  for (u32& word : words) word = as_operand(X(), word);
}

// Of each 8 lines, a thread holds two, in two rows 8 apart.
typedef f32 Scores[kSlices][kKeys / 2];
typedef f32 Outputs[kSlices][kChunk / 2];

DEVICE void multiply_keys(Scores& scores, const Unit* queries, const Unit* keys) {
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
    for (int line = 0; line < kKeys; line += 16) {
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
template <typename T>
DEVICE void multiply_values(T type, Outputs& outputs, const Scores& weights, const Unit* values) {
  constexpr int kStepLines = 2 * kUnitLanes;
  UNROLL
  for (int line = 0; line < kKeys; line += kStepLines) {
    u32 a[kSlices][4];
    UNROLL
    for (int slice = 0; slice < kSlices; ++slice) {
      const f32* own = weights[slice] + line / 2;
      UNROLL
      for (int i = 0; i < 4; ++i) {
        if constexpr (IsSame<T, f32>::value) {
          a[slice][i] = as_operand(type, bits_of(own[i % 2 * 2 + i / 2]));
        } else {
          a[slice][i] = pack(type, own[2 * i], own[2 * i + 1]);
        }
      }
    }
    UNROLL
    for (int group = 0; group < kChunk / (8 * kWidth); ++group) {
      Channels loaded[kStepLines / 4];
      UNROLL
      for (int i = 0; i < kStepLines / 4; ++i) {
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
          mma(type, outputs[slice] + 4 * (group * kWidth + i), a[slice][0], a[slice][1],
              a[slice][2], a[slice][3], b[0], b[1]);
        }
      }
    }
  }
}

// Where number `i` of a row lies in a slice's sums, from that row's first.
DEVICE constexpr int place_of(int i) { return i / 2 * 4 + i % 2; }

// One query, as far as one thread of its quad knows it.
struct Row {
  Index index;  // among all rows of the result; past the end of a matrix, that of its last
  f32 highest = -3.402823466e38f;
  f32 total = 0;

  // Turns the scores into weights, and scales what earlier keys gave to match.
  template <bool kIsLast>
  DEVICE void weigh(const Layer& layer, int first_key, f32* scores, f32* outputs) {
    const auto key_of = [&](int i) { return first_key + i / 8 * 32 + quad_index() * 8 + i % 8; };
    const auto exists = [&](int i) { return !kIsLast || key_of(i) < layer.keys(); };
    f32 most = highest;
    UNROLL
    for (int first = 0; first < kKeys / 4; first += 8) {
      const int key = exists(first) ? key_of(first) : 0;
      const auto fixed = layer.score_fixed<8>(index, key);
      const auto varying = layer.score_varying<8>(index, key);
      UNROLL
      for (int i = first; i < first + 8; ++i) {
        f32& score = scores[place_of(i)];
        score = exists(i) ? layer.score_value(score, fixed, varying, i % 8) : -infinity();
        most = max_or_nan(most, score);
      }
    }
    most = max_or_nan(most, shuffled(most, 1));
    most = max_or_nan(most, shuffled(most, 2));
    // Subtracting first keeps a mask's lowest float from overflowing.
    const auto weight = [&](f32 score) {
      return fast_exp2((score - most) * f32(Layer::kLog2Scale));
    };
    const f32 rescale = weight(highest);
    highest = most;
    total *= rescale;
    UNROLL
    for (int i = 0; i < kChunk / 4; ++i) outputs[place_of(i)] *= rescale;
    UNROLL
    for (int i = 0; i < kKeys / 4; ++i) total += scores[place_of(i)] = weight(scores[place_of(i)]);
    UNROLL
    for (int first = 0; Layer::kHasFactor && first < kKeys / 4; first += 8) {
      const int key = exists(first) ? key_of(first) : 0;
      const auto fixed = layer.factor_fixed<8>(index, key);
      const auto varying = layer.factor_varying<8>(index, key);
      UNROLL
      for (int i = first; i < first + 8; ++i) {
        f32& own = scores[place_of(i)];
        own = exists(i) ? layer.factor_value(own, fixed, varying, i % 8) : 0;
      }
    }
  }

  DEVICE void store(const Layer& layer, bool exists, int first_channel, const f32* outputs) {
    total += shuffled(total, 1);
    total += shuffled(total, 2);
    const bool is_zeroed = layer.keys() == 0 || (Layer::kZeroesNan && !(total > 0));
    const f32 scale = 1 / total;
    UNROLL
    for (int vector = 0; vector < kChunk / (4 * kWidth); ++vector) {
      const int group = vector / 2, column = 2 * quad_index() + vector % 2;
      const int channel = first_channel + (8 * group + column) * kWidth;
      f32 values[kWidth];
      UNROLL
      for (int i = 0; i < kWidth; ++i)
        values[i] = is_zeroed ? 0 : outputs[4 * (group * kWidth + i) + vector % 2] * scale;
      if (exists && channel < Layer::kChannels) finish<kWidth>(layer, index, channel, values);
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
    start_lines<kKeys, kDepthUnits, true>(slot, keys + first_key * layer.k_pitch(), layer.k_pitch(),
                                          count, Layer::kDepth);
    start_lines<kKeys, kValueUnits, true>(slot + kKeys * kDepthPitch,
                                          values + first_key * layer.v_pitch(), layer.v_pitch(),
                                          count, Layer::kChannels - first_channel);
    close_copy_group();
  };
  const auto query_of = [&](int row) {
    return first_query + int(u32(thread_index()) / 32) * kSlices * 16 + row * 8 + lane_index() / 4;
  };
  Row rows[2 * kSlices];
  UNROLL
  for (int row = 0; row < 2 * kSlices; ++row)
    rows[row].index = Index(item) * layer.queries() + smaller(query_of(row), layer.queries() - 1);

  await_earlier_kernels();
  start_lines<kTileQueries, kDepthUnits, false>(
      queries, layer.q() + layer.q_offset(item) + first_query * layer.q_pitch(), layer.q_pitch(),
      layer.queries() - first_query, Layer::kDepth);
  start_stage(0, ring);

  Outputs outputs = {};
  int slot = 0;
  NO_UNROLL
  for (int first_key = 0; first_key < layer.keys(); first_key += kKeys) {
    const Unit* current = ring + slot * kSlotUnits;
    const bool has_next = first_key + kKeys < layer.keys();
    slot = kStages - 1 - slot;
    // Behind this barrier the stage is whole, and every warp has read the one before it.
    await_copy_groups<0>();
    sync_block();
    if (kStages == 2 && has_next) start_stage(first_key + kKeys, ring + slot * kSlotUnits);

    Scores scores = {};
    multiply_keys(scores, queries, current);
    if (has_next) {
      UNROLL
      for (int row = 0; row < 2 * kSlices; ++row) {
        rows[row].weigh<false>(layer, first_key, scores[row / 2] + row % 2 * 2,
                               outputs[row / 2] + row % 2 * 2);
      }
    } else {
      UNROLL
      for (int row = 0; row < 2 * kSlices; ++row) {
        rows[row].weigh<true>(layer, first_key, scores[row / 2] + row % 2 * 2,
                              outputs[row / 2] + row % 2 * 2);
      }
    }
    multiply_values(X(), outputs, scores, current + kKeys * kDepthPitch);
    if (kStages == 1 && has_next) {
      sync_block();
      start_stage(first_key + kKeys, ring);
    }
  }
  await_copy_groups<0>();

  UNROLL
  for (int row = 0; row < 2 * kSlices; ++row) {
    rows[row].store(layer, query_of(row) < layer.queries(), first_channel,
                    outputs[row / 2] + row % 2 * 2);
  }
}
