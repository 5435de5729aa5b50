#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "ir/ops.hpp"

namespace cuboid {

// An op as an engine file holds it: each field has a name and is flattened to 64-bit words.
struct FlatOp {
  std::string name;
  std::map<std::string, std::vector<int64_t>> attributes;
};

// A constant's elements are appended to `weights`, and its attribute names them by index. A Scan's
// body is no attribute, and is left to the caller.
FlatOp flatten_op(const Op& op, std::vector<Bytes>& weights);

// An absent attribute keeps its default, so a later release may add one; an unknown one fails.
Op restore_op(FlatOp flat, const std::vector<Bytes>& weights, int symbol_count);

}  // namespace cuboid
