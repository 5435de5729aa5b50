#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace cuboid {

// How a tensor's range follows from its magnitudes.
enum class RangeMethod : uint8_t { kMax, kPercentile, kEntropy };

// What the precision int8 does to a model with no data and no scales.
enum class Uncalibrated : uint8_t {
  kRefuse,
  kFp16,
  kTiming,  // made-up scales, and so results that mean nothing
};

// Where the precision int8 takes its scales from.
struct CalibrationOptions {
  std::vector<std::string> data;      // files and folders
  std::string cache;                  // read if it is there, and else written
  std::optional<RangeMethod> method;  // unset: the one that errs least
  double percentile = 99.99;
  std::optional<double> tolerance;
  Uncalibrated uncalibrated = Uncalibrated::kRefuse;
};

}  // namespace cuboid
