#include <array>
#include <list>

#include "import/common/elementwise.hpp"
#include "import/common/layout.hpp"
#include "import/common/recurrent.hpp"
#include "import/keras/arrays.hpp"
#include "import/keras/cells.hpp"
#include "import/keras/layer_table.hpp"

namespace cuboid::importer::keras {
namespace {

constexpr std::string_view kParameters = "inputs|sequences initial_state mask training";
// A keyword of ours, with which Bidirectional asks for the outputs in the opposite order.
constexpr std::string_view kFlipped = "flipped";

// Keras 2 passes the initial states behind the sequence, in one list.
std::vector<Value> given_states(Call& call) {
  Operands states = call.inputs();
  states.erase(states.begin());
  if (states.empty()) states = call.operands("initial_state");
  call.ignore("initial_state");
  std::vector<Value> values;
  for (const Operand& state : states) values.push_back(cast(state.value, call.compute_type()));
  return values;
}

// Keras 3 finds a sequence's mask by itself only if that is the call's one tensor.
Operand sequence_of(Call& call) {
  const Operand x = call.inputs().front();
  return call.is_keras3() && call.has("initial_state") && !call.has("mask") ? Operand{x.value} : x;
}

// `frame` is the shape of one step's input to the first cell's gates.
std::vector<Value> initial_states(Call& call, const std::vector<Cell>& cells, Shape frame,
                                  std::vector<Value> given) {
  std::vector<Value> states;
  for (const Cell& cell : cells) {
    frame.back() = cell.units;
    states.insert(states.end(), cell.state_count,
                  zeros(call.builder(), call.compute_type(), frame));
  }
  if (given.empty()) return states;
  if (given.size() != states.size()) {
    fail("it has {} states, but is given {}", states.size(), given.size());
  }
  for (size_t i = 0; i < given.size(); ++i) {
    const Shape shape = states[i].shape();
    if (given[i].rank() != states[i].rank()) fail("{} cannot be its state", given[i].to_text());
    for (int axis = 0; axis < given[i].rank(); ++axis) {
      call.builder().require_equal(given[i].extent(axis), shape[axis],
                                   "the extents of a state and its initial value");
    }
    given[i] = reshape(given[i], shape);
  }
  return given;
}

// The first cell's input is projected already.
StepResults step_through(const std::vector<Cell>& cells, std::span<const Value> states, Value x) {
  StepResults results;
  for (const Cell& cell : cells) {
    const Value projected = results.states.empty() ? x : cell.project(x);
    const std::vector<Value> next =
        cell.step(projected, states.subspan(results.states.size(), cell.state_count));
    results.states.insert(results.states.end(), next.begin(), next.end());
    x = next.front();
  }
  results.outputs = {x};
  return results;
}

// A masked step keeps the states, and repeats the last output or gives zeros. So the last output
// is one more state.
StepResults masked(StepResults results, std::span<const Value> before, Value counts,
                   bool gives_zeros) {
  results.states.push_back(results.outputs.front());
  for (size_t i = 0; i < before.size(); ++i) {
    Value& state = results.states[i];
    const bool is_zeroed = gives_zeros && i + 1 == before.size();
    state = choose(with_trailing_axes(counts, state.rank()), state,
                   is_zeroed ? state.builder().scalar(0, state.type()) : before[i]);
  }
  results.outputs = {results.states.back()};
  return results;
}

void run_cells(Call& call, const std::vector<Cell>& cells, int spatial_rank) {
  call.ignore("unroll");
  const bool is_stateful = call.flag("stateful");
  const Operand input = sequence_of(call);
  if (input.value.rank() != spatial_rank + 3) fail("its input must have {} axes", spatial_rank + 3);
  const bool is_first = spatial_rank > 0 && call.is_channels_first();
  if (is_first && input.mask && input.mask->rank() > 2) refuse("its mask has spatial axes");
  const int time = call.flag("time_major") ? 0 : 1;
  std::vector<Value> given = given_states(call);
  if (is_stateful && !given.empty()) {
    refuse("it is stateful and is given an initial state too", "rebuild it with only one of them");
  }
  Value x = cast(input.value, call.compute_type());
  if (is_first) {
    x = move_axis(x, 2, -1);
    for (Value& state : given) state = to_channels_last(state);
  }

  const Value projected = with_one_batch_axis(x, 2, cells.front().project);
  Shape frame = projected.shape();
  frame.erase(frame.begin() + time);
  Recurrence recurrence{initial_states(call, cells, frame, given),
                        {{projected, time}},
                        time,
                        call.flag("go_backwards")};
  if (is_stateful)
    recurrence.initial_states = call.services().read_states(recurrence.initial_states);
  const size_t state_count = recurrence.initial_states.size();
  if (input.mask) {
    frame.back() = cells.back().units;
    recurrence.initial_states.push_back(zeros(call.builder(), x.type(), frame));
    recurrence.sequences.push_back({*input.mask, time});
  }
  const bool gives_zeros = call.flag("zero_output_for_mask");
  const StepResults all =
      recur(recurrence, [&](std::span<const Value> states, std::span<const Value> items) {
        const StepResults results = step_through(cells, states, items[0]);
        return input.mask ? masked(results, states, items[1], gives_zeros) : results;
      });
  if (is_stateful) call.services().write_states(std::span(all.states).first(state_count));

  const auto add_frame = [&](Value y) { call.add_output(is_first ? to_channels_first(y) : y); };
  // Keras gives the outputs in the order of the steps, also when those go backwards.
  const bool flips = recurrence.reverse != call.flag(kFlipped);
  if (call.flag("return_sequences")) {
    const Value y = flips ? flip(all.outputs.front(), time) : all.outputs.front();
    call.add_output(is_first ? move_axis(y, -1, 2) : y, mask_after_steps(call, call.mask()));
  } else {
    add_frame(all.states[input.mask ? state_count : state_count - cells.back().state_count]);
  }
  if (!call.flag("return_state")) return;
  for (size_t i = 0; i < state_count; ++i) add_frame(all.states[i]);
}

void import_dense_rnn(Call& call) {
  run_cells(call, {read_cell(call, call.layer().op.starts_with("CuDNN") ? "" : "cell")}, 0);
}

void import_conv_lstm(Call& call) {
  run_cells(call, {read_cell(call, "cell")}, call.spatial_rank());
}

void import_cell(Call& /*call*/) {
  refuse("a cell is supported only inside an RNN layer", "wrap it in keras.layers.RNN");
}

void import_rnn_of_cells(Call& call) {
  const Layer* cell = call.layer().child("cell");
  if (cell == nullptr) fail("it has no cell");
  std::vector<const Layer*> layers = {cell};
  if (cell->op == "StackedRNNCells") {
    layers.clear();
    for (const Layer& inner : cell->children) layers.push_back(&inner);
  }
  if (layers.empty()) fail("it has no cell");
  const Invocation no_arguments;
  std::list<Call> calls;
  std::vector<Cell> cells;
  for (const Layer* layer : layers) {
    const LayerEntry* entry = find_layer(*layer);
    if (entry == nullptr || entry->import != import_cell || entry->slots == nullptr) {
      refuse(text("its cell {} is not one of Keras's own", layer->class_name),
             "write the model as a SavedModel with model.export(), and give that folder");
    }
    calls.emplace_back(*layer, no_arguments, Operands{}, kParameters, call.services(),
                       call.is_training());
    cells.push_back(read_cell(calls.back(), ""));
  }
  run_cells(call, cells, 0);
  for (Call& inner : calls) inner.finish();
}

Operands run_direction(Call& call, std::string_view attribute, size_t half) {
  const Layer* layer = call.layer().child(attribute);
  if (layer == nullptr) fail("it has no {}", attribute);
  const std::vector<Value> states = given_states(call);
  Operands tensors = {sequence_of(call)};
  const size_t count = states.size() / 2;
  for (size_t i = 0; i < count; ++i) tensors.push_back({states[(half * count) + i]});
  Invocation invocation = plain_invocation(tensors.size());
  invocation.keywords.add(std::string(kFlipped), Data::of_flag(half == 1));
  return call.services().run_child(*layer, invocation, tensors);
}

void import_bidirectional(Call& call) {
  const Operands forward = run_direction(call, "forward_layer", 0);
  const Operands backward = run_direction(call, "backward_layer", 1);
  const bool gives_steps =
      call.layer().child("forward_layer")->config["return_sequences"].is_truthy();
  const std::optional<Value> mask =
      gives_steps ? mask_after_steps(call, call.mask()) : std::nullopt;
  const Value a = forward.front().value;
  const Value b = backward.front().value;
  const std::string mode = call.word("merge_mode", "");
  if (mode.empty()) {
    call.add_output(a, mask);
    call.add_output(b, mask);
  } else if (mode == "concat") {
    call.add_output(concat({a, b}, -1), mask);
  } else if (mode == "sum" || mode == "mul") {
    call.add_output(mode == "sum" ? a + b : a * b, mask);
  } else if (mode == "ave") {
    call.add_output(map(a, b, [](Scalar x, Scalar y) { return (x + y) * 0.5; }), mask);
  } else {
    refuse_setting("merge_mode", call["merge_mode"]);
  }
  for (const Operands* direction : {&forward, &backward}) {
    for (size_t i = 1; i < direction->size(); ++i) call.add_output((*direction)[i].value);
  }
}

Slots cell_slots(const Data& config) {
  return with_bias({{"kernel"}, {"recurrent_kernel"}}, config);
}

Slots inner_cell_slots(const Data& config) {
  return with_bias({{"kernel", "cell"}, {"recurrent_kernel", "cell"}}, config, "cell");
}

constexpr auto kLayers = std::to_array<LayerEntry>({
    {"SimpleRNN LSTM GRU", import_dense_rnn, inner_cell_slots, Masks::kOwn, kParameters},
    {"CuDNNLSTM CuDNNGRU", import_dense_rnn, cell_slots, Masks::kOwn, kParameters},
    {"ConvLSTM1D ConvLSTM2D ConvLSTM3D", import_conv_lstm, inner_cell_slots, Masks::kOwn,
     kParameters},
    {"RNN", import_rnn_of_cells, nullptr, Masks::kOwn, kParameters},
    {"SimpleRNNCell LSTMCell GRUCell", import_cell, cell_slots},
    {"StackedRNNCells", import_cell},
    {"Bidirectional", import_bidirectional, nullptr, Masks::kOwn, kParameters},
});

}  // namespace

LayerList recurrent_layers() { return kLayers; }

}  // namespace cuboid::importer::keras
