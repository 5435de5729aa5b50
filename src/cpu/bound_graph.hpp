#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "base/checked.hpp"
#include "cpu/layer.hpp"
#include "cpu/storage.hpp"

namespace cuboid::cpu {

// A graph at one shape, ready to run in an arena that the caller owns.
class BoundGraph {
 public:
  BoundGraph(const Model& model, std::span<const int64_t> symbols);

  const Schedule& schedule() const { return schedule_; }
  int64_t arena_bytes() const {
    return threads_offset_bytes() + (thread_bytes_ * model_.options.threads);
  }

  // The arena is aligned to a cache line. No output may overlap an input.
  void run(const Bindings& bindings, std::byte* arena);
  void run_layer(size_t step, const Bindings& bindings, std::byte* arena);

 private:
  int64_t threads_offset_bytes() const { return round_up(storage_.arena_bytes, kCacheLineBytes); }
  std::byte* target_of(ValueId value, const Bindings& bindings, std::byte* arena) const;
  const std::byte* source_of(ValueId value, const Bindings& bindings, std::byte* arena) const;
  void copy_outputs(const Bindings& bindings, std::byte* arena) const;

  Model model_;
  Schedule schedule_;
  Storage storage_;
  int64_t thread_bytes_ = 0;
  std::vector<const void*> reads_;
  std::vector<void*> results_;
};

}  // namespace cuboid::cpu
