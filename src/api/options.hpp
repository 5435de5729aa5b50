#pragma once

#include <vector>

#include "builder/options.hpp"
#include "cuboid/cuboid.h"
#include "export/options.hpp"
#include "jobs/arrays/bench.hpp"
#include "jobs/arrays/compare_options.hpp"
#include "jobs/video/options.hpp"
#include "jobs/volume/segment.hpp"

struct cuboid_options {
  cuboid::BuildOptions build;
  std::vector<cuboid::InputFile> inputs;
  cuboid::BenchOptions bench;
  cuboid::CompareOptions compare;
  cuboid::ExportOptions exporting;
  cuboid::SegmentOptions segment;
  cuboid::ClassifyOptions classify;
};

namespace cuboid::api {

inline cuboid_options or_defaults(const cuboid_options* options) {
  return options != nullptr ? *options : cuboid_options{};
}

}  // namespace cuboid::api
