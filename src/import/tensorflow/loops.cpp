#include "import/tensorflow/loops.hpp"

#include <algorithm>

#include "import/common/elementwise.hpp"
#include "import/common/layout.hpp"
#include "import/common/recurrent.hpp"
#include "import/tensorflow/lists.hpp"
#include "import/tensorflow/op_table.hpp"

namespace cuboid::importer::tensorflow {
namespace {

constexpr int kMostUnrolledSteps = 1024;

Iteration begin_iteration(Evaluator& evaluator, const Loop& loop, const std::vector<Item>& values) {
  Iteration iteration = loop.new_iteration();
  for (size_t i = 0; i < values.size(); ++i) {
    for (const Endpoint& place : iteration.variables[i]) evaluator.bind(place, values[i]);
  }
  return iteration;
}

std::vector<Item> unrolled(Evaluator& evaluator, const Loop& loop, std::vector<Item> values) {
  for (int step = 0; step <= kMostUnrolledSteps; ++step) {
    const Iteration iteration = begin_iteration(evaluator, loop, values);
    const Item condition = evaluator.evaluate(iteration.condition);
    const std::optional<double> goes_on = condition.constant_scalar();
    if (goes_on == 0) return values;
    if (!goes_on && !condition.is<Unknown>() && !any_is<Unknown>(values)) {
      if (!condition.tensor().ratios()) refuse("the number of its steps depends on the data");
      refuse("the number of its steps depends on the input's shape", kPinShapes);
    }
    // Behind a problem, one step still shows the body's unsupported ops.
    for (size_t i = 0; i < values.size(); ++i) values[i] = evaluator.evaluate(iteration.next[i]);
    if (!goes_on || any_is<Unknown>(values)) return std::vector<Item>(values.size());
  }
  refuse(text("it does not end within {} steps", kMostUnrolledSteps));
}

// What a step does to one variable.
struct Role {
  enum class Kind : uint8_t {
    kConstant,
    kCounter,  // start + stride * the step's number
    kState,
    kEveryStep,  // a list that gets one element from each step
    kLastStep,   // a list whose element `position` each step writes anew
  };
  Kind kind = Kind::kState;
  Dim start;
  int64_t stride = 0;
  int64_t position = 0;
  int element_input = 0;  // of the node that writes the list

  bool is_step_number() const { return kind == Kind::kCounter && start == Dim(0) && stride == 1; }
};

struct CountedLoop {
  Dim steps;
  std::vector<Role> roles;
};

// Reads the roles and the number of steps off an iteration in which only constants are known.
class LoopReader {
 public:
  LoopReader(Evaluator& evaluator, const Loop& loop, const std::vector<Item>& initial)
      : evaluator_(evaluator),
        frames_(evaluator.frames()),
        initial_(initial),
        iteration_(loop.new_iteration()),
        roles_(initial.size()) {}

  std::optional<CountedLoop> read() {
    for (size_t i = 0; i < roles_.size(); ++i) {
      const bool is_constant = variable_at(iteration_.next[i]) == i;
      if (is_constant) roles_[i].kind = Role::Kind::kConstant;
      for (const Endpoint& place : iteration_.variables[i]) {
        evaluator_.bind(place, is_constant ? initial_[i] : Item{});
      }
    }
    for (size_t i = 0; i < roles_.size(); ++i) read_counter(i);
    const std::optional<Dim> steps = steps_while(iteration_.condition, 0);
    if (!steps) return std::nullopt;
    for (size_t i = 0; i < roles_.size(); ++i) {
      const bool is_other = roles_[i].kind == Role::Kind::kState && !initial_[i].is<Value>();
      if (is_other && !read_list(i, *steps)) return std::nullopt;
    }
    return CountedLoop{*steps, roles_};
  }

 private:
  std::optional<size_t> variable_at(Endpoint at) {
    const Endpoint source = frames_.source(at);
    for (size_t i = 0; i < roles_.size(); ++i) {
      if (std::ranges::count(iteration_.variables[i], source) > 0) return i;
    }
    return std::nullopt;
  }

