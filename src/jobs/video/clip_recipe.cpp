#include "jobs/video/clip_recipe.hpp"

#include <algorithm>
#include <utility>

#include "base/checked.hpp"
#include "runtime/ports.hpp"

namespace cuboid {
namespace {

constexpr int kUsualSlowFastRatio = 4;

ClipRecipe preset_recipe(Preset preset) {
  ClipRecipe torchvision = {.frames = 16,
                            .fps = 15,
                            .clips = 5,
                            .resize = {128, 171},
                            .crop = {112, 112},
                            .scale = 255,
                            .mean = {0.43216, 0.394666, 0.37645},
                            .deviation = {0.22803, 0.22145, 0.216989}};
  ClipRecipe recipe = {.library = Library::kMmaction2,
                       .frames = 32,
                       .interval = 2,
                       .clips = 10,
                       .resize = {256},
                       .crop = {256, 256},
                       .crops = 3,
                       .mean = {123.675, 116.28, 103.53},
                       .deviation = {58.395, 57.12, 57.375}};
  switch (preset) {
    case Preset::kTorchvision:
      return torchvision;
    case Preset::kTorchvisionS3d:
      recipe = std::move(torchvision);
      recipe.frames = 128;
      recipe.clips = 1;
      recipe.resize = {256, 256};
      recipe.crop = {224, 224};
      break;
    case Preset::kMmaction2:
      break;
    case Preset::kMmaction2X3d:
      recipe.frames = 16;
      recipe.interval = 5;
      recipe.fps = 30;
      recipe.mean.fill(114.75);
      recipe.deviation.fill(57.38);
      break;
    case Preset::kMmaction2C3d:
      return {.library = Library::kMmaction2,
              .frames = 16,
              .clips = 10,
              .resize = {128},
              .crop = {112, 112},
              .mean = {104, 117, 128}};
    case Preset::kPySlowFast:
      recipe.library = Library::kPySlowFast;
      recipe.fps = 30;
      recipe.scale = 255;
      recipe.mean.fill(0.45);
      recipe.deviation.fill(0.225);
      break;
  }
  return recipe;
}

// 0 stands for an open extent.
struct ClipShape {
  int64_t batch, frames, height, width;
  bool channels_last;
};

ClipShape clip_shape(const std::string& model, const Signature& signature, const Port& port) {
  Extents extents;
  for (const Dim& dim : port.type.shape) extents.push_back(dim.is_constant() ? dim.value() : 0);
  if (extents.size() == 5 && signature.inputs.size() <= 2) {
    if (extents[1] == 3) return {extents[0], extents[2], extents[3], extents[4], false};
    if (extents[4] == 3) return {extents[0], extents[1], extents[2], extents[3], true};
  }
  fail(
      "\"{}\" takes {}, but classify needs one or two inputs of [batch, 3, frames, height, width] "
      "or "
      "[batch, frames, height, width, 3]",
      model, ports_text(signature, signature.inputs));
}

void apply_options(ClipRecipe& recipe, const ClassifyOptions& options) {
  recipe.frames = options.frames.value_or(recipe.frames);
  recipe.interval = options.interval.value_or(recipe.interval);
  // torchvision's presets have no interval, so one that is given counts the video's own frames.
  if (options.interval && recipe.library == Library::kTorchvision) recipe.fps = 0;
  recipe.fps = options.fps.value_or(recipe.fps);
  recipe.clips = options.clips.value_or(recipe.clips);
  if (!options.crop.empty()) recipe.crop = {options.crop.front(), options.crop.back()};
  recipe.crops = options.crops.value_or(recipe.crops);
  recipe.scale = options.scale.value_or(recipe.scale);
  recipe.mean = options.mean.value_or(recipe.mean);
  recipe.deviation = options.deviation.value_or(recipe.deviation);
  recipe.bgr = options.bgr;
}

void fit_resize_to_crop(ClipRecipe& recipe, const ClassifyOptions& options) {
  const auto fits = [&] {
    return recipe.crop[0] <= recipe.resize.front() && recipe.crop[1] <= recipe.resize.back();
  };
  if (!options.resize.empty()) {
    recipe.resize = options.resize;
  } else if (!fits()) {
    const int64_t usual = preset_recipe(options.preset).crop[0];
    for (int64_t& side : recipe.resize)
      side = ceil_div(side * std::ranges::max(recipe.crop), usual);
  }
  if (recipe.resize.size() == 2 && !fits()) {
    fail("a crop of {}x{} does not fit in frames of {}x{}; give a larger --resize", recipe.crop[0],
         recipe.crop[1], recipe.resize[0], recipe.resize[1]);
  }
}

// PySlowFast spreads the slow frames from the first to the last; MMAction2 takes a plain stride.
std::vector<int> spread(Library library, int64_t count, int frames) {
  std::vector<int> chosen;
  for (int64_t i = 0; i < count; ++i) {
    chosen.push_back(static_cast<int>(library == Library::kMmaction2 || count == 1
                                          ? i * frames / count
                                          : i * (frames - 1) / (count - 1)));
  }
  return chosen;
}

std::string numbers_text(const std::array<double, 3>& numbers) {
  return text("{:g},{:g},{:g}", numbers[0], numbers[1], numbers[2]);
}

}  // namespace

ClipRecipe clip_recipe(const ClassifyOptions& options, const std::string& model,
                       const Signature& signature) {
  if (signature.inputs.empty()) fail("\"{}\" has no inputs", model);
  std::vector<ClipShape> shapes;
  for (const Port& port : signature.inputs) shapes.push_back(clip_shape(model, signature, port));
  const bool first_is_fast = shapes.back().frames > 0 && shapes[0].frames > shapes.back().frames;
  const ClipShape& fast = first_is_fast ? shapes[0] : shapes.back();

  ClipRecipe recipe = preset_recipe(options.preset);
  if (fast.frames > 0) recipe.frames = static_cast<int>(fast.frames);
  if (fast.height > 0) recipe.crop[0] = fast.height;
  if (fast.width > 0) recipe.crop[1] = fast.width;
  apply_options(recipe, options);
  fit_resize_to_crop(recipe, options);
  for (const ClipShape& shape : shapes) {
    const int64_t slow =
        shape.frames > 0 ? shape.frames : std::max(recipe.frames / kUsualSlowFastRatio, 1);
    const int64_t frames = &shape == &fast ? recipe.frames : std::min<int64_t>(slow, recipe.frames);
    const auto [height, width] = recipe.crop;
    Extents extents = {std::max<int64_t>(fast.batch, 1), frames, height, width};
    extents.insert(shape.channels_last ? extents.end() : extents.begin() + 1, 3);
    const auto agrees = [](int64_t declared, int64_t wanted) {
      return declared == 0 || declared == wanted;
    };
    if (!agrees(shape.frames, frames) || !agrees(shape.height, height) ||
        !agrees(shape.width, width)) {
      fail(
          "\"{}\" takes {}, but the options make {}; drop --frames and --crop, or give the model "
          "--shape",
          model, ports_text(signature, signature.inputs), to_text(extents));
    }
    recipe.pathways.push_back(
        {extents, shape.channels_last, spread(recipe.library, frames, recipe.frames)});
  }
  return recipe;
}

std::vector<std::pair<std::string, std::string>> ClipRecipe::steps() const {
  std::string sampling = text("{}{}{}", frames, interval > 1 ? text(", one in {}", interval) : "",
                              fps > 0 ? text(", at {:g} a second", fps) : "");
  for (const Pathway& pathway : pathways) {
    if (std::ssize(pathway.frames) < frames)
      sampling += text("; {} for the slow input", pathway.frames.size());
  }
  return {{"frames", sampling},
          {"resize", resize.size() == 1 ? text("the short side to {}", resize[0])
                                        : text("to {}x{}", resize[0], resize[1])},
          {"crop", text("{}x{}, {}", crop[0], crop[1],
                        crops == 1 ? "at the centre" : "three along the long side")},
          {"levels", text("{}, divided by {:g}, less {}, divided by {}", bgr ? "BGR" : "RGB", scale,
                          numbers_text(mean), numbers_text(deviation))}};
}

}  // namespace cuboid
