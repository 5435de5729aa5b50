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
      "none, minmax, zscore, zscore:nonzero, zscore:mask, divide:D, ct:LOW,HIGH or "
      "ct:LOW,HIGH,MEAN,DEVIATION; or one for each channel, with / between them";
  const std::vector<std::string_view> plain = {"none", "minmax", "zscore", "zscore:nonzero",
                                               "zscore:mask"};
  if (const auto found = std::ranges::find(plain, value); found != plain.end()) {
    return {.kind = static_cast<Intensity::Kind>(found - plain.begin())};
  }
  const std::vector<double> numbers = finite_numbers(value.substr(value.find(':') + 1), kForm);
  Intensity rule{.kind = Intensity::Kind::kFixed};
  if (value.starts_with("divide:") && numbers.size() == 1) {
    rule.divisor = numbers[0];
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
  std::vector<Intensity> rules;
  for (const std::string_view each : split(value, '/'))
    rules.push_back(intensity_rule(trimmed(each)));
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

std::vector<int> regions(std::string_view value) {
  constexpr const char* kForm = "a label for each output channel, such as 1,2,3";
  if (value == "none") return {};
  std::vector<int> labels;
  for (const double label : finite_numbers(value, kForm)) {
    if (label < 0 || label > UINT16_MAX || label != std::floor(label)) fail("{}", kForm);
    labels.push_back(static_cast<int>(label));
  }
  return labels;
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
    {"crop-nonzero", [](auto& recipe, auto value) { recipe.crop_nonzero = flag(value); }},
    {"intensity", [](auto& recipe, auto value) { recipe.intensity = intensity_rules(value); }},
    {"spacing", [](auto& recipe, auto value) { recipe.spacing = spacing(value); }},
    {"size", [](auto& recipe, auto value) { recipe.size = size(value); }},
    {"crop-to-size", [](auto& recipe, auto value) { recipe.crop_to_size = flag(value); }},
    {"window", [](auto& recipe, auto value) { recipe.window = window(value); }},
    {"rule", [](auto& recipe, auto value) { recipe.rule = choice<Rule>(value, {"monai", "nnunet"}); }},
    {"overlap", [](auto& recipe, auto value) { recipe.overlap = overlap(value); }},
    {"blend", [](auto& recipe, auto value) {
       recipe.blend = choice<Blending>(value, {"constant", "gaussian"}); }},
    {"mirror", [](auto& recipe, auto value) { recipe.mirror = mirrors(value); }},
    {"allowed-mirrors", [](auto& recipe, auto value) { recipe.allowed_mirrors = mirrors(value); }},
    {"scores", [](auto& recipe, auto value) { recipe.scores = score_kind_named(value); }},
    {"threshold", [](auto& recipe, auto value) { recipe.threshold = finite_number(value); }},
    {"regions", [](auto& recipe, auto value) { recipe.regions = regions(value); }},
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
      fail("\"{}\" is not one of a recipe's keys, which are format, labels, clip, {}", key,
           join(recipe_keys(), ", "));
    }
    try {
      set_in_recipe(recipe, key, value);
    } catch (const Error& expected) {
      fail("\"{}\" is \"{}\", but takes {}", key, value, expected.what());
    }
  }
  if (settings.contains("rule") && !settings.contains("reader"))
    recipe.reader = recipe.rule == Rule::kMonai ? Reader::kMonai : Reader::kSimpleItk;
  return recipe;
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
