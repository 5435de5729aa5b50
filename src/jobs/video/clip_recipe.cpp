#include "jobs/video/clip_recipe.hpp"

#include <algorithm>
#include <filesystem>
#include <numeric>
#include <utility>

#include "base/checked.hpp"
#include "runtime/ports.hpp"

namespace cuboid {
namespace {

constexpr int kPySlowFastRatio = 4;
constexpr int kUsualClips = 5;
// Libraries test with crops from this share of the short side up to all of it.
constexpr double kLeastCropShare = 7.0 / 8;

// What a recipe is made from.
struct Sources {
  const std::string& model;
  const Signature& signature;
  ClipSteps given;
  Preset preset;

  std::string takes() const {
    return text("\"{}\" takes {}", model, ports_text(signature, signature.inputs));
  }
  bool takes_bytes() const {
    return std::ranges::all_of(signature.inputs,
                               [](const Port& port) { return port.type.element == DType::kU8; });
  }
  template <typename T>
  std::optional<T> step(std::optional<T> ClipSteps::* member) const {
    return given.*member ? given.*member : preset.steps.*member;
  }
};

std::string preset_advice(const std::string& model) {
  namespace fs = std::filesystem;
  for (const char* name : {"video_preprocessor_config.json", "preprocessor_config.json"}) {
    const fs::path beside = fs::path(model).replace_filename(name);
    if (std::error_code ignored; fs::exists(beside, ignored))
      return text("If the file beside it is its own, add --preset {}", beside.string());
  }
  std::vector<std::string> names = preset_names();
  std::erase(names, "transformers");
  return text(
      "Add --preset with the name of its library's recipe ({}; raw is for a model that takes "
      "levels of 0 to 255), or with its preprocessor_config.json from transformers",
      join(names, ", "));
}

void check_nothing_is_missing(const Sources& from, const ClipRecipe& recipe) {
  const bool needs_file = from.preset.library == Library::kTransformers;
  std::vector<std::string> missing;
  const auto need = [&](bool is_known, const char* flag) {
    if (!is_known) missing.emplace_back(flag);
  };
  need(recipe.frames > 0, "--frames N");
  need(from.step(&ClipSteps::interval) || from.step(&ClipSteps::fps), "--interval N or --fps RATE");
  need(!from.given.resize.empty() || (!from.preset.name.empty() && !needs_file), "--resize HxW");
  need(std::ranges::min(recipe.crop) > 0, "--crop HxW");
  need(from.takes_bytes() || from.step(&ClipSteps::scale), "--scale X");
  need(from.takes_bytes() || from.step(&ClipSteps::mean), "--mean R,G,B");
  need(from.takes_bytes() || from.step(&ClipSteps::deviation), "--std R,G,B");
  if (missing.empty()) return;
  if (!from.preset.name.empty()) {
    fail("{}, and the preset {} leaves some steps open; add {}", from.takes(), from.preset.name,
         join(missing, ", "));
  }
  fail("\"{}\" does not say how its clips were prepared in training. {}. Or add the steps: {}",
       from.model, preset_advice(from.model), join(missing, ", "));
}

void choose_sampling(const Sources& from, ClipRecipe& recipe, int64_t views) {
  const ClipSteps& given = from.given;
  recipe.interval = from.step(&ClipSteps::interval).value_or(1);
  if (given.fps && !given.interval && recipe.interval == kSpread) recipe.interval = 1;
  // torchvision's presets have no interval, so one that is given counts the video's own frames.
  const bool counts_own = given.interval && recipe.library == Library::kTorchvision;
  recipe.fps = given.fps.value_or(counts_own ? 0 : from.preset.steps.fps.value_or(0));
  if (recipe.interval == kSpread) recipe.fps = 0;
  recipe.clips = given.clips.value_or(
      recipe.interval == kSpread ? 1 : from.preset.steps.clips.value_or(kUsualClips));
  if (!given.clips && views > 1 && int64_t{recipe.clips} * recipe.crops % views != 0)
    recipe.clips = static_cast<int>(views / std::gcd(views, recipe.crops));
}

// A library has several presets for one size, so the size cannot choose among them. It can show
// that the one which was named is not the model's.
std::vector<std::string> other_presets_for(const Preset& named, int64_t side) {
  std::vector<std::string> names;
  for (const Preset& other : presets()) {
    if (other.library == named.library && other.steps.crop == std::vector{side})
      names.push_back(other.name);
  }
  return names;
}

// The preset's resize, scaled so that a model of another size sees as much of the picture.
std::vector<int64_t> resize_of_preset(const Sources& from, const std::array<int64_t, 2>& crop) {
  const ClipSteps& usual = from.preset.steps;
  if (crop[0] != crop[1]) {
    fail(
        "the preset {} is for square crops, and cannot say how frames become {}x{}; add --resize, "
        "such as --resize {}x{} to squeeze the whole picture into that",
        from.preset.name, crop[0], crop[1], crop[0], crop[1]);
  }
  const int64_t side = crop[0];
  if (usual.resize.empty()) return {side};
  const double share = static_cast<double>(side) / static_cast<double>(usual.resize[0]);
  if (share >= kLeastCropShare && share <= 1) return usual.resize;
  std::vector<int64_t> resize = usual.resize;
  for (int64_t& each : resize) each = ceil_div(each * side, usual.crop[0]);
  const std::vector<std::string> others = other_presets_for(from.preset, side);
  if (resize.size() == 1 || others.empty()) return resize;
  fail(
      "{}, but the preset {} is for crops of {} and would stretch the picture; for {} there is "
      "--preset {}, or add --resize {}x{} if it was trained so",
      from.takes(), from.preset.name, usual.crop[0], side, join(others, " or "), resize[0],
      resize[1]);
}

void choose_resize(const Sources& from, ClipRecipe& recipe) {
  recipe.resample = from.step(&ClipSteps::resample).value_or(Resample::kBilinear);
  recipe.resize =
      from.given.resize.empty() ? resize_of_preset(from, recipe.crop) : from.given.resize;
  const bool fits = recipe.resize.size() == 1
                        ? std::ranges::min(recipe.crop) <= recipe.resize[0]
                        : recipe.crop[0] <= recipe.resize[0] && recipe.crop[1] <= recipe.resize[1];
  if (fits) return;
  fail("a crop of {}x{} does not fit in frames resized to {}; give a larger --resize",
       recipe.crop[0], recipe.crop[1], to_text(recipe.resize));
}

// A model that takes bytes can only take the levels as they are, and normalises them itself.
void choose_levels(const Sources& from, ClipRecipe& recipe) {
  recipe.bgr = from.given.bgr;
  if (!from.takes_bytes()) {
    recipe.scale = *from.step(&ClipSteps::scale);
    recipe.mean = *from.step(&ClipSteps::mean);
    recipe.deviation = *from.step(&ClipSteps::deviation);
    return;
  }
  const ClipSteps& given = from.given;
  if (given.scale.value_or(1) == 1 && given.mean.value_or(recipe.mean) == recipe.mean &&
      given.deviation.value_or(recipe.deviation) == recipe.deviation)
    return;
  fail("{}, which holds only levels of 0 to 255; give --scale 1 --mean 0 --std 1", from.takes());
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

int64_t slow_frames(const Sources& from, const ClipRecipe& recipe, const ClipShape& slow) {
  if (slow['T'] == 0 && recipe.library == Library::kPySlowFast)
    return std::max(recipe.frames / kPySlowFastRatio, 1);
  if (slow['T'] > 0 && slow['T'] < recipe.frames) return slow['T'];
  fail(
      "{}, but two inputs must be SlowFast's, of which one has fewer frames; if they are, give "
      "each its --shape",
      from.takes());
}

Pathway pathway_of(const Sources& from, const ClipRecipe& recipe, const ClipShape& declared,
                   const ClipShape& fast) {
  const int64_t frames = &declared == &fast ? recipe.frames : slow_frames(from, recipe, declared);
  ClipShape shape = declared;
  shape['N'] = std::max<int64_t>(fast['N'], 1);
  if (shape.extents.size() == 6) shape['V'] = std::max<int64_t>(fast['V'], 1);
  shape['C'] = 3;
  shape['T'] = frames;
  shape['H'] = recipe.crop[0];
  shape['W'] = recipe.crop[1];
  const auto agrees = [](int64_t stated, int64_t made) { return stated == 0 || stated == made; };
  if (!std::ranges::equal(declared.extents, shape.extents, agrees)) {
    fail(
        "{}, but the recipe makes {}; check --preset, --frames and --crop, or give the model "
        "--shape",
        from.takes(), to_text(shape.extents));
  }
  return {shape, spread(recipe.library, frames, recipe.frames), from.takes_bytes()};
}

std::string numbers_text(const PerColour& numbers) {
  return text("{:g},{:g},{:g}", numbers[0], numbers[1], numbers[2]);
}

}  // namespace

ClipRecipe clip_recipe(const ClipSettings& settings, const std::string& model,
                       const Signature& signature) {
  if (signature.inputs.empty()) fail("\"{}\" has no inputs", model);
  Sources from = {model, signature, parse_clip_steps(settings), {}};
  for (const Preset& preset : presets()) {
    if (preset.name == from.given.preset) from.preset = preset;
  }
  std::vector<ClipShape> shapes;
  for (const Port& port : signature.inputs)
    shapes.push_back(clip_shape(model, signature, port, from.given.layout));
  const bool first_is_fast = shapes.back()['T'] > 0 && shapes[0]['T'] > shapes.back()['T'];
  const ClipShape& fast = first_is_fast ? shapes[0] : shapes.back();

  const ClipSteps& usual = from.preset.steps;
  ClipRecipe recipe = {.preset = from.preset.name,
                       .library = from.preset.library,
                       .crops = from.step(&ClipSteps::crops).value_or(1),
                       .averages_logits = from.given.averages_logits};
  recipe.frames = from.given.frames.value_or(fast['T'] > 0 ? fast['T'] : usual.frames.value_or(0));
  const int64_t usual_side = usual.crop.empty() ? 0 : usual.crop[0];
  recipe.crop = {fast['H'] > 0 ? fast['H'] : usual_side, fast['W'] > 0 ? fast['W'] : usual_side};
  if (!from.given.crop.empty()) recipe.crop = {from.given.crop.front(), from.given.crop.back()};
  check_nothing_is_missing(from, recipe);
  for (const ClipShape& shape : shapes)
    recipe.pathways.push_back(pathway_of(from, recipe, shape, fast));
  choose_sampling(from, recipe, fast['V']);
  choose_resize(from, recipe);
  choose_levels(from, recipe);
  return recipe;
}

std::vector<std::pair<std::string, std::string>> ClipRecipe::steps() const {
  std::string sampling = std::to_string(frames);
  if (interval == kSpread) sampling += ", spread evenly";
  if (interval > 1) sampling += text(", one in {}", interval);
  if (fps > 0) sampling += text(", at {:g} a second", fps);
  for (const Pathway& pathway : pathways) {
    if (std::ssize(pathway.frames) < frames)
      sampling += text("; {} for the slow input", pathway.frames.size());
  }
  const std::string size = resize.size() == 1 ? text("the short side to {}", resize[0])
                                              : text("to {}x{}", resize[0], resize[1]);
  const std::string levels = pathways[0].takes_bytes
                                 ? "as bytes of 0 to 255"
                                 : text("divided by {:g}, less {}, divided by {}", scale,
                                        numbers_text(mean), numbers_text(deviation));
  return {{"preset", preset.empty() ? "none" : preset},
          {"frames", sampling},
          {"resize", text("{}, {}", size, resample_names()[static_cast<int>(resample)])},
          {"crop", text("{}x{}, {}", crop[0], crop[1],
                        crops == 1 ? "at the centre" : "three along the long side")},
          {"levels", text("{}, {}", bgr ? "BGR" : "RGB", levels)},
          {"layout", pathways[0].shape.layout}};
}

}  // namespace cuboid
