#pragma once

#include "builder/calibration/sites.hpp"
#include "builder/model.hpp"

namespace cuboid::calibration {

// For the device that the options choose.
Widths narrowest_layer(const BuildOptions& options);
// What the names of a network's tensors start with.
std::string prefix_of(size_t network);

// Those of the options' cache that the sites have. Fails if it is that of another model.
Scales cached_scales(const ValueNames& names, const std::vector<Site>& sites,
                     const BuildOptions& options);

// Gives a graph with no Q/DQ nodes those that the precision int8 needs, without running it.
// False if it has to stay in floats.
bool add_scales(Source& source, size_t network, const BuildOptions& options);

}  // namespace cuboid::calibration
