#include "import/keras/cells.hpp"

#include "base/checked.hpp"
#include "import/common/contraction.hpp"
#include "import/common/elementwise.hpp"
#include "import/common/layout.hpp"
#include "import/keras/activation.hpp"
#include "import/keras/arrays.hpp"
#include "import/keras/windows.hpp"

namespace cuboid::importer::keras {
namespace {

// The gates lie side by side on the last axis of each weight.
class GateWeights {
 public:
  GateWeights(Call& call, const std::string& part, int64_t units, int64_t gates)
      : call_(call),
        prefix_(part.empty() ? "" : part + "/"),
        units_(units),
        gates_(gates),
        is_cudnn_(call.layer().op.starts_with("CuDNN")) {}

  bool is_cudnn() const { return is_cudnn_; }
  int64_t width() const { return checked_multiply(units_, gates_); }

  Value kernel(const std::string& role, Extents taps, int64_t inputs) const {
    taps.insert(taps.end(), {inputs, width()});
    const Value stored = call_.weight(prefix_ + role, taps);
    if (!is_cudnn_) return stored;
    // cuDNN has each gate's matrix transposed, under the shape that it had before.
    std::vector<Value> gates = split(stored, -1, Shape(gates_, units_));
    for (Value& gate : gates) gate = move_axis(reshape(gate, {units_, gate.extent(0)}), 0, 1);
    return concat(gates, -1);
  }

  std::optional<Value> bias() const { return call_.optional_weight(prefix_ + "bias", {width()}); }

  // For the input, and for the state.
  std::vector<std::optional<Value>> two_biases() const {
    const Extents extents = is_cudnn_ ? Extents{checked_multiply(2, width())} : Extents{2, width()};
    const std::optional<Value> both = call_.optional_weight(prefix_ + "bias", extents);
    if (!both) return {std::nullopt, std::nullopt};
    const std::vector<Value> rows = split(reshape(*both, {2, width()}), 0, {1, 1});
    return {rows[0], rows[1]};
  }

 private:
  Call& call_;
  std::string prefix_;
  int64_t units_;
  int64_t gates_;
  bool is_cudnn_;
};

Value squashed(Call& call, Value x) { return activate(call, x, "activation", "tanh"); }
Value gate(Call& call, Value x) { return activate(call, x, "recurrent_activation", "sigmoid"); }

std::function<Value(Value)> dense(Value kernel, const std::optional<Value>& bias) {
  return [=](Value x) {
    x = with_extent(x, -1, kernel.extent(0),
                    "the input's features and those that the weights expect");
    return plus_bias(matmul(x, kernel), bias);
  };
}

// From the sums of the gates, in Keras's order: input, forget, candidate, output.
std::vector<Value> lstm_states(Call& call, Value sums, Value memory) {
  const std::vector<Value> z = split(sums, -1, Shape(4, memory.extent(-1)));
  const Value kept = gate(call, z[1]) * memory;
  const Value admitted = gate(call, z[0]);
  const Value next = kept + (admitted * squashed(call, z[2]));
  const Value shown = gate(call, z[3]);
  return {shown * squashed(call, next), next};
}

Cell simple_cell(Call& call, const std::string& part) {
  const int64_t units = call.integer("units");
  const GateWeights weights(call, part, units, 1);
  const Value recurrent = weights.kernel("recurrent_kernel", {}, units);
  return {units, 1, dense(weights.kernel("kernel", {}, kAnyExtent), weights.bias()),
          [&call, recurrent](Value x, std::span<const Value> states) {
            return std::vector{squashed(call, x + matmul(states[0], recurrent))};
          }};
}

Cell lstm_cell(Call& call, const std::string& part) {
  const int64_t units = call.integer("units");
  const GateWeights weights(call, part, units, 4);
  const Value recurrent = weights.kernel("recurrent_kernel", {}, units);
  const auto biases = weights.is_cudnn() ? weights.two_biases() : std::vector{weights.bias()};
  const std::optional<Value> bias =
      biases.size() == 2 && biases[0] ? *biases[0] + *biases[1] : biases[0];
  return {units, 2, dense(weights.kernel("kernel", {}, kAnyExtent), bias),
          [&call, recurrent](Value x, std::span<const Value> states) {
            return lstm_states(call, x + matmul(states[0], recurrent), states[1]);
          }};
}

// The gates are update, reset and candidate.
Cell gru_cell(Call& call, const std::string& part) {
  const int64_t units = call.integer("units");
  const GateWeights weights(call, part, units, 3);
  const bool resets_after = call.flag("reset_after", weights.is_cudnn());
  const Value whole = weights.kernel("recurrent_kernel", {}, units);
  const std::vector<Value> recurrent =
      resets_after ? std::vector{whole} : split(whole, -1, {2 * units, units});
  const auto biases =
      resets_after ? weights.two_biases() : std::vector<std::optional<Value>>{weights.bias(), {}};
  const auto step = [=, &call](Value projected, std::span<const Value> states) {
    const Value h = states[0];
    const std::vector<Value> x = split(projected, -1, Shape(3, units));
    const std::vector<Value> inner = split(plus_bias(matmul(h, recurrent[0]), biases[1]), -1,
                                           Shape(resets_after ? 3 : 2, units));
    const Value update = gate(call, x[0] + inner[0]);
    const Value reset = gate(call, x[1] + inner[1]);
    const Value recalled = resets_after ? reset * inner[2] : matmul(reset * h, recurrent[1]);
    const auto blend = [](Scalar z, Scalar old, Scalar fresh) {
      return (z * old) + ((z.number(1) - z) * fresh);
    };
    return std::vector{map(update, h, squashed(call, x[2] + recalled), blend)};
  };
  return {units, 1, dense(weights.kernel("kernel", {}, kAnyExtent), biases[0]), step};
}

Cell convolutional_cell(Call& call, const std::string& part) {
  const int64_t filters = call.integer("filters");
  const GateWeights weights(call, part, filters, 4);
  const Extents taps = call.integers("kernel_size", call.spatial_rank());
  const Value kernel = weights.kernel("kernel", taps, kAnyExtent);
  const Value recurrent = move_axis(weights.kernel("recurrent_kernel", taps, filters), -1, 0);
  const std::optional<Value> bias = weights.bias();
  if (call.is_channels_first() && call["activation"].is_text() &&
      call["activation"].text() == "softmax") {
    refuse_setting("activation", call["activation"]);
  }
  return {filters, 2, [=, &call](Value x) { return plus_bias(convolution(call, x, kernel), bias); },
          [&call, recurrent](Value x, std::span<const Value> states) {
            return lstm_states(call, x + same_size_convolution(states[0], recurrent), states[1]);
          }};
}

}  // namespace

Cell read_cell(Call& call, const std::string& part) {
  call.ignore("implementation unit_forget_bias");
  if (call.real("dropout", 0) + call.real("recurrent_dropout", 0) > 0) refuse_if_training(call);
  const auto is = [&](std::string_view kind) {
    return call.layer().op.find(kind) != std::string::npos;
  };
  if (is("ConvLSTM")) return convolutional_cell(call, part);
  if (is("LSTM")) return lstm_cell(call, part);
  return is("GRU") ? gru_cell(call, part) : simple_cell(call, part);
}

}  // namespace cuboid::importer::keras
