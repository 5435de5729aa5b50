#include "runtime/stored_graph.hpp"

#include "ir/scan.hpp"
#include "ir/states.hpp"
#include "runtime/op_codec.hpp"
#include "runtime/schema_support.hpp"

namespace cuboid {
namespace {

flatbuffers::Offset<stored::Graph> write_graph(flatbuffers::FlatBufferBuilder& builder,
                                               const Graph& graph, std::vector<Bytes>& weights);
Graph read_body(const stored::Graph& stored, const Graph& outer, const std::vector<Bytes>& weights);

flatbuffers::Offset<stored::Node> write_node(flatbuffers::FlatBufferBuilder& builder,
                                             const Node& node, std::vector<Bytes>& weights) {
  expect(node.epilogue.expr.empty(), "a stored graph has no epilogues");
  const FlatOp flat = flatten_op(node.op, weights);
  std::vector<flatbuffers::Offset<stored::Attribute>> attributes;
  for (const auto& [name, words] : flat.attributes) {
    const auto stored_name = builder.CreateSharedString(name);
    attributes.push_back(
        stored::CreateAttribute(builder, stored_name, builder.CreateVector(words)));
  }
  const auto op = builder.CreateSharedString(flat.name);
  const auto attribute_list = builder.CreateVector(attributes);
  const auto inputs = builder.CreateVector(node.inputs);
  const auto names = builder.CreateVectorOfStrings(node.origin.names);
  const auto precision = node.origin.precision;
  flatbuffers::Offset<stored::Graph> body;
  if (const auto* scan = node.as<Scan>()) body = write_graph(builder, *scan->body, weights);
  return stored::CreateNode(builder, op, attribute_list, inputs, names,
                            precision ? static_cast<int8_t>(*precision) : int8_t{-1}, body);
}

flatbuffers::Offset<stored::Graph> write_graph(flatbuffers::FlatBufferBuilder& builder,
                                               const Graph& graph, std::vector<Bytes>& weights) {
  std::vector<flatbuffers::Offset<stored::Node>> nodes;
  for (const Node& node : graph.nodes()) nodes.push_back(write_node(builder, node, weights));
  return stored::CreateGraphDirect(builder, &nodes, &graph.outputs());
}

void add_node(Graph& graph, const stored::Node& node, const std::vector<Bytes>& weights,
              const Signature& signature) {
  FlatOp flat{.name = node.op()->str()};
  for (const auto* attribute : *node.attributes()) {
    flat.attributes[attribute->name()->str()] = stored::items_of(*attribute->words());
  }
  Op op = restore_op(std::move(flat), weights, static_cast<int>(signature.symbols.size()));
  if (const auto* input = std::get_if<Input>(&op)) {
    if (graph.is_body()) {
      add_body_input(graph, {input->type, input->shape});
      return;
    }
    const size_t index = graph.inputs().size();
    if (index >= signature.inputs.size()) fail("the graph has more inputs than its signature");
    const bool is_state = index + signature.state_count >= signature.inputs.size();
    (graph.*(is_state ? &Graph::add_state : &Graph::add_input))(signature.inputs[index].name,
                                                                {input->type, input->shape});
    return;
  }
  if (auto* scan = std::get_if<Scan>(&op); scan != nullptr && node.body() != nullptr) {
    scan->body = std::make_shared<Graph>(read_body(*node.body(), graph, weights));
  }
  Origin origin{.names = stored::strings_of(*node.names())};
  if (node.precision() >= 0) {
    origin.precision = stored::enum_of(node.precision(), kLastPrecision, "precision");
  }
  graph.add(std::move(op), stored::items_of(*node.inputs()), std::move(origin));
}

Graph read_body(const stored::Graph& stored, const Graph& outer,
                const std::vector<Bytes>& weights) {
  Graph body = outer.new_body();
  for (const auto* node : *stored.nodes()) add_node(body, *node, weights, outer.signature());
  for (const ValueId output : *stored.outputs()) add_body_output(body, output);
  return body;
}

}  // namespace

StoredGraph store_graph(const Graph& graph) {
  StoredGraph result;
  flatbuffers::FlatBufferBuilder builder;
  result.description = stored::finished(builder, write_graph(builder, graph, result.weights));
  return result;
}

Graph restore_graph(const StoredGraph& stored, const Signature& signature) {
  const auto& root = stored::verified_root<stored::Graph>(stored.description);
  Graph graph = empty_graph_like(signature);
  for (const auto* node : *root.nodes()) add_node(graph, *node, stored.weights, signature);

  const std::vector<ValueId> outputs = stored::items_of(*root.outputs());
  if (graph.inputs().size() != signature.inputs.size() ||
      outputs.size() != signature.outputs.size()) {
    fail("the graph's inputs and outputs are not those of its signature");
  }
  for (size_t i = 0; i < outputs.size(); ++i) {
    graph.add_output(signature.outputs[i].name, outputs[i]);
  }
  return graph;
}

}  // namespace cuboid
