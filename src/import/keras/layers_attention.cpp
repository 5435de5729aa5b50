#include <algorithm>
#include <array>
#include <cmath>

#include "import/common/contraction.hpp"
#include "import/common/elementwise.hpp"
#include "import/common/layout.hpp"
#include "import/keras/activation.hpp"
#include "import/keras/arrays.hpp"
#include "import/keras/layer_table.hpp"

namespace cuboid::importer::keras {
namespace {

void restrict_by(std::optional<Value>& mask, Value more) {
  more = cast(more, DType::kBool);
  mask = mask ? binary(ScalarOp::kAnd, *mask, more) : more;
}

// [1, queries, keys]: how far each query lies behind each key.
Value lags(GraphBuilder& builder, const Dim& queries, const Dim& keys) {
  return iota(builder, queries, 1, 3) - iota(builder, keys, 2, 3);
}

Value is_causal(Value lags) {
  return map(lags, [](Scalar lag) { return lag.number(0) <= lag; });
}

Value swapped(Value x) { return move_axis(x, -1, -2); }

// ---- Attention and AdditiveAttention ----

Value additive_scores(Value query, Value key, const std::optional<Value>& inner_scale) {
  const Value sums = unsqueeze(query, {query.rank() - 1}) + unsqueeze(key, {key.rank() - 2});
  return unary(ScalarOp::kTanh, inner_scale ? sums * *inner_scale : sums);
}

Value plain_scores(Call& call, Value query, Value key) {
  const auto summed = [](Value x) { return reduce(x, Reduce::Kind::kSum, {x.rank() - 1}, false); };
  if (call.layer().op == "AdditiveAttention") {
    const std::optional<Value> scale = call.optional_weight("scale", {kAnyExtent});
    const Value terms = additive_scores(query, key, {});
    return summed(scale ? terms * *scale : terms);
  }
  const std::optional<Value> scale = call.optional_weight("scale", {});
  const std::string mode = call.word("score_mode", "dot");
  if (mode == "concat") {
    return summed(additive_scores(query, key, scale)) * call.weight("concat_score_weight", {});
  }
  if (mode != "dot") refuse_setting("score_mode", call["score_mode"]);
  const Value scores = matmul(query, swapped(key));
  return scale ? scores * *scale : scores;
}

void import_attention(Call& call) {
  call.ignore("use_scale");
  if (call.real("dropout", 0) > 0) refuse_if_training(call);
  const Operands inputs = call.inputs();
  if (inputs.size() < 2 || inputs.size() > 3)
    fail("it has {} inputs, but must have 2 or 3", inputs.size());
  if (std::ranges::any_of(inputs, [](const Operand& x) { return x.value.rank() < 2; })) {
    fail("its inputs must have at least 2 axes");
  }
  const Operand& query = inputs[0];
  const Operand& value = inputs[1];
  const Value scores = plain_scores(call, query.value, inputs.back().value);
  std::optional<Value> mask;
  if (value.mask) mask = unsqueeze(*value.mask, {value.mask->rank() - 1});
  const bool was_causal = call.flag("causal");
  if (call.flag("use_causal_mask") || was_causal) {
    restrict_by(mask, is_causal(lags(call.builder(), scores.extent(-2), scores.extent(-1))));
  }
  Value weights = masked_softmax(scores, mask, {scores.rank() - 1});
  if (mask && call.is_keras3()) weights = weights * cast(*mask, weights.type());
  Value y = matmul(weights, value.value);
  if (query.mask) y = y * cast(with_trailing_axes(*query.mask, y.rank()), y.type());
  call.add_output(y, query.mask);
  if (call.flag("return_attention_scores")) call.add_output(weights);
}

Slots attention_slots(const Data& config) {
  Slots slots;
  if (config["use_scale"].is_truthy()) slots.push_back({"scale"});
  if (config["score_mode"].is_text() && config["score_mode"].text() == "concat") {
    slots.push_back({"concat_score_weight"});
  }
  return slots;
}

// ---- MultiHeadAttention and GroupedQueryAttention ----

// Contracts the last `count` axes of x with the first of the part's kernel.
Value project(Call& call, const std::string& part, Value x, int count) {
  const Value kernel = call.weight(part + "/kernel", call.stored_extents(part + "/kernel"));
  const Shape kept = subshape(x.shape(), 0, x.rank() - count);
  const Shape made = subshape(kernel.shape(), count, kernel.rank());
  const Dim depth = element_count(subshape(kernel.shape(), 0, count));
  const Value rows = with_extent(
      reshape(x, joined(kept, {element_count(subshape(x.shape(), x.rank() - count, x.rank()))})),
      -1, depth, "the input's features and those that the weights expect");
  const Value sums = matmul(rows, reshape(kernel, {depth, element_count(made)}));
  const std::optional<Value> bias = call.optional_weight(part + "/bias", evaluate(made, {}));
  return reshape(
      plus_bias(sums, bias ? std::optional(reshape(*bias, {element_count(made)})) : bias),
      joined(kept, made));
}

Value into_heads(Call& call, const std::string& part, Value x) {
  const Value heads = project(call, part, x, 1);
  if (heads.rank() != x.rank() + 1) fail("the kernel of its {} must have 3 axes", part);
  return heads;
}

// From [..., heads, depth] to [batch axes..., heads, attended axes..., depth].
std::vector<int> attention_order(const std::vector<int>& attended, int rank) {
  std::vector<int> order = axis_range(0, rank - 1);
  std::erase_if(order, [&](int axis) { return std::ranges::count(attended, axis) != 0; });
  order.insert(order.end(), attended.begin(), attended.end());
  order.push_back(rank - 1);
  return order;
}

std::optional<Value> mask_of(Call& call, const std::string& name, const Operand& x) {
  return call.has(name + "_mask") ? call.value(name + "_mask") : x.mask;
}

// [batch, queries..., keys...], or with heads behind the batch.
std::optional<Value> attention_mask(Call& call, const Operand& query, const Operand& value,
                                    const std::optional<Operand>& key) {
  std::optional<Value> mask;
  if (const auto own = mask_of(call, "query", query))
    restrict_by(mask, unsqueeze(*own, {own->rank()}));
  for (const auto& own :
       {mask_of(call, "value", value), key ? mask_of(call, "key", *key) : std::nullopt}) {
    if (own) restrict_by(mask, unsqueeze(*own, {std::max(own->rank() - 1, 0)}));
  }
  const auto all_lags = [&] {
    return lags(call.builder(), query.value.extent(1), value.value.extent(1));
  };
  if (call.flag("use_causal_mask")) restrict_by(mask, is_causal(all_lags()));
  if (call.has("sliding_window")) {
    const double reach = call.real("sliding_window");
    restrict_by(mask, map(all_lags(), [&](Scalar lag) { return abs(lag) < reach; }));
  }
  if (call.has("attention_mask")) restrict_by(mask, call.value("attention_mask"));
  return mask;
}

Operand one_operand(Call& call, std::string_view name) {
  const Operands all = call.operands(name);
  if (all.size() != 1) fail("its {} must be one tensor", name);
  return {cast(all.front().value, call.compute_type()), all.front().mask};
}

void import_multi_head(Call& call) {
  // The weights' shapes show these.
  call.ignore(
      "num_heads key_dim value_dim output_shape query_shape key_shape value_shape head_dim "
      "num_query_heads num_key_value_heads flash_attention");
  const bool has_dropout = call.real("dropout", 0) > 0;
  if (has_dropout) refuse_if_training(call);
  const Operand query = one_operand(call, "query");
  const Operand value = one_operand(call, "value");
  const auto key = call.has("key") ? std::optional(one_operand(call, "key")) : std::nullopt;
  const int rank = query.value.rank();
  if (rank < 3 || value.value.rank() != rank || key.value_or(value).value.rank() != rank) {
    fail("its inputs must have one rank, of at least 3");
  }
  const std::vector<int> attended = call.has("attention_axes")
                                        ? checked_axes(call["attention_axes"].integers(), rank)
                                        : axis_range(1, rank - 1);
  if (attended.empty() || std::ranges::count(attended, rank - 1) != 0) {
    refuse_setting("attention_axes", call["attention_axes"]);
  }
  const std::vector<int> order = attention_order(attended, rank + 1);
  const int outer = rank - static_cast<int>(attended.size());  // the batch axes and the heads

  const Value queries = transpose(into_heads(call, "query_dense", query.value), order);
  const int64_t heads = fixed_extent(queries, outer - 1, "the number of heads");
  const auto keyed = [&](const std::string& part, Value x) {
    const Value own = into_heads(call, part, x);
    return transpose(repeat_each(own, -2, floor_div(heads, own.extent(-2))), order);
  };
  const Value keys = keyed("key_dense", key.value_or(value).value);
  const Value values = keyed("value_dense", value.value);
  const auto places = [&](Value x) { return subshape(x.shape(), outer, rank); };
  const auto rows = [&](Value x) {
    return reshape(x,
                   joined(subshape(x.shape(), 0, outer), {element_count(places(x)), x.extent(-1)}));
  };
  const double scale =
      1 / std::sqrt(static_cast<double>(fixed_extent(queries, -1, "the heads' depth")));
  const Value scores =
      matmul(map(rows(queries), [&](Scalar x) { return x * scale; }), swapped(rows(keys)));

  const Shape spread =
      joined(joined(subshape(scores.shape(), 0, outer), places(queries)), places(keys));
  std::optional<Value> mask = attention_mask(call, query, value, key);
  while (mask && mask->rank() < std::ssize(spread)) {
    mask = unsqueeze(*mask, {std::max(mask->rank() - (2 * static_cast<int>(attended.size())), 0)});
  }
  if (mask && attended.size() > 1) mask = reshape(expand(*mask, spread), scores.shape());
  const bool returns_scores = call.flag("return_attention_scores");
  Value weights = masked_softmax(scores, mask, {outer + 1});
  // Only on its slower path does Keras 3 give zeros for a query that may see no key.
  if (mask && call.is_keras3() && (has_dropout || returns_scores || rank != 3)) {
    weights = weights * cast(*mask, weights.type());
  }

  std::vector<int> back(order.size());
  for (size_t i = 0; i < order.size(); ++i) back[order[i]] = static_cast<int>(i);
  const Shape mixed = joined(subshape(queries.shape(), 0, rank), {values.extent(-1)});
  Value y = transpose(reshape(matmul(weights, rows(values)), mixed), back);
  if (call.flag("use_gate"))
    y = y * unary(ScalarOp::kSigmoid, into_heads(call, "gate_dense", query.value));
  for (const Operand& x : {query, value, key.value_or(value)}) {
    if (x.mask && call.is_since_keras3(16)) call.services().use_up_mask(x.value);
  }
  call.add_output(project(call, "output_dense", y, 2), query.mask);
  if (returns_scores) call.add_output(reshape(weights, spread));
}

Slots multi_head_slots(const Data& config) {
  Slots slots;
  for (const std::string_view part :
       {"query_dense", "key_dense", "gate_dense", "value_dense", "output_dense"}) {
    if (part == "gate_dense" && !config["use_gate"].is_truthy()) continue;
    slots.push_back({"kernel", part});
    slots = with_bias(slots, config, part);
  }
  return slots;
}

constexpr auto kLayers = std::to_array<LayerEntry>({
    {"Attention AdditiveAttention", import_attention, attention_slots, Masks::kOwn,
     "inputs mask training return_attention_scores use_causal_mask"},
    {"MultiHeadAttention GroupedQueryAttention", import_multi_head, multi_head_slots, Masks::kOwn,
     "query value key query_mask value_mask key_mask attention_mask"},
});

}  // namespace

LayerList attention_layers() { return kLayers; }

}  // namespace cuboid::importer::keras
