#pragma once

#include <memory>

#include "base/json.hpp"
#include "builder/options.hpp"

namespace cuboid {
namespace cuda {
class Compiler;
class Gpu;
}  // namespace cuda

// Holds each kernel family to the reference on a GPU, and times it. The report says what was wrong.
Json self_test(const BuildOptions& options);

struct SelfTestRig {
  std::shared_ptr<cuda::Gpu> gpu;
  const cuda::Compiler& compiler;
  std::string cache_folder;
  int64_t samples = 64;  // an even number; enough that a tensor outgrows L2
  Extents volume = {16, 32, 32};
};
Json self_test(const SelfTestRig& rig, const BuildOptions& options);

}  // namespace cuboid
