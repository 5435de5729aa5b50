#pragma once

#include <string>

#include "base/tensor.hpp"
#include "ir/signature.hpp"

namespace cuboid {

// The shape of an input, with a letter for each axis: N for the batch, V for views, C for colours,
// T for frames, H and W.
struct ClipShape {
  std::string layout;
  Extents extents;  // 0 where open

  int64_t& operator[](char axis) { return extents[layout.find(axis)]; }
  int64_t operator[](char axis) const {
    return layout.find(axis) == std::string::npos ? 1 : extents[layout.find(axis)];
  }
  int64_t stride(char axis) const { return row_major_strides(extents)[layout.find(axis)]; }
};

// With no `layout`, the one axis of 3 holds the colours. Fails if there are more, or none.
ClipShape clip_shape(const std::string& model, const Signature& signature, const Port& port,
                     const std::string& layout);

}  // namespace cuboid
