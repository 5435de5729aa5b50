#pragma once

#include <string>
#include <vector>

#include "jobs/arrays/run.hpp"

namespace cuboid {

struct BenchOptions {
  int repeats = 0;  // 0: as many as fit in about a second
  double warm_up_ms = 200;
  double duration_ms = 0;  // more than `repeats` runs are made to fill it
  bool profile = false;
  bool trace = false;  // report each run's time
};

// Times a model or an engine, on the data in `files` or else on seeded random inputs.
Json bench(const std::string& source, const std::vector<InputFile>& files,
           const BenchOptions& bench_options, const BuildOptions& options);

}  // namespace cuboid
