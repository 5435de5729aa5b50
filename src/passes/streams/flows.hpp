#pragma once

#include <map>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "ir/graph.hpp"

// A *position* counts along the time of a value of the whole clip. A stream makes that value a few
// *frames* in each run, and position i is its frame delay + i * gap, counted from a reset.
namespace cuboid::passes::streams {

// Thrown where a node cannot work on a few frames. Its text follows the node's name.
struct Obstacle : std::runtime_error {
  using runtime_error::runtime_error;
};

// The first positions of a value that was padded. No frame holds them yet.
struct Fill {
  int64_t count = 0;
  std::optional<double> value;  // empty: they repeat the first position behind them
};

struct Flow {
  ValueId value = 0;  // in the stream's graph: one run's frames
  int axis = 0;
  Dim outer = 1;  // after a Reshape, that axis may be outer * frames * inner
  Dim inner = 1;
  Dim frames;
  int64_t delay = 0;  // negative only with a fill
  int64_t gap = 1;    // more where clips that start between a layer's strides are served too
  std::optional<Fill> fill;
  Dim length;           // in the whole clip
  Dim exact;            // its first so many positions do not depend on where the clip ends
  std::string culprit;  // the node that made that fewer than all

  bool is_merged() const { return outer != 1 || inner != 1; }
};

struct Clip {
  Dim length;
  int64_t step = 0;  // 0 for one endless clip
  int symbol = -1;   // the frames of a run; in the source graph it may be the clip's length
  std::vector<std::vector<int64_t>> samples;  // of the symbols, with ever longer clips
};

// Adds the nodes and states that move a flow in time.
class Flows {
 public:
  Flows(Graph& graph, Clip clip) : graph_(graph), clip_(std::move(clip)) {}

  Graph& graph() { return graph_; }
  bool slides() const { return clip_.step != 0; }
  bool is_timed(const Dim& dim) const;  // whether it depends on the clip's length
  bool is_always_at_least(const Dim& left, const Dim& right) const;
  bool have_one_pace(const Flow& a, const Flow& b) const;
  std::optional<int64_t> for_long_clips(const Dim& dim) const;  // as 2 is for min(2, length)
  bool is_endless(const Dim& length) const;  // it does not stop growing with the clip
  int64_t shortest_push() const { return shortest_push_; }

  void set_origin(Origin origin) { origin_ = std::move(origin); }
  ValueId add(Op op, std::vector<ValueId> inputs);
  ValueId slice(ValueId value, int axis, const Slice::Range& range);
  ValueId add_state(TensorType type);
  void set_next(ValueId state, ValueId next) { next_[state] = next; }
  void add_state_outputs();

  Flow padded(Flow x, int64_t before, const Dim& after, std::optional<double> value);
  // The frames that this run's windows cover, as the value of the flow of the windows. Those lie
  // `stride` frames apart in it, and their positions `x.gap`.
  struct Windows {
    Flow flow;
    int64_t stride = 1;
  };
  Windows windows(const Flow& x, int64_t span, int64_t stride);
  static int64_t earliest_delay(const Flow& x);
  Flow delayed(Flow x, int64_t delay);  // at least the earliest; it has no fill
  Flow settled(const Flow& x) { return delayed(x, earliest_delay(x)); }
  // Frames from `start`, which counts from this run's first and may be negative.
  ValueId frames_of(const Flow& x, int64_t start, const Dim& count, int64_t step = 1);
  // With an inner factor of its axis as a finer time.
  Flow unmerged(Flow x);
  ValueId positions(const Flow& x, int64_t start, const Dim& count, int rank);  // int64
  // `window`, whose frames begin at `start`, with the fill at its positions.
  ValueId filled(const Flow& x, ValueId window, int64_t start);

 private:
  struct History {
    int64_t frames = 0;
    ValueId window = 0;
  };

  History history_of(const Flow& x, int64_t frames);
  ValueId frames_before(const Dim& frames);
  int64_t frames_in(const Dim& frames, int64_t push) const;

  Graph& graph_;
  Clip clip_;
  Origin origin_;
  int64_t shortest_push_ = 1;
  std::map<ValueId, ValueId> next_;
  std::map<ValueId, History> histories_;
  std::map<std::string, ValueId> counters_;
};

Dim count_before(const Shape& shape, int axis);
Dim count_after(const Shape& shape, int axis);
std::optional<Dim> exact_quotient(const Dim& whole, const Dim& part);

}  // namespace cuboid::passes::streams
