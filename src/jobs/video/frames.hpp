#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "base/tensor.hpp"
#include "jobs/video/clip_recipe.hpp"

namespace cuboid {

// Packed 8-bit RGB that someone else owns.
struct Picture {
  const uint8_t* pixels = nullptr;
  int64_t height = 0;
  int64_t width = 0;
  int64_t row_bytes = 0;
};

struct Frame {
  int64_t height = 0;
  int64_t width = 0;
  std::vector<uint8_t> pixels;
};
using SharedFrame = std::shared_ptr<const Frame>;

// Bilinear, with half-pixel centres and no anti-aliasing, and rounded to whole levels.
SharedFrame resized(const Picture& picture, const ClipRecipe& recipe);

// Writes one crop of a clip, normalised, as item `slot` of a pathway's batch of floats.
void write_view(std::span<const SharedFrame> clip, int crop, const ClipRecipe& recipe,
                const Pathway& pathway, Tensor& batch, int64_t slot);

}  // namespace cuboid
