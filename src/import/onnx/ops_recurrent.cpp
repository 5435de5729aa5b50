#include <algorithm>
#include <array>
#include <cctype>
#include <deque>

#include "import/common/activations.hpp"
#include "import/common/contraction.hpp"
#include "import/common/indexing.hpp"
#include "import/common/layout.hpp"
#include "import/common/recurrent.hpp"
#include "import/onnx/op_table.hpp"

namespace cuboid::importer::onnx {
namespace {

using Activation = std::function<Scalar(Scalar)>;
using Values = std::vector<Value>;

// The activations take their parameters from two lists, in order, each only those that it has.
class ActivationReader {
 public:
  explicit ActivationReader(Call& call) {
    for (const double alpha : call.reals("activation_alpha")) alphas_.push_back(alpha);
    for (const double beta : call.reals("activation_beta")) betas_.push_back(beta);
  }

  Activation read(std::string_view spelling) {
    std::string name(spelling);
    for (char& letter : name)
      letter = static_cast<char>(std::tolower(static_cast<uint8_t>(letter)));
    const auto plain = [](ScalarOp op) { return [op](Scalar x) { return x.apply(op); }; };
    if (name == "sigmoid") return plain(ScalarOp::kSigmoid);
    if (name == "tanh") return plain(ScalarOp::kTanh);
    if (name == "softplus") return plain(ScalarOp::kSoftplus);
    if (name == "relu") return relu;
    if (name == "softsign") return softsign;
    if (name == "elu") return [a = take(alphas_, 1)](Scalar x) { return elu(x, a); };
    if (name == "leakyrelu") {
      return [a = take(alphas_, 0.01)](Scalar x) { return leaky_relu(x, x.number(a)); };
    }
    if (name == "thresholdedrelu") {
      return [a = take(alphas_, 1)](Scalar x) { return thresholded_relu(x, a); };
    }
    if (name == "hardsigmoid") {
      return [a = take(alphas_, 0.2), b = take(betas_, 0.5)](Scalar x) {
        return hard_sigmoid(x, a, b);
      };
    }
    if (name == "affine") {
      return [a = take(alphas_, 1), b = take(betas_, 0)](Scalar x) { return (x * a) + b; };
    }
    if (name == "scaledtanh") {
      if (alphas_.empty() || betas_.empty()) fail("ScaledTanh needs an alpha and a beta");
      return [a = take(alphas_, 1), b = take(betas_, 1)](Scalar x) {
        return (x * b).apply(ScalarOp::kTanh) * a;
      };
    }
    refuse(text("the activation \"{}\" is unknown", spelling),
           "export it with one that ONNX lists for recurrent layers");
  }

  void finish() const {
    if (alphas_.empty() && betas_.empty()) return;
    refuse("activation_alpha or activation_beta has more values than the activations take",
           "give values only for the activations that have such a parameter");
  }

 private:
  static double take(std::deque<double>& values, double fallback) {
    if (values.empty()) return fallback;
    const double value = values.front();
    values.pop_front();
    return value;
  }

  std::deque<double> alphas_;
  std::deque<double> betas_;
};

// One direction of a layer.
struct Cell {
  int direction = 0;
  Dim units;
  Value recurrent_weights;  // [units, gates * units]
  Value recurrent_bias;     // [gates * units]
  std::span<const Activation> activations;
  std::optional<double> clip;

  // Of a tensor with the gates side by side on its last axis.
  Value gate(Value all, int first, int count = 1) const {
    return slice_axis(all, -1, units * first, units * count);
  }
  Value activated(Value x, int activation) const {
    return map(x, [&](Scalar element) {
      return activations[activation](clip ? clamp(element, -*clip, *clip) : element);
    });
  }
};

struct LayerKind {
  int gates = 1;
  int states = 1;  // the first is the output
  std::vector<std::string_view> activations;
  bool adds_recurrent_bias = false;  // else it joins the input's
  // The next states, given the item's product with the weights plus the bias.
  std::function<Values(const Cell&, std::span<const Value> states, Value projected)> step;
};

Value shaped_as(Value x, const Shape& shape, std::string_view name) {
  if (x.rank() != std::ssize(shape)) {
    fail("{} is {}, but must be {}", name, x.to_text(), x.builder().describe(shape));
  }
  for (int axis = 0; axis < x.rank(); ++axis) {
    x.builder().require_equal(
        x.extent(axis), shape[axis],
        text("axis {} of {} and the extent that the layer needs", axis, name));
  }
  return reshape(x, shape);
}

Value part_for(Value all, int direction, int axis = 0) {
  return squeeze(slice_axis(all, axis, direction, 1), {axis});
}

// What LSTM, GRU and RNN share: inputs 0 to 5, the outputs, and all but the step.
class RecurrentLayer {
 public:
  RecurrentLayer(Call& call, LayerKind kind)
      : call_(call),
        kind_(std::move(kind)),
        x_(call.input(0)),
        time_axis_(call.flag("layout") ? 1 : 0),
        reverses_(call.choice<std::vector<bool>>(
            "direction",
            {{"forward", {false}}, {"reverse", {true}}, {"bidirectional", {false, true}}})) {
    if (x_.rank() != 3 || !is_float(x_.type())) {
      fail("X is {}, but must hold floats on 3 axes", x_.to_text());
    }
    units_ = call.has("hidden_size") ? Dim(call.integer("hidden_size")) : call.input(2).extent(-1);
    call.builder().require_at_least(units_, 1, "the hidden size");
    x_ = with_extent(x_, 2, call.input(1).extent(-1), "the features of X and of W");
    if (call.has("clip")) clip_ = call.real("clip");
    if (clip_ && !(*clip_ > 0)) fail("clip is {}, but must be positive", *clip_);
    read_activations();
    if (call.has_input(4)) lengths_ = checked_lengths();
  }

