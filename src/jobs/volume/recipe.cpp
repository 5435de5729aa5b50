#include "jobs/volume/recipe.hpp"

#include <cmath>

#include "base/parse.hpp"

namespace cuboid {
namespace {

std::string orientation(std::string_view value) {
  if (value == "none") return "";
  std::string letters;
  for (const unsigned char letter : value) letters += static_cast<char>(std::toupper(letter));
  for (const char* pair : {"LR", "PA", "IS"}) {
    if (letters.size() != 3 || letters.find_first_of(pair) == std::string::npos) {
      fail("one letter each of L or R, P or A, and I or S, such as RAS or LIA; or none");
    }
  }
  return letters;
}

std::string axis_order(std::string_view value) {
  if (!std::ranges::is_permutation(value, std::string_view("ijk"))) {
    fail("i, j and k in the model's order: ijk as in MONAI, kji as in nnU-Net, or another");
  }
  return std::string(value);
}

Intensity intensity_rule(std::string_view value) {
  constexpr const char* kForm =
      "none, minmax, minmax:LOW,HIGH, zscore, zscore:nonzero, zscore:mask, zscore:MEAN,DEVIATION, "
      "divide:D, ct:LOW,HIGH or ct:LOW,HIGH,MEAN,DEVIATION; or one for each channel, with / "
      "between them";
  const std::vector<std::string_view> plain = {"none", "minmax", "zscore", "zscore:nonzero",
                                               "zscore:mask"};
  if (const auto found = std::ranges::find(plain, value); found != plain.end()) {
    return {.kind = static_cast<Intensity::Kind>(found - plain.begin())};
  }
  const std::vector<double> numbers = finite_numbers(value.substr(value.find(':') + 1), kForm);
  Intensity rule{.kind = Intensity::Kind::kFixed};
  if (value.starts_with("divide:") && numbers.size() == 1) {
    rule.divisor = numbers[0];
  } else if (value.starts_with("zscore:") && numbers.size() == 2) {
    rule.shift = numbers[0];
    rule.divisor = numbers[1];
  } else if (value.starts_with("minmax:") && numbers.size() == 2 && numbers[0] < numbers[1]) {
    rule = {.kind = Intensity::Kind::kMinMax, .range = {numbers[0], numbers[1]}};
  } else if (value.starts_with("ct:") && (numbers.size() == 2 || numbers.size() == 4) &&
             numbers[0] <= numbers[1]) {
    rule.bounds = {numbers[0], numbers[1]};
    rule.shift = numbers.size() == 2 ? numbers[0] : numbers[2];
    rule.divisor = numbers.size() == 2 ? numbers[1] - numbers[0] : numbers[3];
  } else {
    fail("{}", kForm);
  }
  if (rule.divisor <= 0) fail("a divisor, range or deviation above 0");
  return rule;
}

std::vector<Intensity> intensity_rules(std::string_view value) {
  constexpr std::string_view kPooled = ":pooled";
  const bool is_pooled = value.ends_with(kPooled);
  if (is_pooled) value.remove_suffix(kPooled.size());
  std::vector<Intensity> rules;
  for (const std::string_view each : split(value, '/'))
    rules.push_back(intensity_rule(trimmed(each)));
  if (!is_pooled) return rules;
  if (rules.size() != 1 || rules[0].kind == Intensity::Kind::kNone ||
      rules[0].kind == Intensity::Kind::kFixed)
    fail(":pooled only after one rule that measures the scan, such as minmax or zscore");
  rules[0].is_pooled = true;
  return rules;
}

template <typename T>
std::array<T, 3> triple(const std::vector<T>& values, const char* form) {
  if (values.size() == 1) return {values[0], values[0], values[0]};
  if (values.size() != 3) fail("{}", form);
  return {values[0], values[1], values[2]};
}

std::array<double, 3> spacing(std::string_view value) {
  constexpr const char* kForm = "millimetres, such as 1.5 or 3x1x1; 0 keeps an axis as it is";
  if (value == "none") return {};
  const std::array<double, 3> millimetres = triple(finite_numbers(value, kForm), kForm);
  if (std::ranges::min(millimetres) < 0) fail("{}", kForm);
  return millimetres;
}

std::optional<Foreground> foreground(std::string_view value) {
  constexpr const char* kForm = "a margin in voxels, such as 0, 10x10x2 or 10:pad; or none";
  constexpr std::string_view kPad = ":pad";
  constexpr double kWidestMargin = 4096;
  if (value == "none") return std::nullopt;
  Foreground box{.pads = value.ends_with(kPad)};
  if (box.pads) value.remove_suffix(kPad.size());
  const std::array<double, 3> voxels = triple(finite_numbers(value, kForm), kForm);
  for (int axis = 0; axis < 3; ++axis) {
    if (voxels[axis] < 0 || voxels[axis] > kWidestMargin ||
        voxels[axis] != std::floor(voxels[axis]))
      fail("{}", kForm);
    box.margin[axis] = static_cast<int64_t>(voxels[axis]);
  }
  return box;
}

std::optional<std::array<int64_t, 3>> size(std::string_view value) {
  constexpr const char* kForm = "voxels, such as 256 or 160x256x256";
  if (value == "none") return std::nullopt;
  return triple(positive_integers(value, kForm), kForm);
}

std::vector<int64_t> window(std::string_view value) {
  constexpr const char* kForm = "voxels, such as 96, 64x128x128, or 512x512 for a 2-D model";
  if (value == "none") return {};
  std::vector<int64_t> extents = positive_integers(value, kForm);
  if (extents.size() > 3) fail("{}", kForm);
  if (extents.size() == 1) extents.resize(3, extents[0]);
  return extents;
}

double overlap(std::string_view value) {
  const double share = number<double>(value).value_or(NAN);
  if (!(share >= 0 && share < 1)) fail("a share of the window, from 0 to below 1");
  return share;
}

Mirrors mirrors(std::string_view value) {
  constexpr const char* kForm = "true, false, or the model's spatial axes, such as 0,2";
  if (value == "true" || value == "false") return {.is_all = value == "true"};
  Mirrors listed;
  for (const double axis : finite_numbers(value, kForm)) {
    if (axis < -3 || axis > 2 || axis != std::floor(axis)) fail("{}", kForm);
    listed.axes.push_back(static_cast<int>(axis));
  }
  return listed;
}

std::array<bool, 3> among_three(const Mirrors& mirrors, bool is_2d) {
  std::array<bool, 3> chosen = {mirrors.is_all, mirrors.is_all, mirrors.is_all};
  for (const int axis : mirrors.axes) {
    if (is_2d && axis == 2) fail("--mirror names axis 2, but a 2-D model has the axes 0 and 1");
    chosen[axis + (axis < 0 ? 3 : static_cast<int>(is_2d))] = true;
  }
  if (is_2d) chosen[0] = false;
  return chosen;
}

ScoreKind score_kind_named(std::string_view value) {
  return static_cast<ScoreKind>(1 + choice<int>(value, {"logits", "probabilities", "labels"}));
}

std::vector<int> label_list(std::string_view value, const char* form) {
  if (value == "none") return {};
  std::vector<int> labels;
  const auto add_each = [&](std::string_view numbers) {
    for (const double label : finite_numbers(numbers, form)) {
      if (label < 0 || label > UINT16_MAX || label != std::floor(label)) fail("{}", form);
      labels.push_back(static_cast<int>(label));
    }
  };
  for (const std::string_view item : split(value, ',')) {
    const std::vector<std::string_view> ends = split(item, '-');
    if (ends.size() != 2) {
      add_each(item);
      continue;
    }
    const auto first = number<uint16_t>(trimmed(ends[0]));
    const auto last = number<uint16_t>(trimmed(ends[1]));
    if (!first || !last || *last < *first || labels.size() > UINT16_MAX) fail("{}", form);
    for (int label = *first; label <= *last; ++label) labels.push_back(label);
  }
  return labels;
}

// "crop-nonzero; spacing 1.5", as each step's name and value.
std::vector<std::pair<std::string_view, std::string_view>> named_steps(std::string_view value) {
  constexpr size_t kMostSteps = 256;
  std::vector<std::pair<std::string_view, std::string_view>> steps;
  if (value == "none") return steps;
  for (const std::string_view typed : split(value, ';')) {
    const std::string_view step = trimmed(typed);
    const size_t end = std::min(step.find(' '), step.size());
    if (!step.empty()) steps.emplace_back(step.substr(0, end), trimmed(step.substr(end)));
  }
  if (steps.size() > kMostSteps) fail("at most {} steps", kMostSteps);
  return steps;
}

// In the order of Step::Kind.
constexpr auto kStepNames =
    std::to_array<std::string_view>({"crop-to-labels", "truncate", "crop-nonzero", "spacing",
                                     "intensity", "crop-foreground", "label-channels", "size"});

std::string_view name_of(Step::Kind kind) { return kStepNames[static_cast<size_t>(kind)]; }

std::vector<Step> steps(std::string_view value) {
  std::vector<Step> steps;
  for (const auto& [name, own] : named_steps(value)) {
    const auto* found = std::ranges::find(kStepNames, name);
    if (found == kStepNames.end()) {
      fail("steps with ; between them, each one of {}",
           join({kStepNames.begin(), kStepNames.end()}, ", "));
    }
    steps.push_back({static_cast<Step::Kind>(found - kStepNames.begin()), std::string(own)});
    Recipe{}.at(steps.back());
  }
  // Scores go back to the scan in one interpolation, which could not undo two.
  if (std::ranges::count(steps, Step::Kind::kSpacing, &Step::kind) > 1) fail("spacing only once");
  return steps;
}

std::vector<Step> usual_steps(Rule rule) {
  return steps(
      text("crop-to-labels; truncate; crop-nonzero; {}; crop-foreground; label-channels; size",
           rule == Rule::kMonai ? "spacing; intensity" : "intensity; spacing"));
}

// A key that no step takes would be lost, and a step that has no value would do nothing.
void check_steps_match(const Recipe& recipe, const RecipeSettings& settings) {
  for (size_t i = 0; i < kStepNames.size(); ++i) {
    const auto key = settings.find(kStepNames[i]);
    const Step bare = {static_cast<Step::Kind>(i)};
    const bool is_taken = std::ranges::count(recipe.steps, bare) > 0;
    const bool is_switch =
        bare.kind == Step::Kind::kCropNonzero || bare.kind == Step::Kind::kTruncate;
    if (key == settings.end() && is_taken && !is_switch) {
      fail("the step \"{0}\" has no value; put one after its name, or give --{0}", kStepNames[i]);
    }
    if (key == settings.end() || is_taken || key->second == "false") continue;
    if (key->second == "none" && std::ranges::count(recipe.steps, bare.kind, &Step::kind) == 0)
      continue;
    fail("\"{0}\" is \"{1}\", but \"steps\" has no bare \"{0}\" to take that; change the steps",
         key->first, key->second);
  }
}

std::vector<Cleanup> cleanup(std::string_view value) {
  constexpr const char* kForm =
      "steps with ; between them: keep-largest LABELS, drop-small ML[:LABELS] or keep-labels "
      "LABELS";
  std::vector<Cleanup> steps;
  for (const auto& [name, own] : named_steps(value)) {
    if (name == "drop-small") {
      const size_t colon = own.find(':');
      const double ml = number<double>(trimmed(own.substr(0, colon))).value_or(NAN);
      if (!(ml >= 0)) fail("{}", kForm);
      steps.push_back({.kind = Cleanup::Kind::kDropSmall, .ml = ml});
      if (colon != std::string_view::npos)
        steps.back().labels = label_list(own.substr(colon + 1), kForm);
    } else if (name == "keep-largest" || name == "keep-labels") {
      steps.push_back(
          {name == "keep-labels" ? Cleanup::Kind::kKeepLabels : Cleanup::Kind::kKeepLargest,
           label_list(own, kForm)});
    } else {
      fail("{}", kForm);
    }
  }
  return steps;
}

double margin(std::string_view value) {
  const double millimetres = number<double>(value).value_or(NAN);
  if (!(millimetres >= 0 && millimetres <= 1e6)) fail("millimetres, from 0");
  return millimetres;
}

struct Key {
  std::string_view name;
  void (*set)(Recipe& recipe, std::string_view value);
};

// Stored recipes use these names and values, so they must keep their meaning.
// clang-format off
constexpr auto kKeys = std::to_array<Key>({
    {"orient", [](auto& recipe, auto value) { recipe.orient = orientation(value); }},
    {"reader", [](auto& recipe, auto value) {
       recipe.reader = choice<Reader>(value, {"monai", "simpleitk", "nibabel", "sform"}); }},
    {"axes", [](auto& recipe, auto value) { recipe.axes = axis_order(value); }},
    {"crop-to-labels", [](auto& recipe, auto value) {
       recipe.crop_labels = label_list(value, "labels of the previous stage, such as 1,2"); }},
    {"crop-margin", [](auto& recipe, auto value) { recipe.crop_margin = margin(value); }},
    {"truncate", [](auto& recipe, auto value) { recipe.truncates = flag(value); }},
    {"crop-nonzero", [](auto& recipe, auto value) { recipe.crop_nonzero = flag(value); }},
    {"intensity", [](auto& recipe, auto value) { recipe.intensity = intensity_rules(value); }},
    {"spacing", [](auto& recipe, auto value) { recipe.spacing = spacing(value); }},
    {"resampler", [](auto& recipe, auto value) {
       recipe.resampler = choice<Resampler>(value, {"monai", "nnunet", "nnunet-torch", "zoom"}); }},
    {"thick-slices", [](auto& recipe, auto value) {
       recipe.interpolates_thick_slices = choice<int>(value, {"nearest", "interpolate"}) == 1; }},
    {"crop-foreground", [](auto& recipe, auto value) { recipe.crop_foreground = foreground(value); }},
    {"label-channels", [](auto& recipe, auto value) {
       recipe.label_channels = label_list(value, "labels of the previous stage, such as 1,2"); }},
    {"steps", [](auto& recipe, auto value) { recipe.steps = steps(value); }},
    {"size", [](auto& recipe, auto value) { recipe.size = size(value); }},
    {"crop-to-size", [](auto& recipe, auto value) { recipe.crop_to_size = flag(value); }},
    {"window", [](auto& recipe, auto value) { recipe.window = window(value); }},
    {"pad", [](auto& recipe, auto value) {
       recipe.pads_with_edges = choice<int>(value, {"zeros", "edges"}) == 1; }},
    {"rule", [](auto& recipe, auto value) { recipe.rule = choice<Rule>(value, {"monai", "nnunet"}); }},
    {"overlap", [](auto& recipe, auto value) { recipe.overlap = overlap(value); }},
    {"blend", [](auto& recipe, auto value) {
       recipe.blend = choice<Blending>(value, {"constant", "gaussian"}); }},
    {"sums", [](auto& recipe, auto value) {
       recipe.sums_in_halves = choice<int>(value, {"fp32", "fp16"}) == 1; }},
    {"mirror", [](auto& recipe, auto value) { recipe.mirror = mirrors(value); }},
    {"allowed-mirrors", [](auto& recipe, auto value) { recipe.allowed_mirrors = mirrors(value); }},
    {"scores", [](auto& recipe, auto value) { recipe.scores = score_kind_named(value); }},
    {"threshold", [](auto& recipe, auto value) { recipe.threshold = finite_number(value); }},
    {"regions", [](auto& recipe, auto value) {
       recipe.regions = label_list(value, "a label for each output channel, such as 1,2,3"); }},
    {"region-order", [](auto& recipe, auto value) {
       recipe.region_order = label_list(value, "each output channel once, such as 1,0,2"); }},
    {"invert", [](auto& recipe, auto value) {
       recipe.inverted =
           choice<Inverted>(value, {"none", "scores", "probabilities", "labels", "cleaned-labels"}); }},
    {"cleanup", [](auto& recipe, auto value) { recipe.cleanup = cleanup(value); }},
    {"neighbours", [](auto& recipe, auto value) {
       recipe.joins_corners = choice<int>(value, {"6", "26"}) == 1; }},
    {"relabel", [](auto& recipe, auto value) {
       recipe.relabel = label_list(value, "what the labels from 1 become, such as 25-50"); }},
    {"network", [](auto& recipe, auto value) { recipe.network = integer_between(value, 0, 63); }},
});
// clang-format on

}  // namespace

std::vector<std::string> recipe_keys() {
  std::vector<std::string> names;
  for (const Key& key : kKeys) names.emplace_back(key.name);
  return names;
}

void set_in_recipe(Recipe& recipe, std::string_view key, std::string_view value) {
  const auto* found = std::ranges::find(kKeys, key, &Key::name);
  expect(found != kKeys.end(), "a recipe's key is known");
  found->set(recipe, value);
}

Recipe recipe_of(const RecipeSettings& settings) {
  Recipe recipe;
  for (const auto& [key, value] : settings) {
    if (std::ranges::count(kKeys, key, &Key::name) == 0) {
      fail(
          "\"{}\" is not one of a recipe's keys, which are format, labels, clip, previous, parts, "
          "{}",
          key, join(recipe_keys(), ", "));
    }
    try {
      set_in_recipe(recipe, key, value);
    } catch (const Error& expected) {
      fail("\"{}\" is \"{}\", but takes {}", key, value, expected.what());
    }
  }
  if (settings.contains("rule") && !settings.contains("reader"))
    recipe.reader = recipe.rule == Rule::kMonai ? Reader::kMonai : Reader::kSimpleItk;
  if (!settings.contains("steps")) {
    recipe.steps = usual_steps(recipe.rule);
  } else {
    // A switch is on wherever the steps name it.
    recipe.crop_nonzero |= !settings.contains("crop-nonzero");
    recipe.truncates |= !settings.contains("truncate");
  }
  return recipe;
}

Recipe whole_recipe_of(const RecipeSettings& settings) {
  Recipe recipe = recipe_of(settings);
  if (settings.contains("steps")) check_steps_match(recipe, settings);
  return recipe;
}

Recipe Recipe::at(const Step& step) const {
  Recipe own = *this;
  if (!step.value.empty()) set_in_recipe(own, name_of(step.kind), step.value);
  return own;
}

bool Recipe::takes_previous_labels() const {
  return added_channels() > 0 || std::ranges::any_of(steps, [&](const Step& step) {
           return step.kind == Step::Kind::kCropToLabels && !at(step).crop_labels.empty();
         });
}

int64_t Recipe::added_channels() const {
  int64_t count = 0;
  for (const Step& step : steps) {
    if (step.kind == Step::Kind::kLabelChannels) count += std::ssize(at(step).label_channels);
  }
  return count;
}

std::array<bool, 3> Recipe::mirrored() const {
  const bool is_2d = window.size() == 2;
  const std::array<bool, 3> allowed = among_three(allowed_mirrors, is_2d);
  if (mirror.is_all) return allowed;
  const std::array<bool, 3> asked = among_three(mirror, is_2d);
  for (int axis = 0; axis < 3; ++axis) {
    if (!asked[axis] || allowed[axis]) continue;
    fail(
        "--mirror names axis {}, which the model was not trained to mirror; leave --mirror out, or "
        "give its training's axes with --allowed-mirrors",
        axis - static_cast<int>(is_2d));
  }
  return asked;
}

}  // namespace cuboid
