#include "import/tensorflow/evaluator.hpp"

#include <algorithm>
#include <utility>

#include "import/common/elementwise.hpp"
#include "import/tensorflow/cudnn_gates.hpp"
#include "import/tensorflow/loops.hpp"
#include "import/tensorflow/op_table.hpp"
#include "import/tensorflow/training.hpp"

namespace cuboid::importer::tensorflow {
namespace {

std::shared_ptr<const Guard> innermost_guard(std::span<const Item> items) {
  std::shared_ptr<const Guard> innermost;
  for (const Item& item : items) {
    if (item.guard && (!innermost || item.guard->depth > innermost->depth)) innermost = item.guard;
  }
  return innermost;
}

// Where only a run can tell the branch, both are computed.
Value either(Value predicate, Value then, Value otherwise) {
  if (predicate.rank() != 0) refuse("its condition must be a scalar");
  if (then.shape() != otherwise.shape() || then.type() != otherwise.type()) {
    refuse(text("its branches give {} and {}, and the choice is not known before a run",
                then.to_text(), otherwise.to_text()),
           predicate.ratios() ? kPinShapes : kCutModel);
  }
  return map(cast(predicate, DType::kBool), then, otherwise,
             [](Scalar holds, Scalar a, Scalar b) { return holds.select(a, b); });
}

bool writes_variable(const NodeDef& node) {
  return node.op.starts_with("Assign") || node.op.starts_with("ResourceScatter") ||
         node.op.starts_with("ResourceApply") || node.op == "ResourceStridedSliceAssign";
}

}  // namespace

Evaluator::Evaluator(Frames& frames, Services& services, Provider provider)
    : frames_(frames), services_(services), provider_(std::move(provider)) {}

// A stack of its own, since a chain of nodes may be longer than the call stack allows.
Item Evaluator::evaluate(Endpoint wanted) {
  for (std::vector<Endpoint> stack = {wanted}; !stack.empty();) {
    const Endpoint at = stack.back();
    if (items_.contains(at)) {
      waiting_.erase(at);
      stack.pop_back();
      continue;
    }
    waiting_.insert(at);
    Needs needs;
    attempt(at.node_name(), at.node->op, {}, [&] { needs = advance(at); });
    if (needs.empty() && !items_.contains(at)) {
      bind(at, {});
      without_results_.emplace(at.output(0), Item{});
    }
    for (auto need = needs.rbegin(); need != needs.rend(); ++need) {
      if (waiting_.contains(*need)) {
        fail_as_damaged(text("node \"{}\" depends on itself", need->node_name()));
      }
      stack.push_back(*need);
    }
  }
  return items_.at(wanted);
}

void Evaluator::bind(Endpoint at, Item item) {
  check_node_count(items_.size() + waiting_.size(), builder().graph());
  items_.emplace(at, std::move(item));
}

bool Evaluator::attempt(const std::string& node, std::string_view op, std::span<const Item> inputs,
                        const std::function<void()>& work) {
  ImportProblem problem;
  try {
    builder().set_origin(node, std::string(op));
    work();
    return true;
  } catch (const FileError&) {
    throw;
  } catch (const Refusal& refusal) {
    problem = {.reason = refusal.what(), .advice = refusal.advice()};
  } catch (const Error& error) {
    const bool is_invalid = error.kind() == ErrorKind::kInvalid;
    if (!is_invalid && error.kind() != ErrorKind::kUnsupported) {
      throw FileError(error.kind(), text("node \"{}\" ({}): {}", node, op, error.what()));
    }
    problem = {.reason = error.what(), .kind = error.kind()};
    problem.advice =
        is_invalid ? "check the shapes of the model's inputs, or export it again" : kCutModel;
  }
  problem.node = node;
  problem.op = op;
  for (const Item& input : inputs) problem.input_types.push_back(input.to_text());
  if (nodes_with_problems_.insert(node).second) problems_.push_back(std::move(problem));
  return false;
}

bool Evaluator::succeeds(const std::function<void()>& work) {
  auto earlier_problems = std::exchange(problems_, {});
  auto earlier_nodes = std::exchange(nodes_with_problems_, {});
  attempt("", "", {}, work);
  nodes_with_problems_ = std::move(earlier_nodes);
  return std::exchange(problems_, std::move(earlier_problems)).empty();
}

Evaluator::Needs Evaluator::missing(std::vector<Endpoint> wanted) const {
  std::erase_if(wanted, [&](const Endpoint& at) { return items_.contains(at); });
  return wanted;
}

std::vector<Item> Evaluator::items(const std::vector<Endpoint>& evaluated) const {
  std::vector<Item> found;
  for (const Endpoint& at : evaluated) found.push_back(items_.at(at));
  return found;
}

Evaluator::Needs Evaluator::advance(Endpoint at) {
  const NodeDef& node = *at.node;
  if (const std::optional<Value> given = provider_(at)) {
    bind(at, {*given});
    return {};
  }
  if (const std::optional<Endpoint> from = frames_.forwarded(at)) return forward(at, *from);
  if (node.op == "PlaceholderWithDefault") return forward(at, frames_.input(at, 0));
  if (node.is(kSwitchOps)) return advance_switch(at);
  if (node.is(kMergeOps)) return advance_merge(at);
  if (node.is(kIfOps) || node.is(kCaseOps)) return advance_branches(at);
  if (const auto tried = without_results_.find(at.output(0)); tried != without_results_.end()) {
    bind(at, tried->second);
    return {};
  }
  if (node.is(kWhileOps) || node.is(kExitOps)) return advance_loop(at);
  if (node.is(kEnterOps) || node.is("LoopCond NextIteration")) {
    refuse("it lies inside a loop, but is read from outside", "name a tensor after the loop");
  }
  return advance_op(at);
}

Evaluator::Needs Evaluator::forward(Endpoint at, Endpoint from) {
  if (!items_.contains(from)) return {from};
  bind(at, items_.at(from));
  return {};
}

Evaluator::Needs Evaluator::advance_switch(Endpoint at) {
  const std::vector<Endpoint> inputs = {frames_.input(at, 0), frames_.input(at, 1)};
  if (!items_.contains(inputs[1])) return {inputs[1]};
  const Item predicate = items_.at(inputs[1]);
  const bool side = at.index == 1;
  const std::optional<double> decided = predicate.constant_scalar();
  if (predicate.is<Dead>() || (decided && (*decided != 0) != side)) {
    bind(at, {Dead{}});
    return {};
  }
  if (!items_.contains(inputs[0])) return {inputs[0]};
  Item item = items_.at(inputs[0]);
  item.guard = innermost_guard(items(inputs));
  if (predicate.is<Unknown>() && !item.is<Dead>()) {
    item.content = Unknown{};
  } else if (!decided && !item.is<Dead>()) {
    constexpr int kDeepestBranch = 256;
    const int depth = item.guard ? item.guard->depth + 1 : 1;
    if (depth > kDeepestBranch) refuse("its branches nest too deep");
    item.guard = std::make_shared<Guard>(Guard{predicate.tensor(), side, item.guard, depth});
  }
  bind(at, item);
  return {};
}

Evaluator::Needs Evaluator::advance_merge(Endpoint at) {
  if (at.index != 0) refuse("its second output is not supported");
  const std::vector<Endpoint> inputs = frames_.inputs(at);
  if (Needs needs = missing(inputs); !needs.empty()) return needs;
  std::vector<Item> live = items(inputs);
  std::erase_if(live, [](const Item& item) { return item.is<Dead>(); });
  if (any_is<Unknown>(live)) return {};
  if (live.size() <= 1) {
    bind(at, live.empty() ? Item{Dead{}} : live.front());
    return {};
  }
  const Guard* first = live[0].guard.get();
  const Guard* second = live[1].guard.get();
  if (live.size() > 2 || first == nullptr || second == nullptr || first->side == second->side ||
      first->predicate.id() != second->predicate.id()) {
    refuse("its inputs are not the two sides of one Switch");
  }
  const Value then = live[first->side ? 0 : 1].tensor();
  const Value otherwise = live[first->side ? 1 : 0].tensor();
  bind(at, {either(first->predicate, then, otherwise), first->outer});
  return {};
}

Evaluator::Needs Evaluator::advance_branches(Endpoint at) {
  const NodeDef& node = *at.node;
  const Endpoint selector = frames_.input(at, 0);
  if (!items_.contains(selector)) return {selector};
  const Item choice = items_.at(selector);
  if (choice.is<Dead>()) return forward(at, selector);

  std::vector<std::string_view> functions;
  if (node.is(kIfOps)) functions = {node.function("else_branch"), node.function("then_branch")};
  for (const auto branch :
       node.attribute("branches").message(kListField).all_bytes(kFunctionListField)) {
    functions.push_back(Message(branch).bytes(1));
  }
  if (functions.empty()) fail("it has no branches");
  const auto result_of = [&](size_t branch) {
    return frames_.result(frames_.callee(at, functions[branch], 1), at.index);
  };
  const bool is_scalar = choice.is<Value>() && choice.tensor().rank() == 0;
  if (const std::optional<double> decided = choice.constant_scalar(); decided && is_scalar) {
    if (node.is(kIfOps)) return forward(at, result_of(*decided != 0 ? 1 : 0));
    const size_t last = functions.size() - 1;  // also the default
    const bool is_listed = *decided >= 0 && *decided < static_cast<double>(last);
    return forward(at, result_of(is_listed ? static_cast<size_t>(*decided) : last));
  }

  std::vector<Endpoint> results;
  for (size_t branch = 0; branch < functions.size(); ++branch) results.push_back(result_of(branch));
  if (Needs needs = missing(results); !needs.empty()) return needs;
  const std::vector<Item> sides = items(results);
  if (choice.is<Unknown>() || any_is<Unknown>(sides)) return {};
  Value chosen = sides.back().tensor();
  for (size_t branch = 0; branch + 1 < sides.size(); ++branch) {
    const Value is_taken = map(choice.tensor(), [&](Scalar index) {
      return index.apply(ScalarOp::kEqual, static_cast<double>(branch));
    });
    chosen = either(is_taken, sides[branch].tensor(), chosen);
  }
  bind(at, {chosen, choice.guard});
  return {};
}

Evaluator::Needs Evaluator::advance_loop(Endpoint at) {
  const Loop loop = find_loop(frames_, at);
  if (Needs needs = missing(loop.initial); !needs.empty()) return needs;
  const std::vector<Item> initial = items(loop.initial);
  std::vector<Item> last(initial.size());
  if (any_is<Dead>(initial)) {
    last.assign(last.size(), {Dead{}});
  } else {
    attempt(loop.name, at.node->op, {}, [&] { last = run_loop(*this, loop, initial); });
  }
  for (const auto& [exit, variable] : loop.exits) {
    bind(exit, {last[variable].content, innermost_guard(initial)});
  }
  if (!items_.contains(at)) fail("it has no output {}", at.index);
  return {};
}

// A node with no inputs belongs to a branch through a control input that leads to a Switch.
std::vector<Endpoint> Evaluator::pivots(Endpoint at) const {
  std::vector<Endpoint> found;
  std::set<Endpoint> seen;
  for (std::vector<Endpoint> open = frames_.controls(at); !open.empty();) {
    const Endpoint step = open.back();
    open.pop_back();
    if (!seen.insert(step).second) continue;
    if (step.node->op == "NoOp") {
      for (const Endpoint& earlier : frames_.controls(step)) open.push_back(earlier);
    } else if (step.node->op == "Identity") {
      const Endpoint earlier = frames_.input(step, 0);
      if (!earlier.node->is(kSwitchOps)) {
        if (earlier.node->op == "Identity") open.push_back(earlier);
      } else if (frames_.input(earlier, 1).node->op != "LoopCond") {
        found.push_back(earlier);
      }
    }
  }
  return found;
}

Evaluator::Needs Evaluator::advance_op(Endpoint at) {
  const bool is_source = at.node->inputs.empty();
  const std::vector<Endpoint> sources = is_source ? pivots(at) : frames_.inputs(at);
  if (Needs needs = missing(sources); !needs.empty()) return needs;
  const std::vector<Item> before = items(sources);
  if (any_is<Dead>(before)) {
    bind(at, {Dead{}});
    without_results_.emplace(at.output(0), Item{Dead{}});
    return {};
  }
  const std::vector<Item> inputs = is_source ? std::vector<Item>() : before;
  attempt(at.node_name(), at.node->op, inputs, [&] {
    const std::vector<Item> results = import_op(at, inputs);
    for (int i = 0; i < std::ssize(results); ++i) {
      bind(at.output(i), {results[i].content, innermost_guard(before)});
    }
    if (!results.empty() && !items_.contains(at)) {
      refuse(text("its output {} is not supported", at.index));
    }
  });
  return {};
}

// Returns nothing behind a problem.
std::vector<Item> Evaluator::import_op(Endpoint at, const std::vector<Item>& inputs) {
  const NodeDef& node = *at.node;
  if (node.op == "RandomUniform" && inputs.size() == 1) {
    const auto type = find_dtype(node.attribute("dtype").integer(kTypeField));
    const auto* shape = inputs[0].as<Value>();
    return {{Noise{.type = type.value_or(DType::kF32),
                   .shape = shape != nullptr ? known_dims(*shape) : std::nullopt}}};
  }
  if (any_is<Noise>(inputs)) {
    if (auto result = without_drawing(builder(), node, inputs)) return {std::move(*result)};
    ++training_signs_;
    refuse_random();
  }
  if (is_random(node) || takes_batch_statistics(node, inputs)) ++training_signs_;
  const OpEntry& entry = find_op(node);
  if (any_is<Unknown>(inputs)) return {};
  refuse_swapped_gates(frames_, at);
  Call call(node, at.node_name(), inputs, services_);
  entry.import(call);
  std::vector<Item> results = call.finish();
  if (results.empty()) fail("it has no outputs");
  return results;
}

// A function runs all its writes. The main graph runs those that a needed node waits for.
void Evaluator::refuse_state() {
  std::set<const Frame*> functions;
  std::vector<Endpoint> candidates;
  for (const auto& [at, item] : items_) {
    if (item.is<Dead>()) continue;
    if (!at.frame->body->is_function) {
      for (const Endpoint& control : frames_.controls(at)) candidates.push_back(control);
    } else if (functions.insert(at.frame).second) {
      for (const Endpoint& node : nodes_of(*at.frame)) candidates.push_back(node);
    }
  }
  std::erase_if(candidates, [&](const Endpoint& at) {
    return functions.contains(frames_.callee_of_plain_call(at));
  });
  std::map<std::string, std::string_view> writers;
  for (const Endpoint& at : frames_.with_callees(candidates)) {
    if (writes_variable(*at.node) && items_.contains(frames_.source(frames_.input(at, 0)))) {
      writers[at.node_name()] = at.node->op;
    }
  }
  for (const auto& [name, op] : writers) {
    attempt(name, op, {}, [] {
      refuse(
          "it changes a variable that the model reads, and cuboid keeps no state in variables",
          "export the model with training=False; for stateful layers give its .keras or .h5 file, "
          "or export the states as inputs and outputs and pair them with --state");
    });
  }
}

}  // namespace cuboid::importer::tensorflow