  // An integer that is the same in every step.
  std::optional<Dim> fixed(const Item& item) {
    const auto* value = item.as<Value>();
    const auto dims = value != nullptr && value->rank() == 0 ? known_dims(*value) : std::nullopt;
    return dims ? std::optional(dims->front()) : std::nullopt;
  }
  std::optional<Dim> fixed_input(Endpoint at, size_t position) {
    return fixed(evaluator_.evaluate(frames_.input(at, position)));
  }

  void read_counter(size_t variable) {
    const std::optional<Dim> start = fixed(initial_[variable]);
    const Endpoint sum = frames_.source(iteration_.next[variable]);
    if (!start || !sum.node->is("Add AddV2")) return;
    for (const size_t side : {0, 1}) {
      if (variable_at(frames_.input(sum, side)) != variable) continue;
      const std::optional<Dim> stride = fixed_input(sum, 1 - side);
      if (!stride || !stride->is_constant() || stride->value() < 1) return;
      roles_[variable] = {Role::Kind::kCounter, *start, stride->value()};
    }
  }

  // For `counter < limit`, and conjunctions of those.
  std::optional<Dim> steps_while(Endpoint condition, int depth) {
    constexpr int kDeepestConjunction = 4;
    const Endpoint test = frames_.source(condition);
    if (test.node->op == "LogicalAnd" && depth < kDeepestConjunction) {
      const std::optional<Dim> a = steps_while(frames_.input(test, 0), depth + 1);
      const std::optional<Dim> b = steps_while(frames_.input(test, 1), depth + 1);
      return a && b ? std::optional(evaluator_.builder().smaller(*a, *b)) : std::nullopt;
    }
    if (!test.node->is("Less LessEqual Greater GreaterEqual")) return std::nullopt;
    const size_t side = test.node->op.starts_with("Less") ? 0 : 1;
    const std::optional<size_t> counter = variable_at(frames_.input(test, side));
    if (!counter || roles_[*counter].kind != Role::Kind::kCounter) return std::nullopt;
    const std::optional<Dim> limit = fixed_input(test, 1 - side);
    if (!limit) return std::nullopt;
    const Dim end = *limit + (test.node->op.ends_with("Equal") ? 1 : 0);
    return ceil_div(end - roles_[*counter].start, Dim(roles_[*counter].stride));
  }

  bool read_list(size_t variable, const Dim& steps) {
    const auto* list = initial_[variable].as<List>();
    const Endpoint write = frames_.source(iteration_.next[variable]);
    if (list == nullptr) return false;
    if (!write.node->is("TensorListSetItem TensorListPushBack TensorArrayWriteV3")) return false;
    const bool is_array = write.node->op == "TensorArrayWriteV3";
    if (variable_at(frames_.input(write, is_array ? 3 : 0)) != variable) return false;
    if (is_read_in_the_step(variable, write)) return false;
    if (write.node->op == "TensorListPushBack") {
      roles_[variable] = {.kind = Role::Kind::kEveryStep, .element_input = 1};
      return list->length == Dim(0);
    }
    const std::optional<size_t> index = variable_at(frames_.input(write, 1));
    if (index && roles_[*index].is_step_number()) {
      roles_[variable] = {.kind = Role::Kind::kEveryStep, .element_input = 2};
      const bool grows =
          list->grows ||
          write.node->attribute("resize_if_index_out_of_bounds").integer(kBoolField) != 0;
      return list->length == steps || (grows && (list->length == 0 || list->length == 1));
    }
    const std::optional<Dim> position = fixed_input(write, 1);
    if (!position || !position->is_constant()) return false;
    roles_[variable] = {
        .kind = Role::Kind::kLastStep, .position = position->value(), .element_input = 2};
    return true;
  }

