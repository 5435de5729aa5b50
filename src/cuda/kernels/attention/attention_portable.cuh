// Attention without tensor cores, for any GPU, type, layout and head size. A block owns 64 queries
// and a chunk of the values' channels, and takes 64 keys at a time. Eight threads share 4 queries.
// Layer: kChannels, kChunk, kDepth, kHasFactor, kLog2Scale, kSharedBytes, kSheet, kZeroesNan,
// factor_of_keys, factor_of_pairs, factor_of_queries, factor_value, k, k_offset, k_pitch, k_step,
// keys, q, q_offset, q_pitch, q_step, queries, query_tiles, score_of_keys, score_of_pairs,
// score_of_queries, score_value, v, v_offset, v_pitch, v_step.
#include "common/output.cuh"

constexpr int kTile = 64, kSharers = 8, kOwnQueries = 4, kOwnKeys = kTile / kSharers;
constexpr int kChunk = Layer::kChunk, kChunks = (Layer::kChannels + kChunk - 1) / kChunk;
constexpr int kOwnChannels = kChunk / kSharers, kWidth = kOwnChannels % 4 == 0 ? 4 : 2;
constexpr int kSheet = Layer::kSheet;  // of the depth, in shared memory at once
constexpr int kSkew = 4;               // against bank conflicts

struct Shared {
  union {
    f32 sheets[2][kTile][kSheet + kSkew];  // of the queries and the keys
    f32 weights[kTile][kTile + kSkew];
  };
  f32 values[kTile][kChunk];
};
static_assert(sizeof(Shared) <= Layer::kSharedBytes,
              "The tiles must fit the launch's shared memory.");
static_assert(kSheet % 4 == 0 && kChunk % 16 == 0, "Sheets and chunks must be whole vectors.");
static_assert(Layer::kThreads * kOwnQueries == kTile * kSharers,
              "The threads' own parts must make up the tile.");

DEVICE int sharer() { return u32(thread_index()) % kSharers; }
DEVICE int first_own_query() { return u32(thread_index()) / kSharers * kOwnQueries; }

// What lies past `rows` or `columns` becomes zeros.
template <int kColumns, int kPitch, typename T>
DEVICE void load_tile(f32 (&tile)[kTile][kPitch], const T* source, Index pitch, Index step,
                      int rows, int columns) {
  UNROLL_BY_8
  for (u32 first = 0; first < kTile * kColumns; first += Layer::kThreads) {
    const int row = (first + thread_index()) / kColumns;
    const int column = (first + thread_index()) % kColumns;
    tile[row][column] =
        row < rows && column < columns ? widen(source[row * pitch + column * step]) : 0;
  }
}

typedef f32 Scores[kOwnQueries][kOwnKeys];
typedef f32 Outputs[kOwnQueries][kOwnChannels];

DEVICE void multiply_keys(Scores& scores, const Shared& shared) {
  NO_UNROLL
  for (int depth = 0; depth < kSheet; depth += 4) {
    Vector<f32, 4> queries[kOwnQueries];
    UNROLL
    for (int i = 0; i < kOwnQueries; ++i)
      queries[i] = load_vector<4>(&shared.sheets[0][first_own_query() + i][depth]);
    UNROLL
    for (int j = 0; j < kOwnKeys; ++j) {
      const auto key = load_vector<4>(&shared.sheets[1][j * kSharers + sharer()][depth]);
      UNROLL
      for (int i = 0; i < 4 * kOwnQueries; ++i)
        scores[i / 4][j] += queries[i / 4][i % 4] * key[i % 4];
    }
  }
}

DEVICE void multiply_values(Outputs& outputs, const Shared& shared, int keys) {
  NO_UNROLL
  for (int first = 0; first < keys; first += 4) {
    Vector<f32, 4> weights[kOwnQueries];
    UNROLL
    for (int i = 0; i < kOwnQueries; ++i)
      weights[i] = load_vector<4>(&shared.weights[first_own_query() + i][first]);
    UNROLL
    for (int at = 0; at < 4 * kOwnChannels; at += kWidth) {
      const int key = at / kOwnChannels, own = at % kOwnChannels;
      const auto value =
          load_vector<kWidth>(&shared.values[first + key][own * kSharers + sharer() * kWidth]);
      UNROLL
      for (int i = 0; i < kWidth * kOwnQueries; ++i)
        outputs[i / kWidth][own + i % kWidth] += weights[i / kWidth][key] * value[i % kWidth];
    }
  }
}

// One query, as far as one of its threads knows it.
struct Row {
  Index index;  // among all rows of the result; past the end of a matrix, that of its last
  f32 highest = -3.402823466e38f;
  f32 total = 0;

