#pragma once

#include <array>
#include <type_traits>

#include "ir/graph.hpp"

// What passes, back ends and the engine file need to know of each op. docs/extending.md says how
// to add one.
namespace cuboid {

using Roles = unsigned;
constexpr Roles kNoRole = 0;
constexpr Roles kMultiplies = 1U << 0;      // sums products of two inputs, as the precision says
constexpr Roles kHeavy = 1U << 1;           // much work for each element, so it is seldom folded
constexpr Roles kChannelsLast = 1U << 2;    // needs that layout
constexpr Roles kChannelVectors = 1U << 3;  // is fastest when whole vectors hold its channels
constexpr Roles kTakesEpilogue = 1U << 4;
constexpr Roles kNeedsFloat32 = 1U << 5;  // 16-bit inputs would cost it too much accuracy
constexpr Roles kMoves = 1U << 6;         // each element of its result is one of an input
constexpr Roles kView = 1U << 7;          // strides can express it
constexpr Roles kConvolves =
    kMultiplies | kHeavy | kChannelsLast | kChannelVectors | kTakesEpilogue;

// Engine files store the names of an op and of its fields, so those never change.
template <size_t FieldCount>
struct OpFacts {
  std::string_view name;
  Roles roles;
  std::array<const char*, FieldCount> fields;  // one for each member, in order
};

template <typename... Names>
constexpr OpFacts<sizeof...(Names)> facts(std::string_view name, Roles roles, Names... fields) {
  return {name, roles, {fields...}};
}

// There is no default, so a new op does not compile until it has a row.
template <typename T>
constexpr auto kFacts = nullptr;

// clang-format off
template <> inline constexpr auto kFacts<Input> = facts("Input", kNoRole, "type", "shape");
template <> inline constexpr auto kFacts<Constant> = facts("Constant", kNoRole, "value");
template <> inline constexpr auto kFacts<DimValues> = facts(
    "DimValues", kNoRole, "extents", "values");
template <> inline constexpr auto kFacts<Iota> = facts("Iota", kNoRole, "length");
template <> inline constexpr auto kFacts<Conv> = facts("Conv", kConvolves, "window", "groups");
template <> inline constexpr auto kFacts<ConvTranspose> = facts(
    "ConvTranspose", kConvolves, "window", "groups");
template <> inline constexpr auto kFacts<Pool> = facts(
    "Pool", kHeavy | kChannelsLast | kChannelVectors | kTakesEpilogue, "kind", "window",
    "ceil_mode", "pads_are_zeros");
template <> inline constexpr auto kFacts<PoolIndices> = facts(
    "PoolIndices", kHeavy | kChannelsLast, "window", "ceil_mode");
template <> inline constexpr auto kFacts<Resize> = facts(
    "Resize", kTakesEpilogue, "axes", "interpolation", "coordinates", "rounding", "antialias",
    "exclude_outside", "cubic_coefficient", "extrapolation_value");
template <> inline constexpr auto kFacts<GridSample> = facts(
    "GridSample", kChannelsLast, "interpolation", "border", "align_corners");
template <> inline constexpr auto kFacts<RoiAlign> = facts(
    "RoiAlign", kHeavy | kChannelsLast, "height", "width", "samples", "scale", "half_pixel",
    "maximum");
template <> inline constexpr auto kFacts<Suppress> = facts("Suppress", kNeedsFloat32, "most");
template <> inline constexpr auto kFacts<Map> = facts("Map", kNoRole, "code");
template <> inline constexpr auto kFacts<MatMul> = facts(
    "MatMul", kMultiplies | kHeavy | kTakesEpilogue);
template <> inline constexpr auto kFacts<Reduce> = facts("Reduce", kNeedsFloat32, "kind", "axes");
template <> inline constexpr auto kFacts<ArgReduce> = facts(
    "ArgReduce", kNoRole, "axis", "largest", "last_of_ties");
template <> inline constexpr auto kFacts<Norm> = facts(
    "Norm", kNoRole, "axes", "channel_axis", "group_size", "epsilon");
template <> inline constexpr auto kFacts<NormCoefficients> = facts(
    "NormCoefficients", kNoRole, "norm");
template <> inline constexpr auto kFacts<RowNorm> = facts(
    "RowNorm", kTakesEpilogue, "centred", "epsilon", "least_divisor");
template <> inline constexpr auto kFacts<Softmax> = facts("Softmax", kNoRole, "axis", "logarithm");
template <> inline constexpr auto kFacts<Attention> = facts(
    "Attention", kMultiplies | kHeavy, "score", "zeroes_nan", "has_factor");
template <> inline constexpr auto kFacts<Cumulate> = facts(
    "Cumulate", kNeedsFloat32, "kind", "axis", "exclusive", "reverse");
template <> inline constexpr auto kFacts<TopK> = facts("TopK", kNoRole, "axis", "k", "largest");
template <> inline constexpr auto kFacts<Quantize> = facts(
    "Quantize", kNoRole, "type", "lowest", "highest");
template <> inline constexpr auto kFacts<Dequantize> = facts("Dequantize", kNoRole);
template <> inline constexpr auto kFacts<Reshape> = facts("Reshape", kView | kMoves, "shape");
template <> inline constexpr auto kFacts<Transpose> = facts(
    "Transpose", kView | kMoves, "permutation");
template <> inline constexpr auto kFacts<Slice> = facts("Slice", kView | kMoves, "ranges");
template <> inline constexpr auto kFacts<Concat> = facts("Concat", kMoves, "axis");
template <> inline constexpr auto kFacts<Pad> = facts("Pad", kMoves, "mode", "before", "after");
template <> inline constexpr auto kFacts<Expand> = facts("Expand", kView | kMoves, "shape");
template <> inline constexpr auto kFacts<Gather> = facts("Gather", kMoves | kTakesEpilogue, "axis");
template <> inline constexpr auto kFacts<Scatter> = facts("Scatter", kNoRole, "axis", "combine");
template <> inline constexpr auto kFacts<Scan> = facts(
    "Scan", kNeedsFloat32, "body", "states", "sequence_axes", "output_axes", "reverse");
template <> inline constexpr auto kFacts<Plugin> = facts("Plugin", kNeedsFloat32, "call");
// clang-format on

// Adds the nodes that compute the same from simpler ops, and gives their one result. Whoever lacks
// such an op uses these, from shape inference to the back ends. They are in decompositions.cpp.
using Inputs = std::vector<ValueId>;
ValueId decompose(Graph& graph, const Norm& op, const Inputs& inputs, const Origin& origin);
ValueId decompose(Graph& graph, const RowNorm& op, const Inputs& inputs, const Origin& origin);
ValueId decompose(Graph& graph, const Attention& op, const Inputs& inputs, const Origin& origin);
ValueId decompose(Graph& graph, const Quantize& op, const Inputs& inputs, const Origin& origin);
ValueId decompose(Graph& graph, const Dequantize& op, const Inputs& inputs, const Origin& origin);

template <typename T>
concept Decomposable = requires(Graph& graph, const T& op) { decompose(graph, op, {}, {}); };

bool has_role(const Node& node, Roles role);

// Empty, having added nothing, if the op has no decomposition.
std::optional<ValueId> try_decompose(Graph& graph, const Op& op, const Inputs& inputs,
                                     const Origin& origin);
// A body with the decomposition of a node of `graph`, and an input for each of the node's.
Graph decomposition_of(const Graph& graph, const Node& node);
// x * scale + shift, with the NormCoefficients of `inputs`.
ValueId add_split_norm(Graph& graph, const Norm& norm, const Inputs& inputs, const Origin& origin);

// Calls visit(name, member) on each member. The bindings stop the build when a row lacks one.
template <typename T, typename Visit>
void for_each_field(T& op, Visit visit) {
  constexpr auto kFields = kFacts<std::remove_const_t<T>>.fields;
  const auto all = [&](auto&... members) {
    size_t index = 0;
    (visit(kFields[index++], members), ...);
  };
  // clang-format off
  if constexpr (kFields.size() == 0) { static_assert(std::is_empty_v<T>); }
  else if constexpr (kFields.size() == 1) { auto& [a] = op; all(a); }
  else if constexpr (kFields.size() == 2) { auto& [a, b] = op; all(a, b); }
  else if constexpr (kFields.size() == 3) { auto& [a, b, c] = op; all(a, b, c); }
  else if constexpr (kFields.size() == 4) { auto& [a, b, c, d] = op; all(a, b, c, d); }
  else if constexpr (kFields.size() == 5) { auto& [a, b, c, d, e] = op; all(a, b, c, d, e); }
  else if constexpr (kFields.size() == 6) { auto& [a, b, c, d, e, f] = op; all(a, b, c, d, e, f); }
  else if constexpr (kFields.size() == 7) { auto& [a, b, c, d, e, f, g] = op; all(a, b, c, d, e, f, g); }
  else { auto& [a, b, c, d, e, f, g, h] = op; all(a, b, c, d, e, f, g, h); }
  // clang-format on
}

}  // namespace cuboid
