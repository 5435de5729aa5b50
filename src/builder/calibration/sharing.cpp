#include "builder/calibration/sharing.hpp"

#include <algorithm>
#include <numeric>

namespace cuboid::calibration {
namespace {

bool moves_levels(const Graph& graph, const Node& node) {
  if (const auto* pool = node.as<Pool>()) return pool->kind == Pool::Kind::kMax;
  if (node.as<Pad>() != nullptr) return graph.constant(node.inputs.back()) != nullptr;
  return node.as<Transpose>() != nullptr || node.as<Concat>() != nullptr;
}

bool adds_two_tensors(const Graph& graph, const Node& node) {
  const auto* map = node.as<Map>();
  return map != nullptr && node.inputs.size() == 2 && map->expr.code.size() == 3 &&
         map->expr.code.back().op == ScalarOp::kAdd &&
         graph.shape(node.inputs[0]) == graph.shape(node.inputs[1]);
}

// Sites that must have one range.
class Groups {
 public:
  Groups(const std::vector<Site>& sites, const Scales& scales) : leaders_(sites.size()) {
    std::iota(leaders_.begin(), leaders_.end(), 0);
    for (const Site& site : sites) {
      const auto found = scales.find(site.tensor);
      ranges_.push_back({found == scales.end() ? 0 : found->second, site.is_unsigned});
    }
  }

  const Range& range(size_t site) const { return ranges_[leader(site)]; }
  void join(size_t a, size_t b) {
    const Range both = {std::max(range(a).scale, range(b).scale),
                        range(a).is_unsigned && range(b).is_unsigned};
    leaders_[leader(b)] = leader(a);
    ranges_[leader(a)] = both;
  }

 private:
  size_t leader(size_t site) const {
    while (leaders_[site] != site) site = leaders_[site];
    return site;
  }

  std::vector<size_t> leaders_;
  std::vector<Range> ranges_;
};

}  // namespace

Sharing share_ranges(const Graph& graph, const std::vector<Site>& sites, const Scales& scales) {
  std::map<NodeId, size_t> site_of_layer;
  for (size_t i = 0; i < sites.size(); ++i) {
    if (!scales.contains(sites[i].tensor)) continue;
    for (const NodeId layer : sites[i].layers) site_of_layer[layer] = i;
  }
  const std::vector<std::vector<NodeId>> readers = graph.readers();
  Groups groups(sites, scales);
  std::map<ValueId, size_t> ends;  // of the values that could be levels: a site that they lead to
  Sharing sharing;
  for (auto node = graph.nodes().rbegin(); node != graph.nodes().rend(); ++node) {
    const ValueId value = node->outputs[0];
    if (node->inputs.empty() || node->outputs.size() > 1 ||
        graph.type(value).element != DType::kF32 || std::ranges::count(graph.outputs(), value) > 0)
      continue;
    std::vector<size_t> reached;
    size_t additions = 0;
    for (const NodeId id : readers[value]) {
      const Node& reader = graph.nodes()[id];
      if (site_of_layer.contains(id) && reader.as<Conv>() != nullptr) {
        reached.push_back(site_of_layer[id]);
      } else if (moves_levels(graph, reader) && ends.contains(reader.outputs[0])) {
        reached.push_back(ends[reader.outputs[0]]);
      } else if (adds_two_tensors(graph, reader)) {
        ++additions;
      }
    }
    // A residual that no ReLU bounds gathers small amounts over many layers, and stays in floats.
    const auto is_own = [&](size_t i) { return sites[i].value == value && sites[i].is_unsigned; };
    if (reached.empty() || reached.size() + additions < readers[value].size() ||
        (additions > 0 && std::ranges::none_of(reached, is_own)))
      continue;
    for (const size_t site : reached) groups.join(reached[0], site);
    ends[value] = reached[0];
    if (readers[value].size() > 1) sharing.forks.insert(value);
  }
  for (const ValueId fork : sharing.forks) sharing.ranges[fork] = groups.range(ends[fork]);
  for (size_t i = 0; i < sites.size(); ++i) sharing.ranges.emplace(sites[i].value, groups.range(i));
  return sharing;
}

}  // namespace cuboid::calibration
