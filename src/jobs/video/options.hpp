#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace cuboid {

enum class Preset : uint8_t {
  kTorchvision,
  kTorchvisionS3d,
  kMmaction2,
  kMmaction2X3d,
  kMmaction2C3d,
  kPySlowFast,
};

inline std::vector<std::string> preset_names() {
  return {"torchvision",   "torchvision-s3d", "mmaction2",
          "mmaction2-x3d", "mmaction2-c3d",   "pyslowfast"};
}

// What is not set comes from the model's shape where that is fixed, and else from the preset.
struct ClassifyOptions {
  Preset preset = Preset::kTorchvision;
  std::optional<int> frames;
  std::optional<int> interval;
  std::optional<double> fps;
  std::optional<int> clips;
  std::vector<int64_t> resize;  // the short side, or the height and width
  std::vector<int64_t> crop;    // a square's side, or the height and width
  std::optional<int> crops;
  std::optional<double> scale;
  std::optional<std::array<double, 3>> mean;
  std::optional<std::array<double, 3>> deviation;
  bool bgr = false;
  bool averages_logits = false;
  int top = 5;
  double every_seconds = 0;
  std::string labels;
  std::string dump;

  bool operator==(const ClassifyOptions&) const = default;
};

}  // namespace cuboid