  // Then a step needs the elements of earlier steps, which a recurrence does not offer.
  bool is_read_in_the_step(size_t variable, Endpoint write) {
    for (const Endpoint& at : frames_.ancestors(iteration_.next, false)) {
      const bool only_carries = at.node->is(kIdentityOps) || at.node->op == "NextIteration" ||
                                (at.node->is(kSwitchOps) && variable_at(at.output(1)) == variable);
      if (at == write || only_carries) continue;
      for (const Endpoint& input : frames_.inputs(at)) {
        if (variable_at(input) == variable || frames_.source(input) == write) return true;
      }
    }
    return false;
  }

  Evaluator& evaluator_;
  Frames& frames_;
  const std::vector<Item>& initial_;
  Iteration iteration_;
  std::vector<Role> roles_;
};

// Keras transposes its sequences to put time first, and the results back. When the recurrence
// undoes that, the passes cancel both.
bool was_made_time_major(Value stacked) {
  while (const auto whole = stacked.source_through<Slice>()) stacked = *whole;
  const auto* op = stacked.builder().graph().producer(stacked.id()).as<Transpose>();
  return op != nullptr && op->permutation.front() == 1;
}

class CountedRun {
 public:
  CountedRun(Evaluator& evaluator, const Loop& loop, const std::vector<Item>& initial,
             CountedLoop counted)
      : evaluator_(evaluator), loop_(loop), initial_(initial), counted_(std::move(counted)) {}

  std::vector<Item> run() {
    GraphBuilder& builder = evaluator_.builder();
    Recurrence recurrence{.sequences = {{iota(builder, counted_.steps), 0}}};
    for (size_t i = 0; i < initial_.size(); ++i) {
      if (kind(i) == Role::Kind::kState) recurrence.initial_states.push_back(initial_[i].tensor());
      if (!is_sequence(i)) continue;
      const Value stacked = *initial_[i].as<List>()->stacked;
      const int time_axis = was_made_time_major(stacked) ? 1 : 0;
      recurrence.sequences.push_back({move_axis(stacked, 0, time_axis), time_axis});
      time_axis_ = std::max(time_axis_, time_axis);
    }
    recurrence.output_time_axis = time_axis_;
    const StepResults all =
        recur(recurrence, [&](std::span<const Value> states, std::span<const Value> items) {
          return step(states, items);
        });
    return has_failed_ ? std::vector<Item>(initial_.size()) : last_values(all);
  }

 private:
  Role::Kind kind(size_t variable) const { return counted_.roles[variable].kind; }

  bool is_sequence(size_t variable) const {
    const auto* list = initial_[variable].as<List>();
    return kind(variable) == Role::Kind::kConstant && list != nullptr && list->stacked &&
           list->written.empty() && list->length == counted_.steps;
  }

  Value counter_at(size_t variable, Value step_number) const {
    const Role& role = counted_.roles[variable];
    GraphBuilder& builder = evaluator_.builder();
    if (!role.is_step_number()) {
      step_number =
          (step_number * builder.dim_scalar(role.stride)) + builder.dim_scalar(role.start);
    }
    return cast(step_number, initial_[variable].tensor().type());
  }

  std::vector<Item> values_in_step(std::span<const Value> states, std::span<const Value> items) {
    std::vector<Item> values = initial_;
    const Value number = cast(items[0], DType::kI32);
    auto state = states.begin();
    auto item = items.begin() + 1;
    for (size_t i = 0; i < values.size(); ++i) {
      if (kind(i) == Role::Kind::kState) {
        values[i].content = *state++;
      } else if (kind(i) == Role::Kind::kCounter) {
        const bool is_number =
            counted_.roles[i].is_step_number() && initial_[i].tensor().type() == DType::kI32;
        values[i].content = is_number ? number : counter_at(i, items[0]);
      } else if (is_sequence(i)) {
        std::get<List>(values[i].content).current = {number, *item++};
      } else if (kind(i) != Role::Kind::kConstant) {
        values[i].content = Dead{};  // only its write reads it, and that is not imported
      }
    }
    return values;
  }

