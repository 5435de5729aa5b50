#pragma once

#include <string>
#include <vector>

#include "jobs/arrays/run.hpp"

namespace cuboid {

struct BenchOptions {
  int repeats = 0;  // 0: as many as fit in about a second
  bool profile = false;
};

// Times a model or an engine, on the data in `files` or else on seeded random inputs.
Json bench(const std::string& source, const std::vector<InputFile>& files,
           const BenchOptions& bench_options, const BuildOptions& options);

}  // namespace cuboid
