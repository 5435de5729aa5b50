#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <unordered_set>

#include "base/bytes.hpp"

// The limits that several readers share. docs/limits.md states them.
namespace cuboid {

constexpr uint64_t kLargestFileBytes = uint64_t{256} << 30;
constexpr uint64_t kLargestUnpackedBytes = uint64_t{64} << 30;
constexpr uint64_t kLargestDeflateRatio = 1032;
constexpr size_t kMostModelNodes = 1'000'000;

// Fails above kLargestUnpackedBytes. `what` is the subject of "would unpack to".
void check_unpacked_size(std::string_view what, double bytes);

// Two bytes of a file can stand for a record of two hundred, so a model's reader counts the memory
// of what it parses, weights aside.
class DescriptionBudget {
 public:
  void spend(size_t bytes);  // fails past the limit

 private:
  size_t spent_bytes_ = 0;
};

// Bounds the results of constant folding, which all stay in memory until the graph is next rebuilt.
class FoldBudget {
 public:
  // Memory that several tensors share is counted once, by whichever of these sees it first.
  void add_weight(const Bytes& bytes) { weight_bytes_ += new_size(bytes); }
  void spend(const Bytes& bytes) { spent_bytes_ += new_size(bytes); }

  size_t spent_bytes() const { return spent_bytes_; }
  bool allows(int64_t elements) const;

 private:
  size_t new_size(const Bytes& bytes) {
    return seen_.insert(bytes.data()).second ? bytes.size() : 0;
  }

  std::unordered_set<const std::byte*> seen_;
  size_t weight_bytes_ = 0;
  size_t spent_bytes_ = 0;
};

}  // namespace cuboid
