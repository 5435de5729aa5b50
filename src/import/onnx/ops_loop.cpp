#include <algorithm>
#include <array>
#include <exception>

#include "import/common/layout.hpp"
#include "import/common/recurrent.hpp"
#include "import/onnx/op_table.hpp"

namespace cuboid::importer::onnx {
namespace {

constexpr int64_t kMostUnrolled = 1024;
// Exporters spell a loop that only its condition ends with a huge count.
constexpr int64_t kEndless = INT32_MAX;

// The body's nodes have reported their problems, so what follows the loop is unknown.
struct BodyHasProblems : std::exception {};

std::vector<Binding> import_step(Call& call, const std::vector<Binding>& inputs,
                                 size_t output_count) {
  const GraphProto& body = call.graph("body");
  if (body.inputs.size() != inputs.size() || body.outputs.size() != output_count) {
    fail("its body has {} inputs and {} outputs, but must have {} and {}", body.inputs.size(),
         body.outputs.size(), inputs.size(), output_count);
  }
  std::vector<Binding> results = call.services().import_subgraph(body, inputs);
  const auto is_unknown = [](const Binding& b) { return b.kind == Binding::Kind::kUnknown; };
  if (std::any_of(results.begin(), results.end(), is_unknown)) throw BodyHasProblems();
  return results;
}

Value tensor_of(const Binding& binding) {
  if (binding.kind == Binding::Kind::kSequence) {
    refuse(text("a loop may pass on a sequence only for a fixed number of steps, at most {}",
                kMostUnrolled),
           kPinShapes);
  }
  if (binding.kind != Binding::Kind::kTensor || binding.packed_bits != 0) {
    refuse("it passes on something other than a plain tensor");
  }
  return binding.values.front();
}

void append(std::vector<Binding>& bindings, std::span<const Value> values) {
  for (const Value& value : values) bindings.push_back(Binding::of(value));
}

StepResults split_results(std::span<const Binding> bindings, size_t state_count) {
  StepResults results;
  for (size_t i = 0; i < bindings.size(); ++i) {
    (i < state_count ? results.states : results.outputs).push_back(tensor_of(bindings[i]));
  }
  return results;
}

void set_outputs(Call& call, const StepResults& results) {
  int index = 0;
  for (const Value& state : results.states) call.set_output(index++, state);
  for (const Value& output : results.outputs) call.set_output(index++, output);
}

// ---- Scan ----

std::vector<int64_t> one_each(Call& call, std::string_view name, int64_t count) {
  std::vector<int64_t> values = call.has(name) ? call.integers(name) : Extents(count);
  if (std::ssize(values) != count) {
    fail("the attribute \"{}\" has {} values, but needs {}", name, values.size(), count);
  }
  return values;
}

Value in_direction(Value x, int axis, int64_t direction) {
  if (direction != 0 && direction != 1) fail("a direction is {}, but must be 0 or 1", direction);
  return direction == 0 ? x : slice_axis(x, axis, x.extent(axis) - 1, x.extent(axis), -1);
}

void import_scan(Call& call) {
  if (call.opset() < 9) {
    refuse("its version in opset 8, with a batch axis, is not supported",
           "convert the model to opset 9 or later with onnx.version_converter");
  }
  const std::vector<Value> inputs = call.all_inputs();
  const int64_t sequences = call.integer("num_scan_inputs");
  if (sequences < 1 || sequences > std::ssize(inputs)) {
    fail("num_scan_inputs is {}, but must be from 1 to {}", sequences, inputs.size());
  }
  const int64_t states = std::ssize(inputs) - sequences;
  const int64_t stacks = call.output_count() - states;
  if (stacks < 0) fail("it has {} states, but only {} outputs", states, call.output_count());
  const auto input_axes = one_each(call, "scan_input_axes", sequences);
  const auto input_directions = one_each(call, "scan_input_directions", sequences);
  const auto output_axes = one_each(call, "scan_output_axes", stacks);
  const auto output_directions = one_each(call, "scan_output_directions", stacks);

  Recurrence recurrence{.initial_states = {inputs.begin(), inputs.begin() + states}};
  for (int64_t i = 0; i < sequences; ++i) {
    const Value x = inputs[states + i];
    const int axis = checked_axis(input_axes[i], x.rank());
    recurrence.sequences.push_back({in_direction(x, axis, input_directions[i]), axis});
  }
  StepResults results =
      recur(recurrence, [&](std::span<const Value> current, std::span<const Value> items) {
        std::vector<Binding> given;
        append(given, current);
        append(given, items);
        return split_results(import_step(call, given, call.output_count()), states);
      });
  for (int64_t i = 0; i < stacks; ++i) {
    Value& stack = results.outputs[i];
    stack = move_axis(in_direction(stack, 0, output_directions[i]), 0,
                      checked_axis(output_axes[i], stack.rank()));
  }
  set_outputs(call, results);
}

// ---- Loop ----

Binding truth(Call& call) { return Binding::of(call.builder().scalar(1, DType::kBool)); }

// Some exporters declare the counter as a list of one number.
Binding counter_of(Call& call, Value step) {
  const std::vector<InputProto>& inputs = call.graph("body").inputs;
  const bool is_list = !inputs.empty() && inputs[0].shape && inputs[0].shape->size() == 1;
  return Binding::of(is_list ? reshape(step, {1}) : step);
}

// The body's condition counts only if the loop is given one to start with.
bool goes_on(Call& call, const Binding& condition) {
  if (!call.has_input(1)) return true;
  const std::optional<Tensor> known = tensor_of(condition).constant();
  if (!known) {
    refuse("the condition that its body gives is not known before a run",
           call.builder().graph().signature().symbols.empty()
               ? "export the model with a loop of a fixed number of steps"
               : "export it with a trip count alone, or if only shapes decide it, use --shape");
  }
  if (known->count() != 1) fail("its condition has {} values, but must have one", known->count());
  return known->integer(0) != 0;
}

// Each step knows its number, and may change a state's shape or add to a sequence.
void unroll_loop(Call& call, int64_t most_steps, std::vector<Binding> states) {
  std::vector<std::vector<Value>> stacks(call.output_count() - states.size());
  Binding condition = call.has_input(1) ? call.binding(1) : truth(call);
  for (int64_t step = 0; step < most_steps && goes_on(call, condition); ++step) {
    if (step == kMostUnrolled) {
      refuse(text("its condition still holds after {} steps", kMostUnrolled),
             "export it with a trip count alone");
    }
    std::vector<Binding> given = {counter_of(call, call.builder().dim_scalar(step)), condition};
    given.insert(given.end(), states.begin(), states.end());
    const std::vector<Binding> results = import_step(call, given, call.output_count() + 1);
    auto next = results.begin();
    condition = *next++;
    for (Binding& state : states) state = *next++;
    for (std::vector<Value>& stack : stacks) stack.push_back(unsqueeze(tensor_of(*next++), {0}));
  }
  int index = 0;
  for (const Binding& state : states) call.set_output(index++, state);
  for (const std::vector<Value>& stack : stacks) {
    if (stack.empty()) refuse("it makes no step, so what it stacks has no shape");
    call.set_output(index++, concat(stack, 0));
  }
}

void scan_loop(Call& call, const Dim& steps, const std::vector<Binding>& states) {
  call.builder().require_at_least(steps, 1, "the trip count");
  Recurrence recurrence{.sequences = {{iota(call.builder(), steps), 0}}};
  for (const Binding& state : states) recurrence.initial_states.push_back(tensor_of(state));
  const auto step = [&](std::span<const Value> current, std::span<const Value> items) {
    std::vector<Binding> given = {counter_of(call, items[0]), truth(call)};
    append(given, current);
    const std::vector<Binding> results = import_step(call, given, call.output_count() + 1);
    if (!goes_on(call, results[0])) refuse("its body ends it after one step", kPinShapes);
    return split_results(std::span(results).subspan(1), states.size());
  };
  set_outputs(call, recur(recurrence, step));
}

void import_loop(Call& call) {
  call.graph("body");  // a loop that makes no step has one too
  std::vector<Binding> states;
  for (int i = 2; i < call.input_count(); ++i) states.push_back(call.binding(i));
  if (call.output_count() < std::ssize(states)) {
    fail("it has {} states, but only {} outputs", states.size(), call.output_count());
  }
  Dim steps = call.has_input(0) ? call.dim(0, "the trip count") : Dim(kEndless);
  if (call.has_input(1) && call.constant_integer(1, "the condition") == 0) steps = 0;
  if (steps.is_constant() && (steps.value() <= kMostUnrolled || steps.value() >= kEndless)) {
    unroll_loop(call, steps.value(), std::move(states));
  } else {
    scan_loop(call, steps, states);
  }
}

template <void (*Import)(Call&)>
void unless_body_has_problems(Call& call) {
  try {
    Import(call);
  } catch (const BodyHasProblems&) {
    for (int i = 0; i < call.output_count(); ++i) {
      call.set_output(i, Binding{Binding::Kind::kUnknown});
    }
  }
}

constexpr auto kOps = std::to_array<OpEntry>({
    {"Loop", 1, unless_body_has_problems<import_loop>},
    {"Scan", 8, unless_body_has_problems<import_scan>},
});

}  // namespace

OpList loop_ops() { return kOps; }

}  // namespace cuboid::importer::onnx
