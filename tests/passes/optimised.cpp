#include "passes/optimised.hpp"

#include <gtest/gtest.h>

#include "base/text.hpp"
#include "passes/rewriter.hpp"
#include "reference/evaluate.hpp"
#include "support/tensors.hpp"

namespace cuboid::test {
namespace {

bool is_source(const Node& node) {
  return node.as<Input>() != nullptr || node.as<Constant>() != nullptr;
}

void check_promises(const Graph& graph, const Node& node) {
  EXPECT_FALSE(node.as<Norm>() || node.as<Quantize>() || node.as<Dequantize>());
  const DType type = graph.type(node.outputs[0]).element;
  EXPECT_TRUE(node.epilogue.expr.empty() || type == DType::kF32);
  if (const auto* scan = node.as<Scan>()) {
    for (const Node& inner : scan->body->nodes()) check_promises(*scan->body, inner);
  }
  if (is_source(node) || node.as<Map>() != nullptr) return;
  EXPECT_FALSE(is_half(type)) << name_of(node.op);
  for (const ValueId value : node.reads()) EXPECT_FALSE(is_half(graph.type(value).element));
}

}  // namespace

Graph checked_optimise(const Graph& graph, const Extents& symbols, double tolerance,
                       const passes::PipelineOptions& options) {
  Graph result = passes::optimise(graph, options);
  const std::vector<Tensor> inputs = random_inputs(graph, 1, symbols);
  EXPECT_EQ(difference(reference::evaluate(result, inputs), reference::evaluate(graph, inputs),
                       tolerance),
            "")
      << "before:\n"
      << to_text(graph) << "after:\n"
      << to_text(result);
  EXPECT_EQ(result.signature().requirements.size(), graph.signature().requirements.size());
  EXPECT_EQ(result.nodes().size(), without_dead_nodes(result).nodes().size());
  for (const Node& node : result.nodes()) check_promises(result, node);
  return result;
}

std::string optimised(const Graph& graph, const Extents& symbols, double tolerance) {
  const Graph result = checked_optimise(graph, symbols, tolerance);
  std::vector<std::string> lines;
  for (const Node& node : result.nodes()) {
    if (is_source(node)) continue;
    lines.push_back(to_text(node.op, result.signature().symbols));
    if (!node.epilogue.expr.empty()) lines.back() += " then " + node.epilogue.expr.to_text();
  }
  return join(lines, "\n");
}

std::string op_names(const Graph& graph) {
  std::vector<std::string> names;
  for (const Node& node : graph.nodes()) {
    if (is_source(node)) continue;
    names.push_back(text("{}{}", name_of(node.op), node.epilogue.expr.empty() ? "" : "+"));
  }
  return join(names, " ");
}

std::string optimised_ops(const Graph& graph, const Extents& symbols) {
  return op_names(checked_optimise(graph, symbols));
}

ValueId torch_conv(GraphBuilder& graph, ValueId x, int64_t filters, int64_t size, int64_t pad) {
  const Window window = window_of(Extents(graph.type(x).rank() - 2, size), 1, pad);
  const ValueId y = graph.channels_first(graph.conv(graph.channels_last(x), filters, window));
  return per_channel(graph, ScalarOp::kAdd, y, 1);
}

ValueId per_channel(GraphBuilder& graph, ScalarOp op, ValueId x, int axis) {
  Extents extents(graph.type(x).rank(), 1);
  extents[axis] = graph.shape(x)[axis].value();
  return graph.map(op, {x, graph.random(extents, 0.5, 1.5, graph.type(x).element)});
}

}  // namespace cuboid::test
