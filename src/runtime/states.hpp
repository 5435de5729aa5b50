#pragma once

#include <memory>
#include <span>
#include <vector>

#include "runtime/engine.hpp"

namespace cuboid {

// A state as one back end keeps it, in the type and layout that suit it. One that is written longer
// than it is read is a history: both have one address, and a run only appends to what it reads.
struct StateSize {
  Dim read_bytes;
  Dim written_bytes;
};

StateSize size_in(DType type, const State& state);

// What a Program is too, if it can run a graph with states.
class StateSupport {
 public:
  virtual ~StateSupport() = default;

  virtual std::vector<StateSize> state_sizes() const = 0;
  // In device memory, and in order with the runs on `stream`. The two do not overlap.
  virtual void copy(void* target, const void* source, int64_t bytes, Stream stream) const = 0;
};

// The memory of one context's states. A history slides along a buffer of twice its window, and is
// copied only when it reaches the end. Any other state swaps between two halves.
class States {
 public:
  explicit States(const Engine& engine);

  // Fails, changing nothing, if a state that holds a past would get another shape.
  void check_shapes(std::span<const int64_t> symbols) const;
  void bind(std::span<const int64_t> symbols);
  void reset() { has_past_ = false; }

  // The caller's tensors and then the states', for a run on `stream`. advance() follows that run.
  Bindings appended_to(const Bindings& callers, Stream stream);
  void advance();

  int64_t bytes() const;

 private:
  struct Kept {
    Extents extents;
    bool is_history = false;
    int64_t read_bytes = 0;
    int64_t written_bytes = 0;
    int64_t half_bytes = 0;
    std::shared_ptr<void> buffer;
    std::shared_ptr<void> outgrown;  // holds the past until a run has moved it
    std::byte* past = nullptr;
    std::byte* next = nullptr;
  };

  const void* place(Kept& kept, Stream stream);

  const Engine& engine_;
  const StateSupport* support_;
  std::vector<Kept> kept_;
  bool has_past_ = false;
  std::shared_ptr<void> zeros_;  // the past of every state after a reset
  int64_t zero_bytes_ = 0;
  std::vector<const void*> inputs_;
  std::vector<void*> outputs_;
};

}  // namespace cuboid
