#pragma once

#include <cstdint>
#include <span>
#include <string>

namespace cuboid {

enum class Intensity : uint8_t {
  kNone,
  kMinMax,  // to [0, 1]
  kZScore,  // by the mean and the population deviation of all voxels
};

// Normalises one channel of finite values, and says what it applied. Fails on a constant channel.
std::string normalise(std::span<float> voxels, Intensity rule);

// Returns how many there were.
int64_t zero_non_finite(std::span<float> voxels);

}  // namespace cuboid
