#include "import/tensorflow/graph_def.hpp"

#include <algorithm>

#include "import/common/node_limit.hpp"

namespace cuboid::importer::tensorflow {
namespace {

NodeDef read_node(const Message& message) {
  NodeDef node{
      .name = message.bytes(1), .op = message.bytes(2), .attributes = read_map(message, 5)};
  if (node.name.empty() || node.op.empty()) fail_as_damaged("a node has no name or no op");
  for (const std::string_view input : message.all_bytes(3)) {
    if (input.starts_with('^')) {
      node.controls.push_back(input.substr(1));
    } else {
      node.inputs.push_back(input);
    }
  }
  return node;
}

void add_node(Body& body, NodeDef node, DescriptionBudget& budget) {
  constexpr size_t kMapEntryBytes = 80;
  if (const auto excess = too_many_nodes(body.nodes.size() + 1)) {
    fail(ErrorKind::kUnsupported, "{}", *excess);
  }
  budget.spend(sizeof node + ((node.attributes.size() + 1) * kMapEntryBytes) +
               ((node.inputs.size() + node.controls.size()) * sizeof(std::string_view)));
  body.nodes.push_back(std::move(node));
}

void add_nodes(Body& body, const std::vector<std::string_view>& encoded,
               DescriptionBudget& budget) {
  for (const std::string_view node : encoded) add_node(body, read_node(Message(node)), budget);
  // An argument and a node may share a name, since references to them are spelled differently.
  for (size_t i = body.argument_count; i < body.nodes.size(); ++i) {
    if (!body.positions.emplace(body.nodes[i].name, i).second) {
      fail_as_damaged(text("two nodes are named \"{}\"", body.nodes[i].name));
    }
  }
}

Body read_function(const Message& function, DescriptionBudget& budget) {
  const Message signature = function.message(1);
  Body body{.is_function = true};
  for (const std::string_view argument : signature.all_bytes(2)) {
    add_node(body, {.name = Message(argument).bytes(1), .op = kArgumentOp}, budget);
  }
  body.argument_count = body.nodes.size();
  add_nodes(body, function.all_bytes(3), budget);
  auto returned = read_map(function, 4);
  for (const std::string_view result : signature.all_bytes(3)) {
    body.result_names.push_back(Message(result).bytes(1));
    body.results.push_back(returned[body.result_names.back()]);
  }
  return body;
}

}  // namespace

Message NodeDef::attribute(std::string_view key) const {
  const auto found = attributes.find(key);
  return Message(found == attributes.end() ? std::string_view() : found->second);
}

PartialShape NodeDef::shape(std::string_view key) const {
  const Message value = attribute(key);
  return value.has(kShapeField) ? read_shape(value.message(kShapeField)) : std::nullopt;
}

std::string_view NodeDef::function(std::string_view key) const {
  return attribute(key).message(kFunctionField).bytes(1);
}

bool NodeDef::is(std::string_view names) const {
  for (size_t at = names.find(op); at != std::string_view::npos; at = names.find(op, at + 1)) {
    const size_t end = at + op.size();
    if ((at == 0 || names[at - 1] == ' ') && (end == names.size() || names[end] == ' ')) {
      return true;
    }
  }
  return false;
}

const NodeDef* Body::find(std::string_view name) const {
  const auto found = positions.find(name);
  return found == positions.end() ? nullptr : &nodes[found->second];
}

GraphDef read_graph_def(std::string_view encoded) {
  const Message message(encoded);
  GraphDef graph{.producer = message.message(4).integer(1)};
  DescriptionBudget budget;
  add_nodes(graph.main, message.all_bytes(1), budget);
  for (const std::string_view library : message.all_bytes(2)) {
    for (const std::string_view bytes : Message(library).all_bytes(1)) {
      const Message function(bytes);
      budget.spend(sizeof(Body));
      graph.functions[function.message(1).bytes(1)] = read_function(function, budget);
    }
  }
  return graph;
}

std::map<std::string_view, std::string_view> read_map(const Message& message, uint32_t tag) {
  std::map<std::string_view, std::string_view> entries;
  for (const std::string_view bytes : message.all_bytes(tag)) {
    const Message entry(bytes);
    entries[entry.bytes(1)] = entry.bytes(2);
  }
  return entries;
}

std::vector<std::string_view> words_of(std::string_view spaced) {
  std::vector<std::string_view> words;
  while (!spaced.empty()) {
    words.push_back(spaced.substr(0, spaced.find(' ')));
    spaced.remove_prefix(std::min(spaced.size(), words.back().size() + 1));
  }
  return words;
}

}  // namespace cuboid::importer::tensorflow