  StepResults step(std::span<const Value> states, std::span<const Value> items) {
    Frames& frames = evaluator_.frames();
    const Iteration iteration = begin_iteration(evaluator_, loop_, values_in_step(states, items));
    std::vector<Item> next_states;
    std::vector<Item> elements;
    for (size_t i = 0; i < initial_.size(); ++i) {
      if (kind(i) == Role::Kind::kState) {
        next_states.push_back(evaluator_.evaluate(iteration.next[i]));
      } else if (const int input = counted_.roles[i].element_input; input != 0) {
        const Endpoint write = frames.source(iteration.next[i]);
        elements.push_back(evaluator_.evaluate(frames.input(write, input)));
      }
    }
    evaluator_.builder().set_origin(loop_.name, "While");
    has_failed_ = has_failed_ || any_is<Unknown>(next_states) || any_is<Unknown>(elements);
    if (has_failed_) return {.states = {states.begin(), states.end()}};

    StepResults results;
    for (const Item& state : next_states) results.states.push_back(state.tensor());
    element_ranks_.clear();
    same_state_.clear();
    for (const Item& item : elements) {
      const Value element = item.tensor();
      const auto same = std::ranges::find(results.states, element.id(), &Value::id);
      same_state_.push_back(same - results.states.begin());
      element_ranks_.push_back(element.rank());
      results.outputs.push_back(with_rank(element, std::max(element.rank(), time_axis_)));
    }
    return results;
  }

  std::vector<Item> last_values(const StepResults& all) {
    std::vector<Item> values = initial_;
    size_t state = 0;
    size_t output = 0;
    for (size_t i = 0; i < values.size(); ++i) {
      if (kind(i) == Role::Kind::kState) {
        values[i].content = all.states[state++];
      } else if (kind(i) == Role::Kind::kCounter) {
        values[i].content = counter_at(i, evaluator_.builder().dim_scalar(counted_.steps));
      } else if (kind(i) != Role::Kind::kConstant) {
        values[i].content = last_list(i, all, output++);
      }
    }
    return values;
  }

  List last_list(size_t variable, const StepResults& all, size_t output) const {
    Value stacked = move_axis(all.outputs[output], time_axis_, 0);
    if (element_ranks_[output] == 0) stacked = reshape(stacked, {counted_.steps});
    if (kind(variable) == Role::Kind::kEveryStep) return list_of(stacked);
    const Value last = same_state_[output] < all.states.size()
                           ? all.states[same_state_[output]]
                           : squeeze(slice_axis(stacked, 0, counted_.steps - 1, 1), {0});
    return with_element(*initial_[variable].as<List>(), counted_.roles[variable].position, last);
  }

  Evaluator& evaluator_;
  const Loop& loop_;
  const std::vector<Item>& initial_;
  CountedLoop counted_;
  int time_axis_ = 0;
  bool has_failed_ = false;
  std::vector<int> element_ranks_;
  std::vector<size_t> same_state_;  // for each output, the state that it equals, or their count
};

}  // namespace

std::vector<Item> run_loop(Evaluator& evaluator, const Loop& loop,
                           const std::vector<Item>& initial) {
  std::optional<CountedLoop> counted;
  if (!any_is<Unknown>(initial)) counted = LoopReader(evaluator, loop, initial).read();
  evaluator.builder().set_origin(loop.name, "While");
  if (!counted) return unrolled(evaluator, loop, initial);
  std::vector<Item> last;
  const auto recur = [&] { last = CountedRun(evaluator, loop, initial, *counted).run(); };
  if (!counted->steps.is_constant() || counted->steps.value() > kMostUnrolledSteps) {
    recur();
    return last;
  }
  // A step whose shapes depend on its number, or on the steps before it, can only be unrolled.
  if (counted->steps.value() >= 1 && evaluator.succeeds(recur)) return last;
  return unrolled(evaluator, loop, initial);
}

}  // namespace cuboid::importer::tensorflow
