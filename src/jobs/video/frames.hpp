#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "base/tensor.hpp"
#include "jobs/video/clip_recipe.hpp"
#include "jobs/video/picture.hpp"

namespace cuboid {

// Packed 8-bit RGB in SDR.
struct Frame {
  int64_t height = 0;
  int64_t width = 0;
  std::vector<uint8_t> pixels;
};
using SharedFrame = std::shared_ptr<const Frame>;

SharedFrame resized(const Picture& picture, const ClipRecipe& recipe);

// Writes one crop of a clip, normalised, as view `slot` of a pathway's batch.
void write_view(std::span<const SharedFrame> clip, int crop, const ClipRecipe& recipe,
                const Pathway& pathway, Tensor& batch, int64_t slot);

}  // namespace cuboid
