#pragma once

#include <map>
#include <string>
#include <string_view>

#include "builder/calibration/options.hpp"

// TensorRT's calibration cache: a header, then "tensor: bits of a float32" on each line.
namespace cuboid::calibration {

// By the tensors' names. A tensor's range is its scale times kLargestLevel, on each side of 0.
using Scales = std::map<std::string, float>;
constexpr float kLargestLevel = 127;

// Leaves out the scales that quantise nothing: 0 and infinity. The caller's message names the file.
Scales parse_cache(std::string_view content);
std::string cache_text(const Scales& scales, RangeMethod method);

bool has_cache(const std::string& path);  // an empty file is none
Scales read_cache(const std::string& path);

}  // namespace cuboid::calibration
