#include "jobs/video/frames.hpp"

#include <algorithm>
#include <cmath>

#include "base/error.hpp"

namespace cuboid {
namespace {

constexpr int64_t kMostPixels = int64_t{1} << 26;

struct Tap {
  int64_t low, high;
  float fraction;
};

std::vector<Tap> taps_for(int64_t from, int64_t to) {
  std::vector<Tap> taps;
  for (int64_t i = 0; i < to; ++i) {
    const double position = std::max(
        ((static_cast<double>(i) + 0.5) * static_cast<double>(from) / static_cast<double>(to)) -
            0.5,
        0.0);
    const auto low = static_cast<int64_t>(position);
    taps.push_back(
        {low, std::min(low + 1, from - 1), static_cast<float>(position - std::floor(position))});
  }
  return taps;
}

std::array<int64_t, 2> resized_extents(const Picture& picture, const ClipRecipe& recipe) {
  if (recipe.resize.size() == 2) return {recipe.resize[0], recipe.resize[1]};
  const int64_t shorter = std::min(picture.height, picture.width);
  const int64_t half = recipe.library == Library::kMmaction2 ? shorter / 2 : 0;
  return {((picture.height * recipe.resize[0]) + half) / shorter,
          ((picture.width * recipe.resize[0]) + half) / shorter};
}

int64_t middle(Library library, int64_t slack) {
  if (library == Library::kTorchvision) return std::llrint(static_cast<double>(slack) / 2);
  return library == Library::kPySlowFast ? (slack + 1) / 2 : slack / 2;
}

std::array<int64_t, 2> crop_corner(const Frame& frame, int crop, const ClipRecipe& recipe) {
  const std::array slack = {frame.height - recipe.crop[0], frame.width - recipe.crop[1]};
  std::array corner = {middle(recipe.library, slack[0]), middle(recipe.library, slack[1])};
  const int along = slack[0] > slack[1] ? 0 : 1;
  if (recipe.crops == 3 && crop == 0) corner[along] = 0;
  if (crop == 2)
    corner[along] = recipe.library == Library::kMmaction2 ? 2 * corner[along] : slack[along];
  return corner;
}

}  // namespace

SharedFrame resized(const Picture& picture, const ClipRecipe& recipe) {
  const auto [height, width] = resized_extents(picture, recipe);
  if (height < recipe.crop[0] || width < recipe.crop[1] || height > kMostPixels / width) {
    fail("frames of {}x{} become {}x{}, which does not suit a crop of {}x{}; check --resize",
         picture.height, picture.width, height, width, recipe.crop[0], recipe.crop[1]);
  }
  auto frame =
      std::make_shared<Frame>(Frame{height, width, std::vector<uint8_t>(3 * height * width)});
  const std::vector<Tap> columns = taps_for(picture.width, width);
  uint8_t* target = frame->pixels.data();
  for (const Tap& row : taps_for(picture.height, height)) {
    const uint8_t* upper = picture.pixels + (row.low * picture.row_bytes);
    const uint8_t* lower = picture.pixels + (row.high * picture.row_bytes);
    for (const Tap& column : columns) {
      for (int colour = 0; colour < 3; ++colour) {
        const auto along = [&](const uint8_t* line) {
          return ((1 - column.fraction) * static_cast<float>(line[(3 * column.low) + colour])) +
                 (column.fraction * static_cast<float>(line[(3 * column.high) + colour]));
        };
        *target++ = static_cast<uint8_t>(
            std::rint(((1 - row.fraction) * along(upper)) + (row.fraction * along(lower))));
      }
    }
  }
  return frame;
}

void write_view(std::span<const SharedFrame> clip, int crop, const ClipRecipe& recipe,
                const Pathway& pathway, Tensor& batch, int64_t slot) {
  const auto [height, width] = recipe.crop;
  const int64_t pixels = std::ssize(pathway.frames) * height * width;
  const int64_t step = pathway.channels_last ? 3 : 1;
  for (int channel = 0; channel < 3; ++channel) {
    std::array<float, 256> values = {};
    for (int level = 0; level < 256; ++level) {
      values[level] = static_cast<float>(((level / recipe.scale) - recipe.mean[channel]) /
                                         recipe.deviation[channel]);
    }
    float* target = batch.mutable_data<float>() + (slot * 3 * pixels) +
                    (channel * (pathway.channels_last ? 1 : pixels));
    for (const int index : pathway.frames) {
      const Frame& frame = *clip[index];
      const auto [top, left] = crop_corner(frame, crop, recipe);
      for (int64_t y = top; y < top + height; ++y, target += width * step) {
        const uint8_t* source =
            &frame.pixels[(3 * ((y * frame.width) + left)) + (recipe.bgr ? 2 - channel : channel)];
        for (int64_t x = 0; x < width; ++x) target[x * step] = values[source[3 * x]];
      }
    }
  }
}

}  // namespace cuboid
