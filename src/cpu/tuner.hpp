#pragma once

#include <map>
#include <mutex>
#include <string>

#include "base/disk_cache.hpp"
#include "cpu/kernel.hpp"

namespace cuboid::cpu {

// Chooses among the tactics for a convolution by timing them on a part of it. Choices are kept on
// disk, so that a model gives the same bits in every run on one machine. Threads may share it.
class Tuner {
 public:
  // With no folder, it chooses by rule.
  explicit Tuner(const std::string& cache_folder);

  std::string tactic_for(const Problem& problem, std::span<const std::string> excluded) const;

 private:
  bool measures_;
  DiskCache cache_;
  std::string machine_;
  mutable std::mutex mutex_;
  mutable std::map<std::string, std::string> chosen_;
};

}  // namespace cuboid::cpu
