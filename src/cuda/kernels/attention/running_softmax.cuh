#pragma once

// The softmax of a slice of 16 queries, kKeys keys at a time, on the sums of tensor cores: of each
// 8 keys, a thread holds two, in two rows 8 apart. Without kHasSoftmax, the scores are the weights.
// Layer: OutputValue, X, factor_of_keys, factor_of_pairs, factor_of_queries, factor_value,
// kChannels, kChunk, kHasFactor, kHasSoftmax, kKeys, kLastKeys, kLog2Scale, kTermWidth, kZeroesNan,
// keys, output_fixed, output_store, output_value, output_varying, queries, score_OfKeys,
// score_OfPairs, score_OfQueries, score_of_keys, score_of_pairs, score_of_queries, score_value.
#include "common/output.cuh"

typedef Layer::X X;
constexpr int kKeys = Layer::kKeys, kChunk = Layer::kChunk;
constexpr int kChunks = (Layer::kChannels + kChunk - 1) / kChunk;
constexpr int kStepKeys = 32 / sizeof(X);
// A thread loads a term for this many of its keys at once. Beyond 2, the terms were dealt so.
constexpr int kTermWidth = Layer::kTermWidth, kTermKeys = 4 * kTermWidth;
static_assert(kKeys % 16 == 0 && kKeys % kTermKeys == 0, "A stage must be whole steps and terms.");

typedef f32 Scores[kKeys / 2];
typedef u32 Weights[kKeys / kStepKeys][4];  // the fragments of the second product's left side
typedef f32 Outputs[kChunk / 2];

DEVICE int lane_index() { return u32(thread_index()) % 32; }
DEVICE int quad_index() { return u32(thread_index()) % 4; }

// Tensor cores would truncate a float to TF32.
template <typename T>
DEVICE u32 as_operand(T type, u32 word) {
  if constexpr (IsSame<T, f32>::value) word = round_to_tf32(type, word);
  return word;
}

// `pair` counts through the two rows of each 8 keys.
template <typename T>
DEVICE void put_weights(T type, Weights& weights, int pair, f32 first, f32 second) {
  if constexpr (IsSame<T, f32>::value) {
    weights[pair / 2][pair % 2] = as_operand(type, bits_of(first));
    weights[pair / 2][pair % 2 + 2] = as_operand(type, bits_of(second));
  } else {
    weights[pair / 4][pair % 4] = pack(type, first, second);
  }
}

// The keys that a stage may have. The last of a fixed count knows them exactly.
DEVICE constexpr int keys_in(bool is_last) { return is_last ? Layer::kLastKeys : kKeys; }
DEVICE constexpr int steps_in(bool is_last) { return (keys_in(is_last) - 1) / kStepKeys + 1; }

// A softmax is the same whatever is subtracted from its scores. So each row keeps the highest score
// of an early stage, and looks for a new one only when its weights grow too large. Most stages then
// need no maximum, no exchange between threads and no scaling of the outputs.
struct RunningSoftmax {
  Index rows[2];  // among all rows of the result; past the end of a matrix, its last
  f32 highest[2];
  f32 offsets[2];  // -highest * kLog2Scale, or NaN if its rounding would show
  f32 totals[2];
  Layer::score_OfQueries<kTermWidth> of_queries[2];
  Layer::score_OfKeys<kTermWidth> of_keys[kKeys / kTermKeys];
  Layer::score_OfPairs<kTermWidth> of_pairs[kKeys / kTermKeys][2];

  DEVICE void start(const Layer& layer, int item, int first_query) {
    UNROLL
    for (int row = 0; row < 2; ++row) {
      const int query = smaller(first_query + 8 * row + lane_index() / 4, layer.queries() - 1);
      rows[row] = Index(item) * layer.queries() + query;
      highest[row] = -3.402823466e38f;
      offsets[row] = totals[row] = 0;
      of_queries[row] = layer.score_of_queries<kTermWidth>(rows[row], 0);
    }
    fetch_terms(layer, 0);
  }

