#include <array>

#include "import/common/activations.hpp"
#include "import/common/layout.hpp"
#include "import/onnx/op_table.hpp"

namespace cuboid::importer::onnx {
namespace {

template <Scalar (*Formula)(Scalar)>
void import_plain(Call& call) {
  call.set_result(map(call.input(0), Formula));
}

void with_alpha(Call& call, Scalar (*formula)(Scalar, double), double fallback) {
  const double alpha = call.real("alpha", fallback);
  call.set_result(map(call.input(0), [&](Scalar x) { return formula(x, alpha); }));
}

void import_elu(Call& call) { with_alpha(call, elu, 1); }
void import_celu(Call& call) { with_alpha(call, celu, 1); }
void import_swish(Call& call) { with_alpha(call, swish, 1); }
void import_quick_gelu(Call& call) { with_alpha(call, swish, 1.702); }
void import_thresholded_relu(Call& call) { with_alpha(call, thresholded_relu, 1); }

void import_leaky_relu(Call& call) {
  with_alpha(call, [](Scalar x, double alpha) { return leaky_relu(x, x.number(alpha)); }, 0.01);
}

void import_prelu(Call& call) {
  const Value x = call.input(0);
  Value slope = call.input(1);
  // Opset 6 has one slope per channel, without broadcasting.
  if (call.opset() < 7 && slope.rank() == 1 && x.rank() > 1) slope = along_axis(slope, 1, x.rank());
  call.set_result(map(x, with_rank(slope, x.rank()), leaky_relu));
}

void import_selu(Call& call) {
  const double alpha = call.real("alpha", 1.67326319217681884765625);
  const double gamma = call.real("gamma", 1.05070102214813232421875);
  call.set_result(map(call.input(0), [&](Scalar x) { return elu(x, alpha) * gamma; }));
}

void import_hard_sigmoid(Call& call) {
  const double alpha = call.real("alpha", 0.2);
  const double beta = call.real("beta", 0.5);
  call.set_result(map(call.input(0), [&](Scalar x) { return hard_sigmoid(x, alpha, beta); }));
}

auto* chosen_gelu(Call& call) {
  return call.choice<bool>("approximate", {{"none", false}, {"tanh", true}}) ? gelu_by_tanh : gelu;
}

void import_gelu(Call& call) { call.set_result(map(call.input(0), chosen_gelu(call))); }

void import_geglu(Call& call) {
  call.set_result(map(call.input(0), chosen_gelu(call)) * call.input(1));
}

void import_swiglu(Call& call) {
  const double alpha = call.real("alpha", 1);
  call.set_result(map(call.input(0), call.input(1),
                      [&](Scalar gate, Scalar linear) { return swish(gate, alpha) * linear; }));
}

void import_shrink(Call& call) {
  const double bias = call.real("bias", 0);
  const double threshold = call.real("lambd", 0.5);
  call.set_result(map(call.input(0), [&](Scalar given) {
    const Scalar x = is_float(given.type()) ? given : given.cast(DType::kF64);
    return (x < -threshold)
        .select(x + bias, (x > threshold).select(x - bias, x.number(0)))
        .cast(given.type());
  }));
}

void import_clip(Call& call) {
  std::vector<Value> operands = {call.input(0)};
  std::vector<ScalarOp> ops;
  const auto add_limit = [&](std::string_view name, int index, ScalarOp op) {
    if (call.has_input(index)) {
      operands.push_back(reshape(call.input(index), {}));
    } else if (call.has(name)) {
      operands.push_back(call.builder().scalar(call.real(name), operands.front().type()));
    } else {
      return;
    }
    ops.push_back(op);
  };
  add_limit("min", 1, ScalarOp::kMax);
  add_limit("max", 2, ScalarOp::kMin);
  call.set_result(map_all(operands, [&](std::span<const Scalar> scalars) {
    Scalar x = scalars[0];
    for (size_t i = 0; i < ops.size(); ++i) x = x.apply(ops[i], scalars[i + 1]);
    return x;
  }));
}

Value softmax(Value x, int axis) { return x.builder().add(Softmax{axis, false}, {x}); }
Value log_softmax(Value x, int axis) { return x.builder().add(Softmax{axis, true}, {x}); }

Value hardmax(Value x, int axis) {
  GraphBuilder& builder = x.builder();
  return map(
      builder.add(ArgReduce{axis}, {x}), iota(builder, x.extent(axis), axis, x.rank()),
      [&](Scalar best, Scalar at) { return best.apply(ScalarOp::kEqual, at).cast(x.type()); });
}

template <Value (*Normalise)(Value, int)>
void import_over_axis(Call& call) {
  const Value x = call.input(0);
  call.set_result(Normalise(x, call.axis(-1, x.rank())));
}

// Before opset 13, the axis and all after it count as one.
template <Value (*Normalise)(Value, int)>
void import_over_trailing_axes(Call& call) {
  const Value x = call.input(0);
  const int axis = call.axis(x.rank() == 1 ? 0 : 1, x.rank());
  const Dim count = element_count(subshape(x.shape(), axis, x.rank()));
  const Value flat =
      count == x.extent(axis) ? x : reshape(x, joined(subshape(x.shape(), 0, axis), {count}));
  call.set_result(reshape(Normalise(flat, axis), x.shape()));
}

void import_dropout(Call& call) {
  const Value x = call.input(0);
  call.accept("seed");  // nothing is drawn
  bool is_training = call.opset() < 7 && !call.flag("is_test");
  if (call.has_input(2)) is_training = call.constant_integer(2, "the training mode") != 0;
  double ratio = call.real("ratio", 0.5);
  if (call.optional_input(1) && is_training) {
    const Tensor given = call.constant(1, "the ratio");
    if (given.count() == 1) ratio = given.real(0);
  }
  if (is_training && ratio != 0) {
    refuse("it is in training mode, where it drops values at random",
           "export the model in evaluation mode");
  }
  call.set_result(x);
  if (call.wants_output(1)) {
    const DType type = call.opset() < 10 ? x.type() : DType::kBool;
    call.set_output(1, expand(call.builder().scalar(1, type), x.shape()));
  }
}

constexpr auto kOps = std::to_array<OpEntry>({
    {"Celu", 12, import_celu},
    {"Clip", 6, import_clip},
    {"Dropout", 6, import_dropout},
    {"Elu", 6, import_elu},
    {"GeGLU", 29, import_geglu},
    {"Gelu", 20, import_gelu},
    {"HardSigmoid", 6, import_hard_sigmoid},
    {"HardSwish", 14, import_plain<hard_swish>},
    {"Hardmax", 1, import_over_trailing_axes<hardmax>, 12},
    {"Hardmax", 13, import_over_axis<hardmax>},
    {"LeakyRelu", 6, import_leaky_relu},
    {"LogSoftmax", 1, import_over_trailing_axes<log_softmax>, 12},
    {"LogSoftmax", 13, import_over_axis<log_softmax>},
    {"Mish", 18, import_plain<mish>},
    {"PRelu", 6, import_prelu},
    {"Relu", 6, import_plain<relu>},
    {"Selu", 6, import_selu},
    {"Shrink", 9, import_shrink},
    {"Softmax", 1, import_over_trailing_axes<softmax>, 12},
    {"Softmax", 13, import_over_axis<softmax>},
    {"Softsign", 1, import_plain<softsign>},
    {"SwiGLU", 28, import_swiglu},
    {"Swish", 24, import_swish},
    {"ThresholdedRelu", 10, import_thresholded_relu},
    {"Gelu", 1, import_plain<gelu>, 1, kMicrosoftDomain},
    {"QuickGelu", 1, import_quick_gelu, 1, kMicrosoftDomain},
});

}  // namespace

OpList activation_ops() { return kOps; }

}  // namespace cuboid::importer::onnx
