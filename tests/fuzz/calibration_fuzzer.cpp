// TensorRT's calibration cache.
#include <cmath>

#include "builder/calibration/cache.hpp"
#include "fuzz/harness.hpp"

namespace cuboid::fuzz {

void read(const Bytes& input) {
  const calibration::Scales scales = calibration::parse_cache(input.chars());
  for (const auto& [name, scale] : scales) {
    if (!std::isnormal(scale) || scale < 0) report_fault("a scale cannot divide");
  }
  if (calibration::parse_cache(calibration::cache_text(scales, RangeMethod::kMax)) != scales)
    report_fault("the scales change when they are written");
}

bool mutate(std::string& /*input*/, Random& /*random*/) { return false; }

}  // namespace cuboid::fuzz
