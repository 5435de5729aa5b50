#pragma once

#include <vector>

#include "builder/options.hpp"
#include "cuboid/cuboid.h"
#include "jobs/arrays/bench.hpp"
#include "jobs/models/options.hpp"
#include "jobs/video/options.hpp"
#include "jobs/volume/options.hpp"

struct cuboid_options {
  cuboid::BuildOptions build;
  std::vector<cuboid::InputFile> inputs;
  cuboid::BenchOptions bench;
  cuboid::ModelOptions model;
  cuboid::SegmentOptions segment;
  cuboid::ClassifyOptions classify;
};

namespace cuboid::api {

inline cuboid_options or_defaults(const cuboid_options* options) {
  return options != nullptr ? *options : cuboid_options{};
}

}  // namespace cuboid::api
