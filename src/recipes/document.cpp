#include "recipes/document.hpp"

#include <nlohmann/json.hpp>

#include "base/checked.hpp"
#include "base/json.hpp"
#include "base/parse.hpp"
#include "runtime/engine_file.hpp"

namespace cuboid {
namespace {

using nlohmann::json;

constexpr int kRecipeFormat = 2;

bool lists_steps(std::string_view key) { return key == "steps" || key == "cleanup"; }

// As the flag would be typed.
std::string spelling(const json& value, bool are_steps = false) {
  if (value.is_string()) return std::string(trimmed(value.get_ref<const std::string&>()));
  if (!value.is_array()) return value.dump();
  std::vector<std::string> parts;
  for (const auto& item : value) parts.push_back(spelling(item));
  if (are_steps) return parts.empty() ? "none" : join(parts, "; ");
  return join(parts, parts.empty() || number<double>(parts[0]) ? "," : "/");
}

RecipeSettings settings_of(const json& object) {
  if (!object.is_object()) fail("it must be a JSON object, such as {{\"intensity\": \"zscore\"}}");
  RecipeSettings settings;
  for (const auto& [key, value] : object.items()) {
    if (!settings.emplace(trimmed(key), spelling(value, lists_steps(trimmed(key)))).second)
      fail("it gives \"{}\" twice; keep one", trimmed(key));
  }
  return settings;
}

// Format 1 numbered three axes even for a 2-D model. Counted from the last, they are the same ones.
std::string mirror_from_format_1(const std::string& axes) {
  if (axes == "true" || axes == "false") return axes;
  std::vector<std::string> parts;
  for (const double axis : finite_numbers(axes, "\"mirror\" takes axes, such as 0,2"))
    parts.push_back(text("{}", axis >= 0 && axis < 3 ? axis - 3 : axis));
  return join(parts, ",");
}

void upgrade_from_format_1(RecipeDocument& document) {
  RecipeSettings& scan = document.scan;
  const auto uses = [&](const char* key) { return scan.contains(key) && scan[key] != "none"; };
  document.scan_defaults = {{"axes", "kji"}, {"intensity", "none"}};
  document.names_may_be_partial = true;
  if (uses("spacing") || uses("orient")) scan.emplace("reader", "sform");
  if (uses("size")) scan.emplace("crop-to-size", "true");
  if (uses("mirror")) scan["mirror"] = mirror_from_format_1(scan["mirror"]);
}

// Frames were torchvision's, and grew only for a model that they were too small for.
RecipeSettings clip_of_format_1(const Signature& signature) {
  constexpr int64_t kHeight = 128;
  constexpr int64_t kWidth = 171;
  constexpr int64_t kCrop = 112;
  if (signature.inputs.empty() || signature.inputs[0].type.rank() != 5) return {};
  const Shape& shape = signature.inputs[0].type.shape;
  if (shape[1] != 3 && shape[4] != 3) return {};
  const auto crop = [&](int side) {
    const Dim& extent = shape[(shape[1] == 3 ? 3 : 2) + side];
    return extent.is_constant() ? extent.value() : kCrop;
  };
  const int64_t side = crop(0) <= kHeight && crop(1) <= kWidth ? kCrop : std::max(crop(0), crop(1));
  return {{"preset", "torchvision"},
          {"layout", shape[1] == 3 ? "NCTHW" : "NTHWC"},
          {"resize", text("{}x{}", ceil_div(checked_multiply(kHeight, side), kCrop),
                          ceil_div(checked_multiply(kWidth, side), kCrop))}};
}

RecipeDocument document_of(const json& root, bool is_inner = false) {
  RecipeDocument document{.scan = settings_of(root)};
  const auto take = [&](const char* key, const std::string& absent) {
    const auto found = document.scan.extract(key);
    return found ? found.mapped() : absent;
  };
  const std::string format = take("format", std::to_string(kRecipeFormat));
  const std::optional<double> version = number<double>(format);
  if (version != 1 && version != kRecipeFormat) {
    fail(ErrorKind::kUnsupported, "it has format {}, and this cuboid reads 1 to {}; update cuboid",
         format, kRecipeFormat);
  }
  for (const auto& [key, value] : root.items()) {
    if (trimmed(key) == "labels") document.names = label_names_of(value);
    if (trimmed(key) == "clip") document.clip = settings_of(value);
    if (trimmed(key) == "previous") document.previous = {document_of(value, true)};
    if (trimmed(key) != "parts") continue;
    if (!value.is_array()) fail("its \"parts\" must be a list of recipes");
    for (const json& part : value) document.parts.push_back(document_of(part, true));
  }
  for (const char* key : {"labels", "clip", "previous", "parts"}) document.scan.erase(key);
  document.names_may_be_partial = take("partial-labels", "false") == "true";
  const auto has = [&](const char* key, const char* letters) {
    return document.scan.contains(key) &&
           document.scan[key].find_first_of(letters) != std::string::npos;
  };
  if (!is_inner && !root.contains("format") && has("mirror", "012") && has("window", "x,:") &&
      finite_numbers(document.scan["window"], "\"window\" takes extents, such as 96x96").size() ==
          2) {
    fail(
        "it has no \"format\", on which the meaning of \"mirror\" depends in 2-D; add \"format\": "
        "2 if it counts the model's own two axes, or 1 if it counts three");
  }
  if (version == 1) upgrade_from_format_1(document);
  return document;
}

void add_members(Json& root, const RecipeDocument& document) {
  RecipeSettings all = document.scan;
  all.insert(document.scan_defaults.begin(), document.scan_defaults.end());
  for (const auto& [key, value] : all) {
    root[key] = value;
    if (!lists_steps(key) || value == "none") continue;
    root[key] = Json::array();
    for (const std::string_view step : split(value, ';')) root[key].push_back(trimmed(step));
  }
  for (const auto& [key, value] : document.clip) root["clip"][key] = value;
  for (const RecipeDocument& stage : document.previous) add_members(root["previous"], stage);
  for (const RecipeDocument& part : document.parts) add_members(root["parts"].emplace_back(), part);
  if (document.names.empty()) return;
  if (document.names_may_be_partial) root["partial-labels"] = true;
  // Appended as they are, since an ordered object searches all its keys for each new one.
  Json::object_t labels;
  for (const auto& [label, name] : document.names) labels.push_back({std::to_string(label), name});
  root["labels"] = std::move(labels);
}

// What is about the scan or about the effort, and not about one network.
RecipeSettings for_every_stage(const RecipeSettings& settings) {
  RecipeSettings shared;
  for (const char* key : {"reader", "orient", "mirror", "overlap", "blend"}) {
    if (const auto found = settings.find(key); found != settings.end()) shared.insert(*found);
  }
  return shared;
}

}  // namespace

void RecipeDocument::lay_over(const RecipeDocument& upper) {
  for (const auto& [key, value] : upper.scan) scan[key] = value;
  if (previous.empty()) {
    previous = upper.previous;
  } else {
    previous[0].lay_over({.scan = for_every_stage(upper.scan)});
    if (!upper.previous.empty()) previous[0].lay_over(upper.previous[0]);
  }
  if (!upper.parts.empty()) {
    parts = upper.parts;
  } else {
    for (RecipeDocument& part : parts) part.lay_over({.scan = for_every_stage(upper.scan)});
  }
  if (upper.clip.contains("preset")) clip.clear();  // its steps are all new
  for (const auto& [key, value] : upper.clip) clip[key] = value;
  scan_defaults.insert(upper.scan_defaults.begin(), upper.scan_defaults.end());
  if (upper.names.empty()) return;
  names = upper.names;
  names_may_be_partial = upper.names_may_be_partial;
}

std::string RecipeDocument::to_text() const {
  Json root = {{"format", kRecipeFormat}};
  add_members(root, *this);
  return root.size() == 1 ? "" : root.dump(2, ' ', false, json::error_handler_t::replace) + "\n";
}

RecipeDocument parse_recipe(const std::string& content) { return document_of(parse_json(content)); }

RecipeDocument stored_recipe(const EngineFile& file, const std::string& model) {
  try {
    RecipeDocument document = file.recipe.empty() ? RecipeDocument{} : parse_recipe(file.recipe);
    if (file.format > 1) return document;
    // Both jobs had defaults then, which an engine did not have to store.
    if (file.recipe.empty()) upgrade_from_format_1(document);
    document.clip = clip_of_format_1(file.signature);
    return document;
  } catch (const Error& error) {
    fail(error.kind(), "cannot read the recipe of \"{}\": {}", model, error.what());
  }
}

}  // namespace cuboid
