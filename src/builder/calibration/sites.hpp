#pragma once

#include <map>
#include <string>
#include <vector>

#include "builder/calibration/cache.hpp"
#include "ir/graph.hpp"

// Where an imported graph can be quantised, and the graph that results.
namespace cuboid::calibration {

// A tensor, with the convolutions and matrix products that could read it in 8 bits.
struct Site {
  std::string tensor;
  ValueId value = 0;
  bool is_unsigned = false;  // it cannot be negative, so its range takes all 256 levels
  std::vector<NodeId> layers;
};

// The narrowest layer that gains by integers on a device.
struct Widths {
  int64_t channels = 1;
  int64_t filters = 1;
  int64_t terms = 1;           // of each sum
  bool takes_stems = false;    // large ones, whatever `channels` says
  bool spares_joined = false;  // layers that share a launch in floats, and would lose that
};

using ValueNames = std::map<ValueId, std::string>;

// The floats that are inputs, or results of the model's nodes. `tensor_names` is as in
// ImportResult, and a result that it lacks takes its node's name. Each name starts with `prefix`.
ValueNames name_values(const Graph& graph, const std::map<std::string, std::string>& tensor_names,
                       const std::string& prefix);

// Leaves out the layers that have a precision of their own.
std::vector<Site> find_sites(const Graph& graph, const ValueNames& names, const Widths& narrowest);

bool is_quantised(const Graph& graph);
// With Q/DQ nodes before the layers of each site that has a scale, and on their weights.
Graph quantised(const Graph& graph, const std::vector<Site>& sites, const Scales& scales);

// With three more outputs for each value, in float32: its least and its greatest element, and an
// even sample of them at about the size that `symbols` give.
Graph with_probes(const Graph& graph, const std::vector<ValueId>& values,
                  std::span<const int64_t> symbols);

}  // namespace cuboid::calibration
