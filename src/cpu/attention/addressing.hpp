#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <span>
#include <vector>

#include "cpu/kernel.hpp"
#include "fusion/candidates.hpp"

// The slices, transposes and reshapes that split a tensor into heads, and join them again, are only
// the addressing of an attention's kernel.
namespace cuboid::cpu {

// Where the elements of a value lie in another, which is dense.
struct Strided {
  ValueId within = 0;
  int64_t offset = 0;
  Extents strides;
};

struct Addressing {
  std::array<Strided, 3> inputs;  // queries, keys and values
  Strided output;

  std::vector<ValueId> reads(const Node& attention) const;
};

// For each attention whose tensors have elements. Marks the nodes that then need no layer.
// `values` has the operand of each of the graph's values.
std::map<const Node*, Addressing> plan_addressing(const Graph& graph,
                                                  const std::vector<Operand>& values,
                                                  std::span<const int64_t> symbols,
                                                  const fusion::Candidates& candidates,
                                                  std::vector<bool>& is_absorbed);

}  // namespace cuboid::cpu
