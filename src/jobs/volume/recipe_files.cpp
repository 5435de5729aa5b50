#include "jobs/volume/recipe_files.hpp"

#include "base/printable.hpp"
#include "import/nnunet/import_nnunet.hpp"
#include "import/nnunet/results.hpp"
#include "recipes/typed_text.hpp"

namespace cuboid {
namespace {

void check_values(const RecipeDocument& document) {
  recipe_of(document.scan);
  for (const RecipeDocument& stage : document.previous) check_values(stage);
  for (const RecipeDocument& part : document.parts) check_values(part);
}

RecipeDocument checked(RecipeDocument document, const std::string& path) {
  try {
    check_values(document);
  } catch (const Error& error) {
    fail(error.kind(), "cannot use the recipe that \"{}\" gives: {}", path, error.what());
  }
  return document;
}

RecipeDocument own_recipe(Model& model) {
  return checked(stored_recipe(model.description(), model.path()), model.path());
}

std::vector<std::string> postprocessing_files(const Model& model, const RecipeSources& sources) {
  if (!sources.plans.empty()) return importer::nnunet::postprocessing_files(sources.plans);
  // An exported network that lies in a fold is still that fold's.
  return model.is_engine() ? std::vector<std::string>{}
                           : importer::nnunet::postprocessing_files(model.path());
}

std::string cleanup_asked_for(const Model& model, const RecipeDocument& document,
                              const RecipeSources& sources) {
  if (sources.postprocess == "false") return "none";
  if (sources.postprocess != "true")
    return importer::nnunet::read_postprocessing(sources.postprocess);
  const std::vector<std::string> files = postprocessing_files(model, sources);
  if (files.size() == 1) return importer::nnunet::read_postprocessing(files[0]);
  if (files.size() > 1)
    fail("there are several: {}; name one with --postprocess=FILE", join(files, ", "));
  if (const auto own = document.scan.find("cleanup"); own != document.scan.end())
    return own->second;
  fail(
      "\"{}\" has no postprocessing.pkl, which nnUNetv2_find_best_configuration writes; name it "
      "with --postprocess=FILE",
      model.path());
}

RecipeDocument read_recipe(const std::string& path) {
  const std::string content = read_typed_text(path);
  try {
    RecipeDocument document = parse_recipe(content);
    if (document.scan.contains("configurations")) fail("it is nnU-Net's; give it with --plans");
    check_values(document);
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

RecipeDocument gather_recipe(Model& model, const RecipeSources& sources) {
  RecipeDocument document = own_recipe(model);
  const bool is_results = model.format().starts_with("nnU-Net");
  if (is_results && !(sources.plans + sources.dataset + sources.configuration).empty()) {
    fail(
        "\"{}\" has its own plans, and its checkpoints name their configuration; leave out "
        "--plans, "
        "--dataset and --configuration",
        model.path());
  }
  if (!sources.plans.empty()) {
    document.lay_over(checked(
        importer::nnunet::recipe_of_plans(sources.plans, sources.dataset, sources.configuration),
        sources.plans));
  } else if (!sources.dataset.empty() || !sources.configuration.empty()) {
    fail("--dataset and --configuration go with nnU-Net's plans; add --plans plans.json");
  }
  if (!sources.file.empty()) document.lay_over(read_recipe(sources.file));
  if (!sources.postprocess.empty()) {
    if (sources.flags.contains("cleanup"))
      fail("--postprocess and --cleanup both give the steps on the labels; keep one");
    const std::string steps = cleanup_asked_for(model, document, sources);
    document.scan["cleanup"] = steps;
  }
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
  check_values(document);
  return document;
}

void mention_postprocessing(const Model& model, const RecipeDocument& document,
                            const RecipeSources& sources, const Reporter& reporter) {
  if (document.scan.contains("cleanup")) return;
  for (const std::string& file : postprocessing_files(model, sources)) {
    reporter.warn(text(
        "\"{}\" is not applied, as by nnUNetv2_predict; add --postprocess, or --postprocess=false",
        file));
  }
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
  if (!settings.contains("intensity") && !settings.contains("steps") && document.parts.empty())
    lines.emplace_back(
        "  --intensity zscore, minmax, ct:LOW,HIGH, divide:D or none, as in its training");
  if (lines.size() > 1) fail_with_lines(ErrorKind::kInvalid, lines);
  return whole_recipe_of(settings);
}

void check_label_count(const RecipeDocument& document, Model& model) {
  if (document.names.empty() || !document.parts.empty() || document.names_may_be_partial ||
      !recipe_of(document.scan).regions.empty())
    return;
  const std::vector<Port> outputs = model.signature().outputs;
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
    fail("the labels do not fit \"{}\": {}", model.path(), error.what());
  }
}

void note_score_kinds(RecipeDocument& document, Model& model) {
  for (RecipeDocument& stage : document.previous) note_score_kinds(stage, model);
  for (RecipeDocument& part : document.parts) note_score_kinds(part, model);
  if (document.scan.contains("scores") || !document.parts.empty()) return;
  const std::optional<Graph> graph = model.graph(recipe_of(document.scan).network);
  const ScoreKind kind = graph ? score_kind(*graph) : ScoreKind::kUnknown;
  if (kind != ScoreKind::kUnknown) document.scan["scores"] = name_of(kind);
}

void check_same_preparation(const std::string& model, const RecipeDocument& recipe, Model& other,
                            const RecipeSources& sources) {
  RecipeSettings own = own_recipe(other).scan;
  own.erase("scores");
  if (own.empty()) return;
  RecipeSources shared = sources;
  shared.postprocess.clear();
  const RecipeDocument others = gather_recipe(other, shared);
  if (!others.previous.empty() || !others.parts.empty()) {
    fail(
        "\"{}\" has several stages, so it cannot join an ensemble; segment with each, and average "
        "their "
        "probabilities",
        other.path());
  }
  for (const char* key :
       {"orient", "reader", "axes", "steps", "crop-nonzero", "spacing", "resampler", "thick-slices",
        "intensity", "crop-foreground", "label-channels", "size", "pad", "rule", "regions",
        "region-order", "invert"}) {
    if (only_key(recipe, key) == only_key(others, key)) continue;
    fail(
        "the recipes of \"{}\" and \"{}\" differ in \"{}\", but an ensemble has one recipe; "
        "segment with each, and average their --logits, or give --{} for both",
        model, other.path(), key, key);
  }
  if (recipe_of(others.scan).mirrored() != recipe_of(recipe.scan).mirrored() &&
      others.scan.contains("allowed-mirrors")) {
    fail(
        "\"{}\" and \"{}\" were trained to mirror different axes; give those of both with --mirror",
        model, other.path());
  }
}

}  // namespace cuboid
