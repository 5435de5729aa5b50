#include <array>
#include <limits>

#include "import/common/contraction.hpp"
#include "import/common/elementwise.hpp"
#include "import/common/indexing.hpp"
#include "import/common/layout.hpp"
#include "import/onnx/op_table.hpp"

namespace cuboid::importer::onnx {
namespace {

constexpr double kMinusInfinity = -std::numeric_limits<double>::infinity();

// [batch, sequence, heads * size] -> [batch, heads, sequence, size]; rank 4 is that already.
Value with_heads(Call& call, Value x, std::string_view attribute) {
  if (x.rank() == 4) {
    if (const int64_t heads = call.integer(attribute, 0); heads != 0) {
      call.builder().require_equal(x.extent(1), heads,
                                   "the heads of an input and their stated number");
    }
    return x;
  }
  if (x.rank() != 3) fail("it needs inputs of rank 3 or 4, but has {}", x.to_text());
  const int64_t heads = call.integer(attribute);
  if (heads < 1) fail("\"{}\" is {}, but must be at least 1", attribute, heads);
  return move_axis(reshape_inferring(x, {x.extent(0), x.extent(1), heads, -1}), 2, 1);
}

Value without_heads(Value x) {
  return reshape(move_axis(x, 1, 2), {x.extent(0), x.extent(2), x.extent(1) * x.extent(3)});
}

// Keys or values, with each head repeated for the queries that share it.
Value shared_among(Value x, const Dim& query_heads) {
  const int64_t heads = fixed_extent(x, 1, "the number of key and value heads");
  if (heads == 1) return x;
  return with_extent(repeat_each(x, 1, floor_div(query_heads, heads)), 1, query_heads,
                     "the query heads and a multiple of the key heads");
}

Value as_bias(Value allowed, DType type) {
  return map(allowed, [&](Scalar is_allowed) {
    const Scalar like = is_allowed.cast(type);
    return is_allowed.select(like.number(0), like.number(kMinusInfinity));
  });
}

// What is added to the scores: the mask, and -inf wherever a query may not look.
std::optional<Value> attention_bias(Call& call, Value scores, const Dim& past_length) {
  GraphBuilder& builder = call.builder();
  const DType type = scores.type();
  const Dim queries = scores.extent(2);
  const Dim keys = scores.extent(3);
  std::optional<Value> bias;
  const auto add = [&](Value term) { bias = bias ? *bias + term : term; };
  const auto allow = [&](Value low, Value high) {
    add(as_bias(binary(ScalarOp::kLessEqual, low, high), type));
  };

  if (const auto given = call.optional_input(3)) {
    const Value mask =
        with_rank(given->type() == DType::kBool ? as_bias(*given, type) : cast(*given, type), 4);
    const Dim missing = call.opset() >= 24 ? keys - mask.extent(3) : Dim(0);
    add(pad(mask, Pad::Mode::kConstant, Shape(4, 0), {0, 0, 0, missing},
            builder.scalar(kMinusInfinity, type)));
  }
  const Value key_at = iota(builder, keys, 3, 4);
  Value offset = builder.dim_scalar(past_length);
  if (const auto lengths = call.optional_input(6)) {
    if (call.has_input(4)) fail("it takes either past keys or the lengths of padded ones");
    const Value length = along_axis(*lengths, 0, 4);
    allow(key_at + builder.dim_scalar(1), length);
    offset = length - builder.dim_scalar(queries);
  }
  const Value query_at = iota(builder, queries, 2, 4) + offset;
  if (call.flag("is_causal")) allow(key_at, query_at);
  if (const int64_t left = call.integer("left_window_size", -1); left >= 0) {
    allow(query_at - key_at, builder.dim_scalar(left));
  }
  if (const int64_t right = call.integer("right_window_size", -1); right >= 0) {
    allow(key_at - query_at, builder.dim_scalar(right));
  }
  return bias;
}

void import_attention(Call& call) {
  GraphBuilder& builder = call.builder();
  const DType type = call.input(0).type();
  const DType wide = working_type(type);
  const Value query = cast(with_heads(call, call.input(0), "q_num_heads"), wide);
  Value key = with_heads(call, call.input(1), "kv_num_heads");
  Value value = with_heads(call, call.input(2), "kv_num_heads");
  Dim past_length = 0;
  if (call.has_input(4)) {
    past_length = call.input(4).extent(2);
    key = concat({call.input(4), key}, 2);
    value = concat({call.input(5), value}, 2);
  }
  call.set_output(1, key);
  call.set_output(2, value);

  const Value scale = call.has("scale")
                          ? builder.scalar(call.real("scale"), wide)
                          : map(builder.dim_scalar(query.extent(3)),
                                [&](Scalar size) { return reciprocal(sqrt(size.cast(wide))); });
  const Value scores =
      matmul(query * scale, move_axis(shared_among(cast(key, wide), query.extent(1)), 3, 2));
  const double cap = call.real("softcap", 0);
  const Value capped =
      cap > 0 ? map(scores, [&](Scalar s) { return (s / cap).apply(ScalarOp::kTanh) * cap; })
              : scores;
  const auto bias = attention_bias(call, scores, past_length);
  const Value biased = bias ? capped + *bias : capped;

  const bool wants_double = dtype_of(call.integer("softmax_precision", 1)) == DType::kF64;
  Value weights =
      cast(builder.add(Softmax{3}, {wants_double ? cast(biased, DType::kF64) : biased}), wide);
  if (bias) {  // a query that may look nowhere gets zeros, not NaN
    weights = map(weights, reduce(*bias, Reduce::Kind::kMax, {3}), [](Scalar weight, Scalar most) {
      return most.apply(ScalarOp::kEqual, kMinusInfinity).select(weight.number(0), weight);
    });
  }
  const Value y = cast(matmul(weights, shared_among(cast(value, wide), query.extent(1))), type);
  call.set_result(call.input(0).rank() == 3 ? without_heads(y) : y);

  const std::array stages = {scores, capped, biased, weights};
  const int64_t stage = call.integer("qk_matmul_output_mode", 0);
  if (stage < 0 || stage > 3) fail("\"qk_matmul_output_mode\" is {}, but must be 0 to 3", stage);
  call.set_output(3, cast(stages[stage], type));
}

void import_rotary_embedding(Call& call) {
  const Value x = with_heads(call, call.input(0), "num_heads");
  const Dim size = x.extent(3);
  const int64_t stated = call.integer("rotary_embedding_dim", 0);
  const Dim rotated = stated != 0 ? Dim(stated) : size;
  const Dim half = floor_div(rotated, 2);
  call.builder().require_equal(half * 2, rotated, "the rotated size and twice its half");
  const auto table = [&](int index) {
    const Value rows =
        call.has_input(3) ? take(call.input(index), call.input(3), 0) : call.input(index);
    if (rows.rank() != 3) fail("the table {} has the wrong rank", call.input(index).to_text());
    return unsqueeze(slice_axis(rows, 2, 0, half), {1});
  };
  const Value cos = table(1);
  const Value sin = table(2);

  const bool is_interleaved = call.flag("interleaved");
  const int64_t step = is_interleaved ? 2 : 1;
  const Value a = slice_axis(x, 3, 0, half, step);
  const Value b = slice_axis(x, 3, is_interleaved ? Dim(1) : half, half, step);
  const int pair_axis = is_interleaved ? 4 : 3;
  const Value pairs = concat({unsqueeze((a * cos) - (b * sin), {pair_axis}),
                              unsqueeze((a * sin) + (b * cos), {pair_axis})},
                             pair_axis);
  const Value y = concat({reshape(pairs, joined(subshape(x.shape(), 0, 3), {rotated})),
                          slice_axis(x, 3, rotated, size - rotated)},
                         3);
  call.set_result(call.input(0).rank() == 3 ? without_heads(y) : y);
}

constexpr auto kOps = std::to_array<OpEntry>({
    {"Attention", 23, import_attention},
    {"RotaryEmbedding", 23, import_rotary_embedding},
});

}  // namespace

OpList attention_ops() { return kOps; }

}  // namespace cuboid::importer::onnx