  template <bool kIsLast>
  DEVICE void weigh(const Layer& layer, int first_key, Scores& scores, Weights& weights,
                    Outputs& outputs) {
    constexpr f32 kScale = Layer::kLog2Scale, kLargestSum = 0x1p15f, kLargestOffset = 0x1p10f;
    apply_terms<kIsLast>(layer, first_key, scores);
    if (!kIsLast) fetch_terms(layer, first_key + kKeys);
    if (!Layer::kHasSoftmax) return pass_on<kIsLast>(scores, weights);
    f32 sums[2];
    // A factor might take a large weight beyond 16 bits.
    bool fits = first_key > 0 && !Layer::kHasFactor;
    if (fits) {
      exponentiate<kIsLast>(layer, first_key, scores, weights, sums,
                            [&](f32 score, int row) { return score * kScale + offsets[row]; });
      fits = holds_in_warp(sums[0] + sums[1] < kLargestSum);
    }
    if (!fits) {
      UNROLL
      for (int row = 0; row < 2; ++row) {
        const f32 most = highest_of<kIsLast>(scores, row);
        const f32 rescale = fast_exp2((highest[row] - most) * kScale);
        highest[row] = most;
        offsets[row] = op_abs(most * kScale) < kLargestOffset ? -most * kScale : not_a_number();
        totals[row] *= rescale;
        UNROLL
        for (int i = 2 * row; i < kChunk / 2; i += 4) {
          outputs[i] *= rescale;
          outputs[i + 1] *= rescale;
        }
      }
      // Subtracting first keeps a mask's lowest float from overflowing.
      exponentiate<kIsLast>(layer, first_key, scores, weights, sums,
                            [&](f32 score, int row) { return (score - highest[row]) * kScale; });
    }
    totals[0] += sums[0];
    totals[1] += sums[1];
  }

  // After the last stage.
  DEVICE void normalise(const Layer& layer, Outputs& outputs) const {
    UNROLL
    for (int row = 0; Layer::kHasSoftmax && row < 2; ++row) {
      f32 total = totals[row] + shuffled(totals[row], 1);
      total += shuffled(total, 2);
      const bool is_zeroed = Layer::kZeroesNan && !(total > 0);
      const f32 scale = fast_reciprocal(total);
      UNROLL
      for (int i = 0; i < kChunk / 4; ++i) {
        f32& output = outputs[i / 2 * 4 + 2 * row + i % 2];
        output = is_zeroed ? 0 : output * scale;
      }
    }
  }

 private:
  // Of the thread's score number i.
  DEVICE static constexpr int row_of(int i) { return i / 2 % 2; }
  DEVICE static constexpr int term_of(int i) { return i / (2 * kTermWidth); }
  DEVICE static constexpr int term_lane_of(int i) { return (i / 4 * 2 + i % 2) % kTermWidth; }
  DEVICE static constexpr int count_in(bool is_last) { return (keys_in(is_last) + 7) / 8 * 4; }
  DEVICE static bool exists(const Layer& layer, int first_key, int i) {
    return first_key + i / 4 * 8 + 2 * quad_index() + i % 2 < layer.keys();
  }
  DEVICE static int place_of_term(const Layer& layer, int first_key, int term) {
    const int first = first_key + term * kTermKeys, own = first + quad_index() * kTermWidth;
    return (kTermWidth == 2 ? own : first) < layer.keys() ? own : 0;
  }

  // A stage ahead of their use.
  DEVICE void fetch_terms(const Layer& layer, int first_key) {
    UNROLL
    for (int term = 0; term < kKeys / kTermKeys; ++term) {
      const int place = place_of_term(layer, first_key, term);
      of_keys[term] = layer.score_of_keys<kTermWidth>(rows[0], place);
      of_pairs[term][0] = layer.score_of_pairs<kTermWidth>(rows[0], place);
      of_pairs[term][1] = layer.score_of_pairs<kTermWidth>(rows[1], place);
    }
  }

  template <bool kIsLast>
  DEVICE void apply_terms(const Layer& layer, int first_key, Scores& scores) const {
    UNROLL
    for (int i = 0; i < count_in(kIsLast); ++i) {
      const f32 score = layer.score_value(scores[i], of_queries[row_of(i)], of_keys[term_of(i)],
                                          of_pairs[term_of(i)][row_of(i)], term_lane_of(i));
      scores[i] = !kIsLast || exists(layer, first_key, i) ? score
                  : Layer::kHasSoftmax                    ? -infinity()
                                                          : 0;
    }
  }