  int directions() const { return static_cast<int>(reverses_.size()); }
  const Dim& units() const { return units_; }

  void run() {
    std::vector<Values> parts(1 + kind_.states);
    for (int direction = 0; direction < directions(); ++direction) {
      const StepResults results = run_direction(direction);
      parts[0].push_back(unsqueeze(results.outputs[0], {time_axis_ + 1}));
      for (int i = 0; i < kind_.states; ++i) {
        parts[1 + i].push_back(unsqueeze(results.states[i], {time_axis_}));
      }
    }
    for (int i = 0; i < std::ssize(parts); ++i) {
      call_.set_output(i, concat(parts[i], i == 0 ? time_axis_ + 1 : time_axis_));
    }
  }

 private:
  Dim batch() const { return x_.extent(1 - time_axis_); }

  void read_activations() {
    const size_t needed = kind_.activations.size() * reverses_.size();
    std::vector<std::string_view> names = call_.strings("activations");
    if (names.empty()) {
      while (names.size() < needed) {
        names.insert(names.end(), kind_.activations.begin(), kind_.activations.end());
      }
    }
    // The default that ONNX gives RNN names two, whatever the direction.
    if (needed == 1 && names.size() == 2 && names[0] == names[1]) names.pop_back();
    if (names.size() != needed) fail("it has {} activations, but needs {}", names.size(), needed);
    ActivationReader reader(call_);
    for (const std::string_view name : names) activations_.push_back(reader.read(name));
    reader.finish();
  }

  // [batch, 1]. Looking each up among the possible lengths fails the run on any other.
  Value checked_lengths() {
    const Value given = cast(shaped_as(call_.input(4), {batch()}, "sequence_lens"), DType::kI64);
    const Value index = map(given, [](Scalar n) { return (n < 0).select(n.number(INT32_MAX), n); });
    return unsqueeze(take(iota(call_.builder(), x_.extent(time_axis_) + 1), index, 0), {1});
  }

  Value zeros(const Shape& shape) const {
    return expand(call_.builder().scalar(0, x_.type()), shape);
  }

  Value initial_state(int index, int direction) {
    if (!call_.has_input(5 + index)) return zeros({batch(), units_});
    Shape shape = {batch(), units_};
    shape.insert(shape.begin() + time_axis_, directions());
    const Value all =
        shaped_as(call_.input(5 + index), shape, index == 0 ? "initial_h" : "initial_c");
    return part_for(all, direction, time_axis_);
  }

  StepResults run_direction(int direction) {
    const Dim width = units_ * kind_.gates;
    const auto matrix = [&](int index, const Dim& columns, std::string_view name) {
      const Value all = shaped_as(call_.input(index), {directions(), width, columns}, name);
      return transpose(part_for(all, direction), {1, 0});
    };
    const Value biases =
        call_.has_input(3)
            ? part_for(shaped_as(call_.input(3), {directions(), width * 2}, "B"), direction)
            : zeros({width * 2});
    const size_t count = kind_.activations.size();
    const Cell cell{.direction = direction,
                    .units = units_,
                    .recurrent_weights = matrix(2, units_, "R"),
                    .recurrent_bias = slice_axis(biases, 0, width, width),
                    .activations = std::span(activations_).subspan(direction * count, count),
                    .clip = clip_};
    Value bias = slice_axis(biases, 0, 0, width);
    if (!kind_.adds_recurrent_bias) bias = bias + cell.recurrent_bias;

    Recurrence recurrence{
        .sequences = {{matmul(x_, matrix(1, x_.extent(2), "W")) + bias, time_axis_}},
        .output_time_axis = time_axis_,
        .reverse = reverses_[direction]};
    for (int i = 0; i < kind_.states; ++i) {
      recurrence.initial_states.push_back(initial_state(i, direction));
    }
    if (lengths_) {
      const Value times = iota(call_.builder(), x_.extent(time_axis_), 0, 3);
      recurrence.sequences.push_back({binary(ScalarOp::kLess, times, *lengths_), 0});
    }
    StepResults results =
        recur(recurrence, [&](std::span<const Value> states, std::span<const Value> items) {
          const Values next = kind_.step(cell, states, items[0]);
          return lengths_ ? masked(items[1], next, states) : StepResults{next, {next[0]}};
        });
    if (lengths_) {
      // As in ONNX Runtime, an empty sequence ends in zeros, whatever its initial state.
      for (Value& state : results.states) {
        state = map(*lengths_, state,
                    [](Scalar n, Scalar last) { return (n > 0).select(last, last.number(0)); });
      }
    }
    return results;
  }

