#include <array>
#include <cmath>

#include "import/common/activations.hpp"
#include "import/common/contraction.hpp"
#include "import/common/layers.hpp"
#include "import/common/layout.hpp"
#include "import/onnx/op_table.hpp"

// What ONNX Runtime fuses when it saves an optimised model, taken apart again.
namespace cuboid::importer::onnx {
namespace {

// What ONNX's own operator gives for the node's inputs and attributes.
Value as_in_onnx(Call& call, std::string_view op) {
  find_op("", op, kNewestOpset).import(call);
  return call.result();
}

Value activated(Call& call, Value x, const std::vector<double>& parameters) {
  const std::string_view name = call.string("activation", "");
  const auto parameter = [&](size_t index) {
    if (index >= parameters.size()) fail("its activation {} lacks a parameter", name);
    return parameters[index];
  };
  return map(x, [&](Scalar v) {
    if (name.empty()) return v;
    if (name == "Relu") return relu(v);
    if (name == "Tanh") return v.apply(ScalarOp::kTanh);
    if (name == "Sigmoid") return v.apply(ScalarOp::kSigmoid);
    if (name == "Softplus") return v.apply(ScalarOp::kSoftplus);
    if (name == "Softsign") return softsign(v);
    if (name == "HardSwish") return hard_swish(v);
    if (name == "LeakyRelu") return leaky_relu(v, v.number(parameter(0)));
    if (name == "Elu") return elu(v, parameter(0));
    if (name == "Selu") return elu(v, parameter(0)) * parameter(1);
    if (name == "ThresholdedRelu") return thresholded_relu(v, parameter(0));
    if (name == "HardSigmoid") return hard_sigmoid(v, parameter(0), parameter(1));
    if (name == "Clip") return clamp(v, parameter(0), parameter(1));
    refuse(text("its activation \"{}\" is not supported", name), "use the original model");
  });
}

void import_fused_conv(Call& call) {
  const Value y = affine(as_in_onnx(call, "Conv"), std::nullopt, call.optional_input(3));
  call.set_result(activated(call, y, call.reals("activation_params")));
}

void import_fused_gemm(Call& call) {
  std::vector<double> parameters;
  for (const char* name : {"activation_alpha", "activation_beta", "activation_gamma"}) {
    if (call.has(name)) parameters.push_back(call.real(name));
  }
  call.set_result(activated(call, as_in_onnx(call, "Gemm"), parameters));
}

void import_fused_matmul(Call& call) {
  const auto operand = [&](int index, char letter) {
    Value x = call.input(index);
    if (call.flag(text("transBatch{}", letter))) x = move_axis(x, 0, -2);
    return call.flag(text("trans{}", letter)) && x.rank() > 1 ? move_axis(x, -1, -2) : x;
  };
  const Value a = operand(0, 'A');
  const double alpha = call.real("alpha", 1);
  call.set_result(map(matmul(a, operand(1, 'B')), [&](Scalar v) { return v * alpha; }));
}

template <Scalar (*Formula)(Scalar)>
void import_biased(Call& call) {
  call.set_result(map(affine(call.input(0), std::nullopt, call.optional_input(1)), Formula));
}

void import_simplified_norm(Call& call) { as_in_onnx(call, "RMSNormalization"); }

template <bool kIsCentred>
void import_skip_norm(Call& call) {
  const Value sum =
      affine(call.input(0) + call.input(1), std::nullopt, call.optional_input(kIsCentred ? 4 : 3));
  const double epsilon = call.real("epsilon", 1e-12);
  const std::vector<int> last = {checked_axis(-1, sum.rank())};
  call.set_output(3, sum);
  if (kIsCentred) {
    const Value normalised = call.builder().add(Norm{.axes = last, .epsilon = epsilon}, {sum});
    return call.set_result(affine(normalised, call.input(2), call.optional_input(3)));
  }
  const Value wide = cast(sum, working_type(sum.type()));
  call.set_result(map(wide, reduce(wide * wide, Reduce::Kind::kMean, last), call.input(2),
                      [&](Scalar v, Scalar square, Scalar scale) {
                        return (v / sqrt(square + epsilon)).cast(scale.type()) * scale;
                      }));
}

// Queries, keys and values are [batch, tokens, heads * size].
void attend(Call& call, const std::vector<Value>& parts, int mask_input, int bias_input) {
  GraphBuilder& builder = call.builder();
  const int64_t heads = call.integer("num_heads");
  if (heads < 1) fail("\"num_heads\" is {}, but must be at least 1", heads);
  std::vector<Value> split_heads;
  for (const Value& part : parts) {
    if (part.rank() != 3) refuse("only queries, keys and values of rank 3 are supported");
    const int64_t size = fixed_extent(part, 2, "the size of a token") / heads;
    split_heads.push_back(
        move_axis(reshape(part, {part.extent(0), part.extent(1), heads, size}), 2, 1));
  }
  if (call.flag("unidirectional") || call.flag("do_rotary") ||
      call.flag("past_present_share_buffer"))
    refuse("its causal and rotary forms are not supported", "use the original model");
  double scale = call.real("scale", 0);
  if (scale == 0) scale = 1 / std::sqrt(static_cast<double>(split_heads[0].extent(3).value()));
  Value scores = map(matmul(split_heads[0], move_axis(split_heads[1], 3, 2)),
                     [&](Scalar score) { return score * scale; });
  scores = affine(scores, std::nullopt, call.optional_input(bias_input));
  const double hidden = call.real("mask_filter_value", -10000);
  if (const auto mask = call.optional_input(mask_input)) {
    if (mask->rank() != 2 && mask->rank() != 3)
      refuse("only masks of rank 2 or 3 are supported", "use the original model");
    scores =
        map(scores, unsqueeze(*mask, axis_range(1, 5 - mask->rank())),
            [&](Scalar score, Scalar keeps) { return (keeps > 0).select(score, score + hidden); });
  }
  const Value y = move_axis(matmul(builder.add(Softmax{3}, {scores}), split_heads[2]), 1, 2);
  call.set_result(reshape(y, {y.extent(0), y.extent(1), y.extent(2) * y.extent(3)}));
}

void import_attention(Call& call) {
  const Value all =
      affine(matmul(call.input(0), call.input(1)), std::nullopt, call.optional_input(2));
  Shape sizes = to_shape(call.integers("qkv_hidden_sizes"));
  if (sizes.empty()) sizes.assign(3, floor_div(all.extent(-1), 3));
  if (sizes.size() != 3) fail("\"qkv_hidden_sizes\" must have 3 values");
  attend(call, split(all, -1, sizes), 3, 5);
}

void import_multi_head_attention(Call& call) {
  if (!call.has_input(1) || !call.has_input(2))
    refuse("packed queries, keys and values are not supported", "use the original model");
  std::vector<Value> parts = {call.input(0), call.input(1), call.input(2)};
  if (const auto bias = call.optional_input(3)) {
    const std::vector<Value> biases =
        split(*bias, 0, {parts[0].extent(-1), parts[1].extent(-1), parts[2].extent(-1)});
    for (size_t i = 0; i < parts.size(); ++i) parts[i] = parts[i] + biases[i];
  }
  attend(call, parts, 4, 5);
}

constexpr auto kOps = std::to_array<OpEntry>({
    {"SimplifiedLayerNormalization", 1, import_simplified_norm},
    {"Attention", 1, import_attention, 1, kMicrosoftDomain},
    {"BiasGelu", 1, import_biased<gelu>, 1, kMicrosoftDomain},
    {"FastGelu", 1, import_biased<gelu_by_tanh>, 1, kMicrosoftDomain},
    {"FusedConv", 1, import_fused_conv, 1, kMicrosoftDomain},
    {"FusedGemm", 1, import_fused_gemm, 1, kMicrosoftDomain},
    {"FusedMatMul", 1, import_fused_matmul, 1, kMicrosoftDomain},
    {"MultiHeadAttention", 1, import_multi_head_attention, 1, kMicrosoftDomain},
    {"SkipLayerNormalization", 1, import_skip_norm<true>, 1, kMicrosoftDomain},
    {"SkipSimplifiedLayerNormalization", 1, import_skip_norm<false>, 1, kMicrosoftDomain},
});

}  // namespace

OpList fused_ops() { return kOps; }

}  // namespace cuboid::importer::onnx
