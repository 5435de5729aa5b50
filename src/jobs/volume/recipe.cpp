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
    fail("i, j and k in the model's order: kji (the file's), ijk, or another");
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

std::array<bool, 3> mirrored_axes(std::string_view value) {
  constexpr const char* kForm = "true, false, or the model's spatial axes, such as 0,2";
  if (value == "true") return {true, true, true};
  std::array<bool, 3> mirrored = {};
  if (value == "false") return mirrored;
  for (const double axis : finite_numbers(value, kForm)) {
    if (axis != 0 && axis != 1 && axis != 2) fail("{}", kForm);
    mirrored[static_cast<int>(axis)] = true;
  }
  return mirrored;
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
    {"axes", [](auto& recipe, auto value) { recipe.axes = axis_order(value); }},
    {"crop-nonzero", [](auto& recipe, auto value) { recipe.crop_nonzero = flag(value); }},
    {"intensity", [](auto& recipe, auto value) { recipe.intensity = intensity_rules(value); }},
    {"spacing", [](auto& recipe, auto value) { recipe.spacing = spacing(value); }},
    {"size", [](auto& recipe, auto value) { recipe.size = size(value); }},
    {"window", [](auto& recipe, auto value) { recipe.window = window(value); }},
    {"rule", [](auto& recipe, auto value) { recipe.rule = choice<Rule>(value, {"monai", "nnunet"}); }},
    {"overlap", [](auto& recipe, auto value) { recipe.overlap = overlap(value); }},
    {"blend", [](auto& recipe, auto value) {
       recipe.blend = choice<Blending>(value, {"constant", "gaussian"}); }},
    {"mirror", [](auto& recipe, auto value) { recipe.mirror = mirrored_axes(value); }},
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

}  // namespace cuboid