  // Beyond its length, a sequence keeps its states and gives zeros.
  StepResults masked(Value is_within, const Values& next, std::span<const Value> states) const {
    const auto within_else = [&](Value then, Value otherwise) {
      return map(is_within, then, otherwise,
                 [](Scalar holds, Scalar a, Scalar b) { return holds.select(a, b); });
    };
    StepResults results{.outputs = {within_else(next[0], zeros({}))}};
    for (size_t i = 0; i < next.size(); ++i) {
      results.states.push_back(within_else(next[i], states[i]));
    }
    return results;
  }

  Call& call_;
  LayerKind kind_;
  Value x_;
  int time_axis_;
  std::vector<bool> reverses_;  // one for each direction
  Dim units_;
  std::optional<double> clip_;
  std::vector<Activation> activations_;
  std::optional<Value> lengths_;
};

void import_rnn(Call& call) {
  const auto step = [](const Cell& cell, std::span<const Value> states, Value projected) {
    return Values{cell.activated(matmul(states[0], cell.recurrent_weights) + projected, 0)};
  };
  RecurrentLayer(call, {.activations = {"Tanh"}, .step = step}).run();
}

// The gates are update, reset and candidate.
void import_gru(Call& call) {
  const bool resets_product = call.flag("linear_before_reset");
  const auto step = [&](const Cell& cell, std::span<const Value> states, Value projected) {
    const Value hidden = states[0];
    const Value product = resets_product
                              ? matmul(hidden, cell.recurrent_weights) + cell.recurrent_bias
                              : matmul(hidden, cell.gate(cell.recurrent_weights, 0, 2));
    const auto gate = [&](int i) {
      return cell.activated(cell.gate(product, i) + cell.gate(projected, i), 0);
    };
    const Value recalled = resets_product
                               ? gate(1) * cell.gate(product, 2)
                               : matmul(gate(1) * hidden, cell.gate(cell.recurrent_weights, 2));
    const Value candidate = cell.activated(recalled + cell.gate(projected, 2), 1);
    return Values{map(gate(0), candidate, hidden, [](Scalar update, Scalar fresh, Scalar old) {
      return ((update.number(1) - update) * fresh) + (update * old);
    })};
  };
  RecurrentLayer(call, {.gates = 3,
                        .activations = {"Sigmoid", "Tanh"},
                        .adds_recurrent_bias = resets_product,
                        .step = step})
      .run();
}

// The gates are input, output, forget and candidate; the first three have peepholes.
void import_lstm(Call& call) {
  const bool couples_gates = call.flag("input_forget");
  std::optional<Value> peepholes;
  const auto step = [&](const Cell& cell, std::span<const Value> states, Value projected) {
    const Value all = matmul(states[0], cell.recurrent_weights) + projected;
    const auto gate = [&](int i, Value memory) {
      Value sum = cell.gate(all, i);
      if (peepholes) sum = sum + (cell.gate(part_for(*peepholes, cell.direction), i) * memory);
      return cell.activated(sum, 0);
    };
    const Value input = gate(0, states[1]);
    const Value forget =
        couples_gates ? map(input, [](Scalar i) { return i.number(1) - i; }) : gate(2, states[1]);
    const Value memory = (forget * states[1]) + (input * cell.activated(cell.gate(all, 3), 1));
    // As in ONNX Runtime, the memory is not clipped.
    return Values{gate(1, memory) * map(memory, cell.activations[2]), memory};
  };
  RecurrentLayer layer(
      call, {.gates = 4, .states = 2, .activations = {"Sigmoid", "Tanh", "Tanh"}, .step = step});
  if (call.has_input(7)) {
    peepholes = shaped_as(call.input(7), {layer.directions(), layer.units() * 3}, "P");
  }
  layer.run();
}

constexpr auto kOps = std::to_array<OpEntry>({
    {"GRU", 7, import_gru},
    {"LSTM", 7, import_lstm},
    {"RNN", 7, import_rnn},
});

}  // namespace

OpList recurrent_ops() { return kOps; }

}  // namespace cuboid::importer::onnx
