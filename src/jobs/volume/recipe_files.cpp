#include "jobs/volume/recipe_files.hpp"

#include "base/parse.hpp"
#include "jobs/arrays/typed_json.hpp"
#include "runtime/engine_file.hpp"

namespace cuboid {
namespace {

constexpr int kRecipeFormat = 1;

// As the flag would be typed.
std::string spelling(const nlohmann::json& value) {
  if (value.is_string()) return std::string(trimmed(value.get_ref<const std::string&>()));
  if (!value.is_array()) return value.dump();
  std::vector<std::string> parts;
  for (const auto& item : value) parts.push_back(spelling(item));
  return join(parts, !value.empty() && value[0].is_string() ? "/" : ",");
}

RecipeDocument document_of(const nlohmann::json& root) {
  if (!root.is_object()) fail("it must be a JSON object, such as {{\"intensity\": \"zscore\"}}");
  RecipeDocument document;
  const std::vector<std::string> keys = recipe_keys();
  if (root.contains("format") && root["format"] != kRecipeFormat) {
    fail(ErrorKind::kUnsupported, "it has format {}, and this cuboid reads {}; update cuboid",
         root["format"].dump(), kRecipeFormat);
  }
  for (const auto& [typed, value] : root.items()) {
    const std::string key(trimmed(typed));
    if (key == "labels") {
      document.names = label_names_of(value);
    } else if (std::ranges::count(keys, key) > 0) {
      document.settings[key] = spelling(value);
    } else if (key != "format") {
      fail("\"{}\" is not one of its keys, which are format, labels, {}{}", key, join(keys, ", "),
           root.contains("configurations") ? "; give nnU-Net's plans with --plans" : "");
    }
  }
  document.parsed();
  return document;
}

RecipeDocument read_recipe(const std::string& content, const std::string& path) {
  try {
    return document_of(parse_typed_json(content));
  } catch (const Error& error) {
    fail(error.kind(), "cannot read the recipe of \"{}\": {}", path, error.what());
  }
}

void lay_over(RecipeDocument& lower, const RecipeDocument& upper) {
  for (const auto& [key, value] : upper.settings) lower.settings[key] = value;
  if (!upper.names.empty()) lower.names = upper.names;
}

RecipeDocument stored_recipe(const std::string& model) {
  const std::string stored = is_engine_file(model) ? read_engine_file(model).recipe : "";
  return stored.empty() ? RecipeDocument{} : read_recipe(stored, model);
}

Recipe only_key(const RecipeDocument& document, std::string_view key) {
  Recipe recipe;
  if (const auto found = document.settings.find(key); found != document.settings.end())
    set_in_recipe(recipe, key, found->second);
  return recipe;
}

}  // namespace

Recipe RecipeDocument::parsed() const {
  Recipe recipe;
  for (const auto& [key, value] : settings) {
    try {
      set_in_recipe(recipe, key, value);
    } catch (const Error& expected) {
      fail("\"{}\" is \"{}\", but takes {}", key, value, expected.what());
    }
  }
  return recipe;
}

std::string RecipeDocument::to_text() const {
  if (settings.empty() && names.empty()) return "";
  std::vector<std::string> lines = {text("  \"format\": {}", kRecipeFormat)};
  for (const auto& [key, value] : settings) {
    lines.push_back(text("  {}: {}", json_string(key), json_string(value)));
  }
  std::vector<std::string> labels;
  for (const auto& [label, name] : names) {
    labels.push_back(text("    \"{}\": {}", label, json_string(name)));
  }
  if (!names.empty()) lines.push_back(text("  \"labels\": {{\n{}\n  }}", join(labels, ",\n")));
  return text("{{\n{}\n}}\n", join(lines, ",\n"));
}

RecipeDocument gather_recipe(const std::string& model, const RecipeSources& sources) {
  RecipeDocument document = stored_recipe(model);
  if (!sources.plans.empty()) {
    lay_over(document, read_nnunet_plans(sources));
  } else if (!sources.dataset.empty() || !sources.configuration.empty()) {
    fail("--dataset and --configuration go with nnU-Net's plans; add --plans plans.json");
  }
  if (!sources.file.empty()) {
    lay_over(document, read_recipe(read_typed_text(sources.file), sources.file));
  }
  lay_over(document, {sources.flags,
                      sources.labels.empty() ? LabelNames{} : read_label_names(sources.labels)});
  return document;
}

void check_same_preparation(const std::string& model, const RecipeDocument& recipe,
                            const std::string& other, const RecipeSources& sources) {
  if (stored_recipe(other).settings.empty()) return;
  const RecipeDocument others = gather_recipe(other, sources);
  for (const char* key :
       {"orient", "axes", "crop-nonzero", "spacing", "intensity", "size", "rule", "regions"}) {
    if (only_key(recipe, key) == only_key(others, key)) continue;
    fail(
        "the recipes of \"{}\" and \"{}\" differ in \"{}\", but an ensemble has one recipe; "
        "segment with each, and average their --logits, or give --{} for both",
        model, other, key, key);
  }
}

}  // namespace cuboid
