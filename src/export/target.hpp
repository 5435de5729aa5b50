#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace cuboid::exporter {

// Who is to read an ONNX file. In order of age; the last is any runtime that follows the standard.
enum class Target : uint8_t { kTrt51, kTrt70, kTrt72, kTrt82, kTrt86, kTrt10, kStandard };

inline std::vector<std::string> target_names() {
  return {"tensorrt-5.1", "tensorrt-7.0", "tensorrt-7.2",
          "tensorrt-8.2", "tensorrt-8.6", "tensorrt-10"};
}

int highest_opset(Target target);
bool knows_op(Target target, std::string_view op);

}  // namespace cuboid::exporter
