#include <algorithm>
#include <array>

#include "import/common/contraction.hpp"
#include "import/common/elementwise.hpp"
#include "import/common/layout.hpp"
#include "import/keras/arrays.hpp"
#include "import/keras/layer_table.hpp"

namespace cuboid::importer::keras {
namespace {

// Of one type: the first float's, if there is one.
Operands like_inputs(Call& call) {
  Operands inputs = call.inputs();
  const auto leader =
      std::ranges::find_if(inputs, [](const Operand& x) { return is_float(x.value.type()); });
  const DType type = (leader != inputs.end() ? *leader : inputs.front()).value.type();
  for (Operand& x : inputs) x.value = cast(x.value, type);
  return inputs;
}

// Unlike NumPy, Keras adds missing axes behind the batch.
Operands aligned_inputs(Call& call) {
  Operands inputs = like_inputs(call);
  int rank = 0;
  for (const Operand& x : inputs) rank = std::max(rank, x.value.rank());
  for (Operand& x : inputs) {
    while (x.value.rank() > 0 && x.value.rank() < rank) x.value = unsqueeze(x.value, {1});
  }
  return inputs;
}

bool has_masks(const Operands& inputs) {
  return std::ranges::any_of(inputs, [](const Operand& x) { return x.mask.has_value(); });
}

// From Keras 3.4 a step counts if any input's does, and a product or an extreme leaves out the
// inputs whose step is masked. Before, a step counted if all inputs' did.
bool skips_masked(Call& call, const Operands& inputs) {
  return has_masks(inputs) && call.is_since_keras3(4);
}

std::optional<Value> merged_mask(Call& call, const Operands& inputs) {
  const bool takes_any = skips_masked(call, inputs);
  std::optional<Value> merged;
  for (const Operand& x : inputs) {
    if (!x.mask && takes_any) return std::nullopt;
    if (!x.mask) continue;
    merged =
        merged ? binary(takes_any ? ScalarOp::kOr : ScalarOp::kAnd, *merged, *x.mask) : *x.mask;
  }
  return merged;
}

Value folded(ScalarOp op, const Operands& inputs) {
  Value result = inputs.front().value;
  for (size_t i = 1; i < inputs.size(); ++i) result = binary(op, result, inputs[i].value);
  return result;
}

Value where_kept(const std::optional<Value>& mask, Value x, Value otherwise) {
  return mask ? choose(with_trailing_axes(*mask, x.rank()), x, otherwise) : x;
}

template <ScalarOp kOp>
void import_sum(Call& call) {
  const Operands inputs = aligned_inputs(call);
  call.add_output(folded(kOp, inputs), merged_mask(call, inputs));
}

void import_average(Call& call) {
  const Operands inputs = aligned_inputs(call);
  Value sum = folded(ScalarOp::kAdd, inputs);
  if (!is_float(sum.type())) sum = cast(sum, call.compute_type());
  const double share = 1.0 / static_cast<double>(inputs.size());
  call.add_output(map(sum, [&](Scalar x) { return x * share; }), merged_mask(call, inputs));
}

void import_multiply(Call& call) {
  Operands inputs = aligned_inputs(call);
  const std::optional<Value> mask = merged_mask(call, inputs);
  if (!skips_masked(call, inputs)) return call.add_output(folded(ScalarOp::kMul, inputs), mask);
  const DType type = inputs.front().value.type();
  for (Operand& x : inputs) x.value = where_kept(x.mask, x.value, call.builder().scalar(1, type));
  call.add_output(where_kept(mask, folded(ScalarOp::kMul, inputs), call.builder().scalar(0, type)),
                  mask);
}

template <ScalarOp kOp>
void import_extreme(Call& call) {
  const Operands inputs = aligned_inputs(call);
  if (!skips_masked(call, inputs))
    return call.add_output(folded(kOp, inputs), merged_mask(call, inputs));
  Operand best = inputs.front();
  for (size_t i = 1; i < inputs.size(); ++i) {
    const Value other = where_kept(inputs[i].mask, inputs[i].value, best.value);
    best = {binary(kOp, where_kept(best.mask, best.value, other), other),
            merged_mask(call, {best, inputs[i]})};
  }
  call.add_output(best.value, best.mask);
}

std::optional<Value> concatenated_mask(Call& call, const Operands& inputs, int axis) {
  if (!has_masks(inputs)) return {};
  const int rank = inputs.front().value.rank();
  if (axis == rank - 1) return merged_mask(call, inputs);
  std::vector<Value> masks;
  for (const Operand& x : inputs) {
    const Shape steps = subshape(x.value.shape(), 0, rank - 1);
    masks.push_back(expand(x.mask.value_or(call.builder().scalar(1, DType::kBool)), steps));
  }
  return concat(masks, axis);
}

void import_concatenate(Call& call) {
  const Operands inputs = like_inputs(call);
  const int axis = checked_axis(call.integer("axis", -1), inputs.front().value.rank());
  std::vector<Value> parts;
  for (const Operand& x : inputs) parts.push_back(x.value);
  call.add_output(concat(parts, axis), concatenated_mask(call, inputs, axis));
}

void import_dot(Call& call) {
  const Operands inputs = like_inputs(call);
  if (inputs.size() != 2) fail("it has {} inputs, but must have 2", inputs.size());
  const std::vector<int64_t> axes = call.integers("axes", 2);
  const bool normalises = call.flag("normalize");
  constexpr std::array<std::string_view, 2> kLabels = {"cdefghij", "klmnopqr"};
  std::vector<Value> operands;
  std::vector<std::string> terms;
  std::string result = "a";
  for (size_t i = 0; i < 2; ++i) {
    const Value x = inputs[i].value;
    const int axis = checked_axis(axes[i], x.rank());
    if (axis == 0) fail("it cannot sum over the batch axis");
    std::string labels(kLabels[i].substr(0, x.rank()));
    result += std::string(labels).erase(axis, 1).substr(1);
    labels[0] = 'a';
    labels[axis] = 'b';
    terms.push_back(labels);
    operands.push_back(normalises ? unit_length(x, {axis}, 1e-12) : x);
  }
  const Value y = einsum(join(terms, ",") + "->" + result, operands);
  call.add_output(y.rank() == 1 ? unsqueeze(y, {1}) : y);
}

void import_scaled_sum(Call& call) {
  const Operands inputs = like_inputs(call);
  if (inputs.size() != 2) fail("it has {} inputs, but must have 2", inputs.size());
  const double scale = call.real("scale");
  call.add_output(
      map(inputs[0].value, inputs[1].value, [&](Scalar a, Scalar b) { return a + (b * scale); }));
}

constexpr auto kLayers = std::to_array<LayerEntry>({
    {"Add", import_sum<ScalarOp::kAdd>},
    {"Subtract", import_sum<ScalarOp::kSub>},
    {"Multiply", import_multiply},
    {"Average", import_average},
    {"Maximum", import_extreme<ScalarOp::kMax>},
    {"Minimum", import_extreme<ScalarOp::kMin>},
    {"Concatenate", import_concatenate},
    {"Dot", import_dot},
    {"CustomScaleLayer", import_scaled_sum},
});

}  // namespace

LayerList merging_layers() { return kLayers; }

}  // namespace cuboid::importer::keras
