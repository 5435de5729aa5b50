#include "base/environment.hpp"

#include <cstdlib>

namespace cuboid {
namespace {

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

std::string either(const char* preferred, const char* other) {
  const std::string value = variable(preferred);
  return value.empty() ? variable(other) : value;
}

std::string find_cache_folder() {
  if (auto own = variable("CUBOID_CACHE_DIR"); !own.empty()) return own;
  if (auto shared = variable("XDG_CACHE_HOME"); !shared.empty()) return shared + "/cuboid";
  if (auto home = variable("HOME"); !home.empty()) return home + "/.cache/cuboid";
  return "";
}

}  // namespace

Environment Environment::read() {
  return {.cache_folder = find_cache_folder(),
          .nvrtc_path = variable("CUBOID_NVRTC"),
          .acted_gpu = variable("CUBOID_ACT_AS"),
          .cuda_folder = either("CUDA_HOME", "CUDA_PATH"),
          .python_prefix = either("VIRTUAL_ENV", "CONDA_PREFIX"),
          .allows_tf32 = variable("NVIDIA_TF32_OVERRIDE") != "0"};
}

}  // namespace cuboid
