#include "jobs/video/frames.hpp"

#include <algorithm>
#include <cmath>

#include "base/error.hpp"
#include "jobs/video/resampling.hpp"
#include "jobs/video/tone_mapping.hpp"

namespace cuboid {
namespace {

constexpr int64_t kMostPixels = int64_t{1} << 26;

// The short side is that of the picture as it is shown, with square pixels.
std::array<int64_t, 2> resized_extents(const Picture& picture, const ClipRecipe& recipe) {
  if (recipe.resize.size() == 2) return {recipe.resize[0], recipe.resize[1]};
  const auto height = static_cast<double>(picture.height);
  const double width = static_cast<double>(picture.width) * picture.look.pixel_aspect;
  const auto scaled = [&](double side) {
    const double exact = side * static_cast<double>(recipe.resize[0]) / std::min(height, width);
    const double lift = 1e-7 + (recipe.library == Library::kMmaction2 ? 0.5 : 0);
    return static_cast<int64_t>(std::min<double>(exact + lift, kMostPixels));
  };
  return {scaled(height), scaled(width)};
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

template <typename Element>
void write_levels(std::span<const SharedFrame> clip, int crop, const ClipRecipe& recipe,
                  const Pathway& pathway, Element* view) {
  const auto [height, width] = recipe.crop;
  const int64_t step = pathway.shape.stride('W');
  const int64_t frame_stride = pathway.shape.stride('T');
  for (int channel = 0; channel < 3; ++channel) {
    std::array<Element, 256> values = {};
    for (int level = 0; level < 256; ++level) {
      values[level] = static_cast<Element>(((level / recipe.scale) - recipe.mean[channel]) /
                                           recipe.deviation[channel]);
    }
    Element* plane = view + (channel * pathway.shape.stride('C'));
    for (int64_t t = 0; t < std::ssize(pathway.frames); ++t) {
      const Frame& frame = *clip[pathway.frames[t]];
      const auto [top, left] = crop_corner(frame, crop, recipe);
      Element* target = plane + (t * frame_stride);
      for (int64_t y = top; y < top + height; ++y, target += width * step) {
        const uint8_t* source =
            &frame.pixels[(3 * ((y * frame.width) + left)) + (recipe.bgr ? 2 - channel : channel)];
        for (int64_t x = 0; x < width; ++x) target[x * step] = values[source[3 * x]];
      }
    }
  }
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
  std::vector<float> levels = resampled(picture, height, width, recipe.resample);
  if (const Transfer transfer = picture.look.transfer; transfer != Transfer::kSdr) {
    for (size_t i = 0; i < levels.size(); i += 3)
      tone_map(std::span(levels).subspan(i).first<3>(), transfer);
  }
  // Pillow rounds halves up, and PyTorch to even.
  const bool to_even = recipe.resample == Resample::kBilinear;
  std::ranges::transform(levels, frame->pixels.begin(), [&](float level) {
    return static_cast<uint8_t>(to_even ? std::rint(level) : level + 0.5F);
  });
  return frame;
}

void write_view(std::span<const SharedFrame> clip, int crop, const ClipRecipe& recipe,
                const Pathway& pathway, Tensor& batch, int64_t slot) {
  const int64_t start = slot * 3 * std::ssize(pathway.frames) * recipe.crop[0] * recipe.crop[1];
  if (pathway.takes_bytes) {
    write_levels(clip, crop, recipe, pathway, batch.mutable_data<uint8_t>() + start);
  } else {
    write_levels(clip, crop, recipe, pathway, batch.mutable_data<float>() + start);
  }
}

}  // namespace cuboid
