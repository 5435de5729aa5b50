#pragma once

#include <string>
#include <unordered_map>
#include <vector>

#include "base/disk_cache.hpp"
#include "base/reporter.hpp"
#include "cuda/compile/jit/compiler.hpp"

namespace cuboid::cuda {

// The compiled kernels of one build, each made once, on all threads and through the disk cache.
class KernelLibrary {
 public:
  KernelLibrary(const Compiler& compiler, const std::string& cache_folder, int threads);

  // A digest of all that a kernel's code depends on.
  std::string key_of(const std::string& source) const;
  void compile(const std::vector<const std::string*>& sources, const Reporter& reporter);
  const Bytes& code(const std::string& source) const { return code_.at(source); }

 private:
  const Compiler& compiler_;
  DiskCache cache_;
  int threads_;
  std::unordered_map<std::string, Bytes> code_;
};

}  // namespace cuboid::cuda
