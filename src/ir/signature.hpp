#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "ir/dim.hpp"

namespace cuboid {

struct TensorType {
  DType element = DType::kF32;
  Shape shape;

  int rank() const { return static_cast<int>(shape.size()); }
  bool operator==(const TensorType&) const = default;
};

struct Port {
  std::string name;
  TensorType type;
};

// A condition on the symbols that shape inference could not decide, checked at bind.
struct Requirement {
  enum class Relation : uint8_t { kEqual, kAtLeast };
  Dim left;
  Relation relation = Relation::kEqual;
  Dim right;
  std::string reason;  // names the user's node and what it needs
};

// Where the frames lie in an input or output of a derived stream.
struct TimeAxis {
  std::string port;
  bool is_output = false;
  int axis = 0;
  int64_t delay = 0;  // so many frames of an output come before its first real one
};

// What only a run can tell. Unless this is empty, a graph's last output before any states is an
// int64 list: the extents of `axes`, and then a 1 for each of `checks` that holds. A context keeps
// that output to itself. A counted output's type gives its bounds, and its elements lie densely
// from its start.
struct Counts {
  struct Axis {
    int output = 0;
    int axis = 0;
  };
  std::vector<Axis> axes;
  std::vector<std::string> checks;  // each names the user's node and what it needs

  size_t size() const { return axes.size() + checks.size(); }
  bool empty() const { return size() == 0; }
};

// What a caller sees of a graph. Each dim of an input, unless it is a state, is a constant or one
// symbol.
struct Signature {
  std::vector<std::string> symbols;
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  std::vector<Requirement> requirements;
  // The last so many inputs and outputs are pairs that a context keeps to itself. Such an input is
  // zeros at first, and then the last elements of what its output was in the run before.
  int state_count = 0;
  std::vector<TimeAxis> time_axes;
  Counts counts;
};

struct State {
  Port read;
  Port written;
};

std::vector<State> states_of(const Signature& signature);
Signature without_states(Signature signature);
// Without the outputs and inputs that a context keeps to itself.
Signature callers_view(Signature signature);

// The symbols' values for these extents, one per input; those of states may be left out. Fails with
// the input's name, what came and what is needed, or with the requirement that does not hold.
std::vector<int64_t> bind_symbols(const Signature& signature, std::span<const Extents> inputs);

// Values that meet every requirement, for tuning or timing when no shape is given: 1 for a batch,
// and a moderate size elsewhere. Fails, suggesting --shape, when it finds none.
std::vector<int64_t> typical_symbols(const Signature& signature);

}  // namespace cuboid
