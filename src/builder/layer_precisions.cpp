#include "builder/layer_precisions.hpp"

#include <algorithm>

#include "base/parse.hpp"
#include "passes/rewriter.hpp"

namespace cuboid {
namespace {

bool matches(std::string_view pattern, std::string_view name) {
  const std::vector<std::string_view> parts = split(pattern, '*');
  if (parts.size() == 1) return pattern == name;
  if (!name.starts_with(parts.front())) return false;
  name.remove_prefix(parts.front().size());
  for (const std::string_view part : std::span(parts).subspan(1, parts.size() - 2)) {
    const size_t at = name.find(part);
    if (at == std::string_view::npos) return false;
    name.remove_prefix(at + part.size());
  }
  return name.ends_with(parts.back());
}

// `mark` is shown each node's origin, in bodies too, with the graph and the node that it is of.
Graph marked(const Graph& graph,
             const std::function<void(Origin&, const Graph&, const Node&)>& mark) {
  const passes::Rule rule = [&](passes::Rewriter& edit, Node node) {
    mark(node.origin, graph, node);
    if (auto* scan = std::get_if<Scan>(&node.op))
      scan->body = std::make_shared<Graph>(marked(*scan->body, mark));
    ValueId next = edit.add(std::move(node.op), node.inputs, node.origin);
    for (ValueId& output : node.outputs) output = next++;
    return node.outputs;
  };
  int64_t unlimited = INT64_MAX;
  return passes::rewrite(graph, rule, unlimited);
}

}  // namespace

Graph with_layer_precisions(const Graph& graph, const std::vector<LayerPrecision>& entries) {
  if (entries.empty()) return graph;
  std::vector<bool> is_used(entries.size());
  Graph result = marked(graph, [&](Origin& origin, const Graph& /*owner*/, const Node& /*node*/) {
    bool is_named = false;
    for (size_t i = 0; i < entries.size(); ++i) {
      if (std::ranges::none_of(origin.names, [&](const std::string& name) {
            return matches(entries[i].pattern, name);
          }))
        continue;
      const bool is_exact = std::ranges::count(origin.names, entries[i].pattern) > 0;
      if (is_exact || !is_named) origin.precision = entries[i].precision;
      is_named |= is_exact;
      is_used[i] = true;
    }
  });
  for (size_t i = 0; i < entries.size(); ++i) {
    if (!is_used[i])
      fail("--layer-precisions names \"{}\", which no node matches; `cuboid inspect` lists them",
           entries[i].pattern);
  }
  return result;
}

Graph with_precision_for_type(const Graph& graph, DType type, Precision precision) {
  return marked(graph, [&](Origin& origin, const Graph& owner, const Node& node) {
    // A Quantize computes in the type of its input, and must be free to join what makes that.
    const ValueId typed = node.as<Quantize>() != nullptr ? owner.producer(node.outputs[0]).inputs[0]
                                                         : node.outputs[0];
    // A Scan would pass it on to the float32 nodes of its body.
    if (!origin.precision && node.as<Scan>() == nullptr && owner.type(typed).element == type)
      origin.precision = precision;
  });
}

}  // namespace cuboid
