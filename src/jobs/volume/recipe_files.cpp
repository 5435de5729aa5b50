#include "jobs/volume/recipe_files.hpp"

#include "base/printable.hpp"
#include "builder/builder.hpp"
#include "recipes/typed_text.hpp"

namespace cuboid {
namespace {

RecipeDocument read_recipe(const std::string& path) {
  const std::string content = read_typed_text(path);
  try {
    RecipeDocument document = parse_recipe(content);
    if (document.scan.contains("configurations")) fail("it is nnU-Net's; give it with --plans");
    recipe_of(document.scan);
    return document;
  } catch (const Error& error) {
    fail(error.kind(), "cannot read the recipe of \"{}\": {}", path, error.what());
  }
}

RecipeSettings settings_of(const RecipeDocument& document) {
  RecipeSettings settings = document.scan;
  settings.insert(document.scan_defaults.begin(), document.scan_defaults.end());
  return settings;
}

Recipe only_key(const RecipeDocument& document, std::string_view key) {
  const RecipeSettings settings = settings_of(document);
  Recipe recipe;
  if (const auto found = settings.find(key); found != settings.end())
    set_in_recipe(recipe, key, found->second);
  return recipe;
}

}  // namespace

RecipeDocument gather_recipe(const std::string& model, const RecipeSources& sources) {
  RecipeDocument document = stored_recipe(model);
  if (!sources.plans.empty()) {
    document.lay_over(read_nnunet_plans(sources));
  } else if (!sources.dataset.empty() || !sources.configuration.empty()) {
    fail("--dataset and --configuration go with nnU-Net's plans; add --plans plans.json");
  }
  if (!sources.file.empty()) document.lay_over(read_recipe(sources.file));
  document.lay_over(
      {.scan = sources.flags,
       .names = sources.labels.empty() ? LabelNames{} : read_label_names(sources.labels)});
  if (!sources.plans.empty() && !document.scan.contains("mirror")) {
    fail(
        "nnU-Net mirrors as its trainer did, and \"{}\" is not in the results folder of a known "
        "trainer; add --mirror for all axes, --mirror=0,1 for some or --mirror=false, as "
        "inference_allowed_mirroring_axes in the checkpoint says",
        sources.plans);
  }
  recipe_of(document.scan);
  return document;
}

Recipe complete_recipe(const RecipeDocument& document) {
  const RecipeSettings settings = settings_of(document);
  std::vector<std::string> lines = {
      "a model does not say how its scans were prepared, and a guess would give wrong labels; give "
      "--recipe or --plans, or add"};
  if (!settings.contains("axes")) {
    lines.emplace_back(
        "  --axes ijk for a model from MONAI or nibabel, or --axes kji for one from nnU-Net or "
        "SimpleITK");
  }
  if (!settings.contains("intensity"))
    lines.emplace_back(
        "  --intensity zscore, minmax, ct:LOW,HIGH, divide:D or none, as in its training");
  if (lines.size() > 1) fail_with_lines(ErrorKind::kInvalid, lines);
  return recipe_of(settings);
}

void check_label_count(const RecipeDocument& document, const std::string& model,
                       const BuildOptions& options) {
  if (document.names.empty() || document.names_may_be_partial ||
      !recipe_of(document.scan).regions.empty())
    return;
  const std::vector<Port> outputs = peek_inputs(model, options).outputs;
  if (outputs.empty() || outputs[0].type.rank() < 5) return;
  const Shape& shape = outputs[0].type.shape;
  // Only a scan settles which end holds the classes, so the names may fit either.
  const int64_t classes = document.names.rbegin()->first + 1;
  const auto may_fit = [&](const Dim& extent) { return extent == classes || extent == 1; };
  const Dim& likely = shape[1].is_constant() ? shape[1] : shape.back();
  if (may_fit(shape[1]) || may_fit(shape.back()) || !likely.is_constant() ||
      !is_float(outputs[0].type.element))
    return;
  try {
    names_of_labels(document.names, likely.value());
  } catch (const Error& error) {
    fail("the labels do not fit \"{}\": {}", model, error.what());
  }
}

void note_score_kind(RecipeDocument& document, const std::string& model,
                     const BuildOptions& options) {
  if (!options.strip || document.scan.contains("scores")) return;
  const std::optional<Graph> graph = peek_graph(model, options);
  const ScoreKind kind = graph ? score_kind(*graph) : ScoreKind::kUnknown;
  if (kind != ScoreKind::kUnknown) document.scan["scores"] = name_of(kind);
}

void check_same_preparation(const std::string& model, const RecipeDocument& recipe,
                            const std::string& other, const RecipeSources& sources) {
  RecipeSettings own = stored_recipe(other).scan;
  own.erase("scores");
  if (own.empty()) return;
  const RecipeDocument others = gather_recipe(other, sources);
  for (const char* key : {"orient", "reader", "axes", "crop-nonzero", "spacing", "intensity",
                          "size", "rule", "regions"}) {
    if (only_key(recipe, key) == only_key(others, key)) continue;
    fail(
        "the recipes of \"{}\" and \"{}\" differ in \"{}\", but an ensemble has one recipe; "
        "segment with each, and average their --logits, or give --{} for both",
        model, other, key, key);
  }
}

}  // namespace cuboid
