#pragma once

#include <string>

namespace cuboid {

// Every environment variable that cuboid reads. A field is empty when nothing sets it.
struct Environment {
  // CUBOID_CACHE_DIR, else $XDG_CACHE_HOME/cuboid, else $HOME/.cache/cuboid.
  std::string cache_folder;
  std::string nvrtc_path;     // CUBOID_NVRTC: the library to compile kernels with
  std::string acted_gpu;      // CUBOID_ACT_AS: a generation to treat the GPU as, like sm_75
  std::string cuda_folder;    // CUDA_HOME, else CUDA_PATH
  std::string python_prefix;  // VIRTUAL_ENV, else CONDA_PREFIX: where pip may have put NVRTC
  bool allows_tf32 = true;    // unless NVIDIA_TF32_OVERRIDE is 0

  static Environment read();
};

}  // namespace cuboid
