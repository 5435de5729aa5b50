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

// What a caller sees of a graph. Each dim of an input is a constant or one symbol.
struct Signature {
  std::vector<std::string> symbols;
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  std::vector<Requirement> requirements;
};

// The symbols' values for these extents, one per input. Fails with the input's name, what came and
// what is needed, or with the requirement that does not hold.
std::vector<int64_t> bind_symbols(const Signature& signature, std::span<const Extents> inputs);

// Values that meet every requirement, for tuning or timing when no shape is given: 1 for a batch,
// and a moderate size elsewhere. Fails, suggesting --shape, when it finds none.
std::vector<int64_t> typical_symbols(const Signature& signature);

}  // namespace cuboid
