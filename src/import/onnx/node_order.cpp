#include "import/onnx/node_order.hpp"

#include <algorithm>
#include <functional>
#include <queue>
#include <unordered_map>
#include <unordered_set>

#include "base/error.hpp"

namespace cuboid::importer::onnx {
namespace {

std::unordered_map<std::string_view, size_t> find_producers(const GraphProto& graph) {
  std::unordered_map<std::string_view, size_t> producers;
  for (size_t index = 0; index < graph.nodes.size(); ++index) {
    for (const std::string_view output : graph.nodes[index].outputs) {
      if (!output.empty() && !producers.emplace(output, index).second) {
        fail("the nodes \"{}\" and \"{}\" both write \"{}\"; export the model again",
             graph.nodes[producers[output]].label(), graph.nodes[index].label(), output);
      }
    }
  }
  return producers;
}

struct Links {
  bool is_needed = false;
  size_t waiting_for = 0;
  std::vector<size_t> sources;
  std::vector<size_t> readers;
};

// Every node that still waits has a source that waits too, so going back must end in a loop.
[[noreturn]] void fail_on_cycle(const GraphProto& graph, const std::vector<Links>& links,
                                size_t at) {
  const auto step_back = [&](size_t node) {
    return *std::find_if(links[node].sources.begin(), links[node].sources.end(),
                         [&](size_t source) { return links[source].waiting_for != 0; });
  };
  std::vector<bool> seen(links.size());
  for (; !seen[at]; at = step_back(at)) seen[at] = true;
  constexpr size_t kMostNames = 8;
  std::vector<std::string> names;
  for (size_t node = at; names.empty() || (node != at && names.size() < kMostNames);
       node = step_back(node)) {
    names.push_back(text("\"{}\"", graph.nodes[node].label()));
  }
  fail("the graph has a cycle, through the nodes {}; export the model again", join(names, ", "));
}

}  // namespace

using Names = std::vector<std::string_view>;

Names names_read(const NodeProto& node) {
  Names names = node.inputs;
  for (const AttributeProto& attribute : node.attributes) {
    if (!attribute.graph) continue;
    std::unordered_set<std::string_view> local;
    Names inner = attribute.graph->outputs;
    for (const InputProto& input : attribute.graph->inputs) local.insert(input.name);
    for (const TensorProto& tensor : attribute.graph->initializers) local.insert(tensor.name);
    for (const NodeProto& child : attribute.graph->nodes) {
      local.insert(child.outputs.begin(), child.outputs.end());
      const Names read = names_read(child);
      inner.insert(inner.end(), read.begin(), read.end());
    }
    for (const std::string_view name : inner) {
      if (!local.contains(name)) names.push_back(name);
    }
  }
  return names;
}

std::vector<const NodeProto*> needed_nodes(const GraphProto& graph,
                                           std::span<const std::string_view> wanted) {
  const auto producers = find_producers(graph);
  std::vector<Links> links(graph.nodes.size());
  std::vector<size_t> unvisited;
  const auto need = [&](size_t node) {
    if (!std::exchange(links[node].is_needed, true)) unvisited.push_back(node);
  };
  for (const std::string_view name : wanted) {
    if (const auto found = producers.find(name); found != producers.end()) need(found->second);
  }

  std::priority_queue<size_t, std::vector<size_t>, std::greater<>> ready;
  while (!unvisited.empty()) {
    const size_t node = unvisited.back();
    unvisited.pop_back();
    for (const std::string_view name : names_read(graph.nodes[node])) {
      const auto found = producers.find(name);
      if (found == producers.end()) continue;
      links[node].sources.push_back(found->second);
      links[found->second].readers.push_back(node);
      need(found->second);
    }
    links[node].waiting_for = links[node].sources.size();
    if (links[node].waiting_for == 0) ready.push(node);
  }

  std::vector<const NodeProto*> order;
  while (!ready.empty()) {
    const size_t node = ready.top();
    ready.pop();
    order.push_back(&graph.nodes[node]);
    for (const size_t reader : links[node].readers) {
      if (--links[reader].waiting_for == 0) ready.push(reader);
    }
  }
  for (size_t node = 0; node < links.size(); ++node) {
    if (links[node].waiting_for != 0) fail_on_cycle(graph, links, node);
  }
  return order;
}

}  // namespace cuboid::importer::onnx