  // Turns the scores into weights, and scales what earlier keys gave to match.
  DEVICE void weigh(const Layer& layer, int first_key, f32* scores, f32* weights, f32* outputs) {
    f32 most = highest;
    UNROLL
    for (int j = 0; j < kOwnKeys; ++j) {
      const int key = first_key + j * kSharers + sharer(), at = smaller(key, layer.keys() - 1);
      const f32 score = layer.score_value(scores[j], layer.score_of_queries<1>(index, at),
                                          layer.score_of_keys<1>(index, at),
                                          layer.score_of_pairs<1>(index, at), 0);
      scores[j] = key == at ? score : -infinity();
      most = max_or_nan(most, scores[j]);
    }
    UNROLL
    for (int lanes = 1; lanes < kSharers; lanes *= 2)
      most = max_or_nan(most, shuffled(most, lanes));
    const f32 rescale = fast_exp2((highest - most) * f32(Layer::kLog2Scale));
    highest = most;
    total *= rescale;
    UNROLL
    for (int i = 0; i < kOwnChannels; ++i) outputs[i] *= rescale;
    UNROLL
    for (int j = 0; j < kOwnKeys; ++j) {
      const int key = first_key + j * kSharers + sharer();
      f32 weight = fast_exp2((scores[j] - most) * f32(Layer::kLog2Scale));
      total += weight;
      if (Layer::kHasFactor && key < layer.keys()) {
        weight = layer.factor_value(weight, layer.factor_of_queries<1>(index, key),
                                    layer.factor_of_keys<1>(index, key),
                                    layer.factor_of_pairs<1>(index, key), 0);
      }
      weights[j * kSharers + sharer()] = weight;
    }
  }

  DEVICE void store(const Layer& layer, bool exists, int first_channel, f32* outputs) {
    UNROLL
    for (int lanes = 1; lanes < kSharers; lanes *= 2) total += shuffled(total, lanes);
    const bool is_zeroed = Layer::kZeroesNan && !(total > 0);
    const f32 scale = 1 / total;
    UNROLL
    for (int i = 0; i < kOwnChannels; ++i) outputs[i] = is_zeroed ? 0 : outputs[i] * scale;
    UNROLL
    for (int own = 0; own < kOwnChannels; own += kWidth) {
      const int channel = first_channel + own * kSharers + sharer() * kWidth;
      if (exists && channel < Layer::kChannels)
        finish<kWidth>(layer, index, channel, outputs + own);
    }
  }
};

KERNEL(Layer::kThreads, 1) {
  await_earlier_kernels();
  Shared& shared = *reinterpret_cast<Shared*>(shared_memory());
  int item = block_index();
  const int first_channel = take(item, kChunks) * kChunk;
  const int first_query = take(item, layer.query_tiles()) * kTile;
  const int own_query = first_query + first_own_query();
  const auto* queries = layer.q() + layer.q_offset(item) + first_query * layer.q_pitch();
  const auto* keys = layer.k() + layer.k_offset(item);
  const auto* values = layer.v() + layer.v_offset(item) + first_channel * layer.v_step();
  Row rows[kOwnQueries];
  UNROLL
  for (int i = 0; i < kOwnQueries; ++i)
    rows[i].index = Index(item) * layer.queries() + smaller(own_query + i, layer.queries() - 1);

  Outputs outputs = {};
  NO_UNROLL
  for (int first_key = 0; first_key < layer.keys(); first_key += kTile) {
    const int count = smaller(layer.keys() - first_key, kTile);
    load_tile<kChunk>(shared.values, values + first_key * layer.v_pitch(), layer.v_pitch(),
                      layer.v_step(), count, Layer::kChannels - first_channel);
    Scores scores = {};
    NO_UNROLL
    for (int depth = 0; depth < Layer::kDepth; depth += kSheet) {
      load_tile<kSheet>(shared.sheets[0], queries + depth * layer.q_step(), layer.q_pitch(),
                        layer.q_step(), layer.queries() - first_query, Layer::kDepth - depth);
      load_tile<kSheet>(shared.sheets[1],
                        keys + first_key * layer.k_pitch() + depth * layer.k_step(),
                        layer.k_pitch(), layer.k_step(), count, Layer::kDepth - depth);
      sync_block();
      multiply_keys(scores, shared);
      sync_block();
    }
    UNROLL
    for (int i = 0; i < kOwnQueries; ++i)
      rows[i].weigh(layer, first_key, scores[i], shared.weights[first_own_query() + i], outputs[i]);
    sync_block();
    multiply_values(outputs, shared, count);
    sync_block();
  }
  UNROLL
  for (int i = 0; i < kOwnQueries; ++i)
    rows[i].store(layer, own_query + i < layer.queries(), first_channel, outputs[i]);
}
