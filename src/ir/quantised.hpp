#pragma once

#include <optional>

#include "ir/graph.hpp"

// A quantised convolution is spelled with ordinary nodes, so that it needs no op of its own: a Map
// takes the zero point from 8-bit levels, and a Conv sums their products with whole weights. In
// float32 that is exact up to 2^24, and in integers always.
namespace cuboid {

struct Levels {
  ValueId value = 0;  // int8 or uint8
  int64_t zero_point = 0;
};

// The Map that gives level - zero_point in float32.
Expr centring_expr(DType type, int64_t zero_point);
// What `node` reads, if it is such a Map.
std::optional<Levels> centred_levels(const Graph& graph, const Node& node);

// The most products that a sum can have without overflowing an int32.
constexpr int64_t kMostIntegerDepth = INT32_MAX / (255 * 128);
constexpr size_t kMostIntegerAxes = 3;  // of a window
// The levels under `node`, if it is a Conv of one group that int8 weights and int32 sums compute.
std::optional<Levels> convolved_levels(const Graph& graph, const Node& node);

}  // namespace cuboid
