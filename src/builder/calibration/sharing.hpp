#pragma once

#include <map>
#include <set>

#include "builder/calibration/sites.hpp"

namespace cuboid::calibration {

struct Range {
  double scale = 0;  // of signed levels
  bool is_unsigned = false;
};

// A tensor with several readers need be stored only as levels if each of them can take those:
// quantised layers, the max pools, pads and Concats before such layers, and residual additions.
// All those layers must then have one range.
struct Sharing {
  std::set<ValueId> forks;          // the tensors to quantise where they are made
  std::map<ValueId, Range> ranges;  // of those, and of the sites that have a scale
};

Sharing share_ranges(const Graph& graph, const std::vector<Site>& sites, const Scales& scales);

}  // namespace cuboid::calibration
