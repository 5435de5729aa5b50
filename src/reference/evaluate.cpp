#include "reference/evaluate.hpp"

#include <utility>

#include "base/error.hpp"
#include "ir/op_traits.hpp"
#include "reference/operations.hpp"

namespace cuboid::reference {
namespace {

std::vector<Tensor> as_list(Tensor result) { return {std::move(result)}; }
std::vector<Tensor> as_list(std::vector<Tensor> results) { return results; }

std::vector<Tensor> evaluate_named(const Graph& graph, const Node& node,
                                   std::span<const Tensor> operands,
                                   std::span<const int64_t> symbols) {
  try {
    return evaluate_node(graph, node, operands, symbols);
  } catch (const Error& error) {
    fail(error.kind(), "node \"{}\" ({}): {}", node.origin.to_text(), name_of(node.op),
         error.what());
  }
}

}  // namespace

// For an op with no function of its own.
template <Decomposable T>
Tensor compute(const T& op, const Call& call) {
  Graph graph;
  for (size_t i = 0; i < call.symbols.size(); ++i) graph.add_symbol(text("s{}", i));
  Inputs inputs;
  for (const Tensor& input : call.inputs) inputs.push_back(graph.add_constant(input));
  graph.add_output("result", decompose(graph, op, inputs, {}));
  return evaluate_bound(graph, {}, call.symbols)[0];
}

std::vector<Tensor> compute_op(const Op& op, const Call& call) {
  return std::visit([&](const auto& known) { return as_list(compute(known, call)); }, op);
}

std::vector<Tensor> evaluate_node(const Graph& graph, const Node& node,
                                  std::span<const Tensor> operands,
                                  std::span<const int64_t> symbols) {
  expect(operands.size() == node.inputs.size() + node.epilogue.operands.size(),
         "a node is evaluated with one tensor for each value that it reads");
  const TensorType& type = graph.type(node.outputs[0]);
  const bool has_epilogue = !node.epilogue.expr.empty();
  Call call{.inputs = operands.first(node.inputs.size()),
            .symbols = symbols,
            .type = type.element,
            .extents = cuboid::evaluate(type.shape, symbols)};

  std::vector<Tensor> results;
  if (element_count(call.extents) == 0 && node.outputs_are_alike()) {
    for (const ValueId output : node.outputs) {
      results.emplace_back(graph.type(output).element, call.extents);
    }
    return results;
  }
  // An epilogue may change the type, and then says itself what the op gave it.
  for (const Instruction& instruction : node.epilogue.expr.code) {
    if (instruction.op == ScalarOp::kOperand && instruction.integer == 0) {
      call.type = instruction.type;
    }
  }
  results = compute_op(node.op, call);
  if (has_epilogue) {
    std::vector<Tensor> mapped = {results[0]};
    mapped.insert(mapped.end(), operands.begin() + std::ssize(node.inputs), operands.end());
    results[0] = compute_map(node.epilogue.expr, mapped, call.extents);
  }
  return results;
}

std::vector<Tensor> evaluate(const Graph& graph, std::span<const Tensor> inputs) {
  const std::vector<Port>& ports = graph.signature().inputs;
  if (inputs.size() != ports.size()) {
    fail("the graph takes {} inputs, but {} were given", ports.size(), inputs.size());
  }
  std::vector<Extents> extents;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i].type() != ports[i].type.element) {
      fail("input \"{}\" is {}, but the graph takes {}", ports[i].name, name_of(inputs[i].type()),
           name_of(ports[i].type.element));
    }
    extents.push_back(inputs[i].extents());
  }
  return evaluate_bound(graph, inputs, bind_symbols(graph.signature(), extents));
}

std::vector<Tensor> evaluate_bound(const Graph& graph, std::span<const Tensor> inputs,
                                   std::span<const int64_t> symbols) {
  std::vector<Tensor> values(graph.value_count());
  for (size_t i = 0; i < inputs.size(); ++i) values[graph.inputs()[i]] = inputs[i];
  std::vector<int64_t> reads_left(values.size());
  for (const Node& node : graph.nodes()) {
    for (const ValueId value : node.reads()) ++reads_left[value];
  }
  for (const ValueId value : graph.outputs()) ++reads_left[value];

  for (const Node& node : graph.nodes()) {
    if (node.as<Input>() != nullptr) continue;
    std::vector<Tensor> operands;
    for (const ValueId value : node.reads()) {
      operands.push_back(values[value]);
      if (--reads_left[value] == 0) values[value] = Tensor();
    }
    std::vector<Tensor> results = evaluate_named(graph, node, operands, symbols);
    for (size_t i = 0; i < results.size(); ++i) values[node.outputs[i]] = std::move(results[i]);
  }

  std::vector<Tensor> outputs;
  for (const ValueId value : graph.outputs()) outputs.push_back(values[value]);
  return outputs;
}

}  // namespace cuboid::reference
