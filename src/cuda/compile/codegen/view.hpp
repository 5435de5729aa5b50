#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "cuda/exec/plan.hpp"
#include "ir/ops.hpp"

namespace cuboid::cuda {

// Channels are padded to this many, which makes a voxel of 16-bit floats whole 16-byte units.
constexpr int64_t kChannelPadding = 8;
inline int64_t channel_padding(DType type) { return size_bytes(type) == 1 ? 16 : kChannelPadding; }

inline DType arithmetic_type(DType type) { return is_half(type) ? DType::kF32 : type; }

// A strided tensor in GPU memory. Transposes, slices, broadcasts and the pieces of a Concat are all
// views. What lies in channel padding is unspecified: writers may fill it, and readers mask it.
struct View {
  Address::Space space = Address::Space::kBuffer;
  int index = 0;
  Dim offset_elems;
  DType type = DType::kF32;
  Shape shape;
  std::vector<Dim> strides_elems;
  Dim padding;               // elements behind each row that belong to nothing else
  std::vector<int> regions;  // the units of writing that it covers, for ordering launches

  int rank() const { return static_cast<int>(shape.size()); }
  Dim channels() const { return shape.empty() ? Dim(1) : shape.back(); }
  Dim channel_stride() const { return shape.empty() ? Dim(1) : strides_elems.back(); }
  Dim rows() const;
  Address address() const { return {space, index, offset_elems * size_bytes(type)}; }
};

// Row-major strides, with rows `pitch` elements apart.
std::vector<Dim> row_strides(const Shape& shape, const Dim& pitch);
Dim padded_channels(const Dim& channels, int64_t multiple = kChannelPadding);

// The distance between rows, if all are evenly spaced and their elements are neighbours.
std::optional<Dim> row_pitch(const View& view);
// Whether every row starts at an address that suits vectors of `width` elements.
bool is_aligned(const View& view, int64_t width);
// Whether the last vector of a row also stays within the row or its padding.
bool has_whole_vectors(const View& view, int64_t width);
// The widest vector, up to 16 bytes, for which that holds.
int64_t widest_vector(const View& view);
bool is_same_place(const View& a, const View& b);

View transposed(const View& view, const std::vector<int>& permutation);
View sliced(const View& view, int axis, const Slice::Range& range);
View broadcast(const View& view, const Shape& shape);  // to the same rank
View with_unit_axis(const View& view, int axis);
std::optional<View> reshaped(const View& view, const Shape& shape);  // nothing if it needs a copy

}  // namespace cuboid::cuda
