#pragma once

#include <optional>
#include <string>

#include "export/target.hpp"

namespace cuboid {

struct ModelOptions {
  exporter::Target target = exporter::Target::kStandard;
  bool for_triton = false;
  std::optional<double> tolerance;
  std::string expected;  // a file of outputs
};

}  // namespace cuboid
