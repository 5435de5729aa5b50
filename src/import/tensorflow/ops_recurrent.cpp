// Keras writes cuDNN's fused LSTM and GRU into a model that it exports on a machine with a GPU.
#include <array>

#include "import/common/contraction.hpp"
#include "import/common/elementwise.hpp"
#include "import/common/layout.hpp"
#include "import/common/recurrent.hpp"
#include "import/tensorflow/op_table.hpp"
#include "import/tensorflow/patterns.hpp"

namespace cuboid::importer::tensorflow {
namespace {

Scalar sigmoid(Scalar x) { return x.apply(ScalarOp::kSigmoid); }
Scalar tanh(Scalar x) { return x.apply(ScalarOp::kTanh); }

// The gates are input, forget, cell and output.
std::vector<Value> lstm_step(Value from_input, Value from_state, Value cell) {
  const std::vector<Value> gates = split(from_input + from_state, 1, Shape(4, cell.extent(1)));
  cell = map_all({gates[0], gates[1], gates[2], cell}, [](std::span<const Scalar> v) {
    return (sigmoid(v[1]) * v[3]) + (sigmoid(v[0]) * tanh(v[2]));
  });
  return {map(gates[3], cell, [](Scalar gate, Scalar c) { return sigmoid(gate) * tanh(c); }), cell};
}

// The gates are reset, update and candidate.
std::vector<Value> gru_step(Value from_input, Value from_state, Value hidden) {
  const std::vector<Value> a = split(from_input, 1, Shape(3, hidden.extent(1)));
  const std::vector<Value> b = split(from_state, 1, Shape(3, hidden.extent(1)));
  return {map_all({a[0] + b[0], a[1] + b[1], a[2], b[2], hidden}, [](std::span<const Scalar> v) {
    const Scalar candidate = tanh(v[2] + (sigmoid(v[0]) * v[3]));
    return candidate + (sigmoid(v[1]) * (v[4] - candidate));
  })};
}

void check_single_layer(Call& call, int layer_axis) {
  call.accept("dropout is_training seed seed2");  // dropout acts only between layers
  const bool is_plain = call.string("input_mode", "linear_input") == "linear_input" &&
                        call.string("direction", "unidirectional") == "unidirectional" &&
                        call.integer("num_proj", 0) == 0 &&
                        call.input(1).extent(layer_axis) == Dim(1);
  if (!is_plain) {
    refuse("only one layer in one direction is supported, as Keras writes it",
           "export the model with plain recurrent layers, on a machine with no GPU in sight");
  }
  if (call.input(0).rank() != 3 || call.input(1).rank() != 3) fail("its operands must have rank 3");
}

void import_cudnn_rnn(Call& call) {
  const int time_axis = call.flag("time_major", true) ? 0 : 1;
  check_single_layer(call, time_axis);
  const std::string_view mode = call.string("rnn_mode", "lstm");
  if (mode != "lstm" && mode != "gru") call.refuse_attribute("rnn_mode", mode);
  const Value x = call.input(0);
  const Dim units = call.input(1).extent(2);
  const Dim rows = units * (mode == "lstm" ? 4 : 3);
  const std::vector<Value> parameters = split(reshape_inferring(call.input(3), {-1}), 0,
                                              {rows * x.extent(2), rows * units, rows, rows});
  const Value input_weights = transpose(reshape(parameters[0], {rows, x.extent(2)}), {1, 0});
  const Value state_weights = transpose(reshape(parameters[1], {rows, units}), {1, 0});

  Recurrence recurrence{.initial_states = {squeeze(call.input(1), {time_axis})},
                        .sequences = {{matmul(x, input_weights) + parameters[2], time_axis}},
                        .output_time_axis = time_axis};
  if (mode == "lstm") recurrence.initial_states.push_back(squeeze(call.input(2), {time_axis}));
  if (call.is("CudnnRNNV3") && !is_filled_with_dim(call.input(4), x.extent(time_axis))) {
    const Value is_inside =
        binary(ScalarOp::kLess, iota(call.builder(), x.extent(time_axis), time_axis, 3),
               along_axis(cast(call.input(4), DType::kI64), 1 - time_axis, 3));
    recurrence.sequences.push_back({is_inside, time_axis});
  }
  const StepResults all =
      recur(recurrence, [&](std::span<const Value> states, std::span<const Value> items) {
        const Value from_state = matmul(states[0], state_weights) + parameters[3];
        StepResults next{.states = mode == "lstm" ? lstm_step(items[0], from_state, states[1])
                                                  : gru_step(items[0], from_state, states[0])};
        next.outputs = {next.states[0]};
        if (items.size() == 1) return next;
        // Past its end, a sequence keeps its states and gives zeros.
        const auto select = [](Scalar inside, Scalar a, Scalar b) { return inside.select(a, b); };
        next.outputs = {map(items[1], next.states[0], call.builder().scalar(0, x.type()), select)};
        for (size_t i = 0; i < states.size(); ++i) {
          next.states[i] = map(items[1], next.states[i], states[i], select);
        }
        return next;
      });
  call.add_result(all.outputs[0]);
  for (const Value& state : all.states) call.add_result(unsqueeze(state, {time_axis}));
}

constexpr auto kOps = std::to_array<OpEntry>({
    {"CudnnRNN CudnnRNNV2 CudnnRNNV3", import_cudnn_rnn,
     "output output_h output_c reserve_space host_reserved"},
});

}  // namespace

OpList recurrent_ops() { return kOps; }

}  // namespace cuboid::importer::tensorflow