  template <bool kIsLast>
  DEVICE static void pass_on(const Scores& scores, Weights& weights) {
    UNROLL
    for (int i = 0; i < steps_in(kIsLast) * kStepKeys / 2; i += 2) {
      const bool is_key = i < count_in(kIsLast);
      put_weights(X(), weights, i / 2, is_key ? scores[i] : 0, is_key ? scores[i + 1] : 0);
    }
  }

  template <bool kIsLast>
  DEVICE f32 highest_of(const Scores& scores, int row) const {
    f32 even = highest[row], odd = even;
    UNROLL
    for (int i = 2 * row; i < count_in(kIsLast); i += 4) {
      even = max_or_nan(even, scores[i]);
      odd = max_or_nan(odd, scores[i + 1]);
    }
    f32 most = max_or_nan(even, odd);
    most = max_or_nan(most, shuffled(most, 1));
    return max_or_nan(most, shuffled(most, 2));
  }

  DEVICE f32 with_factor(const Layer& layer, int first_key, int i, f32 weight) const {
    if (!Layer::kHasFactor) return weight;
    const Index row = rows[row_of(i)];
    const int place = place_of_term(layer, first_key, term_of(i));
    const f32 product =
        layer.factor_value(weight, layer.factor_of_queries<kTermWidth>(row, place),
                           layer.factor_of_keys<kTermWidth>(row, place),
                           layer.factor_of_pairs<kTermWidth>(row, place), term_lane_of(i));
    return exists(layer, first_key, i) ? product : 0;
  }

  template <bool kIsLast, typename Exponent>
  DEVICE void exponentiate(const Layer& layer, int first_key, const Scores& scores,
                           Weights& weights, f32 (&sums)[2], Exponent exponent) const {
    UNROLL
    for (int i = 0; i < steps_in(kIsLast) * kStepKeys / 2; i += 2) {
      if (i >= count_in(kIsLast)) {
        put_weights(X(), weights, i / 2, 0, 0);
        continue;
      }
      const f32 first = fast_exp2(exponent(scores[i], row_of(i)));
      const f32 second = fast_exp2(exponent(scores[i + 1], row_of(i)));
      sums[row_of(i)] = i < 4 ? first + second : sums[row_of(i)] + (first + second);
      put_weights(X(), weights, i / 2, with_factor(layer, first_key, i, first),
                  with_factor(layer, first_key, i + 1, second));
    }
  }
};

// Vectors of one row, of which channel_of() gives the channels. All fused operands are fetched
// before the first store, which might alias them.
template <int kCount, int kWidth, typename ChannelOf>
DEVICE void finish_row(const Layer& layer, Index row, const f32 (&values)[kCount][kWidth],
                       ChannelOf channel_of) {
  const auto exists = [&](int i) {
    return Layer::kChannels % kChunk == 0 || channel_of(i) < Layer::kChannels;
  };
  Layer::OutputValue results[kCount][kWidth];
  UNROLL
  for (int i = 0; i < kCount; ++i) {
    const int channel = exists(i) ? channel_of(i) : 0;
    const auto fixed = layer.output_fixed<kWidth>(row, channel);
    const auto varying = layer.output_varying<kWidth>(row, channel);
    UNROLL
    for (int lane = 0; lane < kWidth; ++lane)
      results[i][lane] = layer.output_value(values[i][lane], fixed, varying, lane);
  }
  UNROLL
  for (int i = 0; i < kCount; ++i) {
    if (exists(i)) layer.output_store<kWidth>(row, channel_of(i), results[i]);
  }
}

// Gives the first key of each stage in turn, and to the last a function of its own.
template <typename Stage, typename LastStage>
DEVICE void for_each_stage(const Layer& layer, Stage stage, LastStage last_stage) {
  const int last_key = (layer.keys() - 1) / kKeys * kKeys;
  NO_UNROLL
  for (int first_key = 0; first_key < last_key; first_key += kKeys) stage(first_key);
  last_stage(last_key);
}
