// nnU-Net's plans.json and dataset.json, as a recipe.
#include <filesystem>

#include <nlohmann/json.hpp>
#include "base/json.hpp"
#include "base/parse.hpp"
#include "jobs/volume/recipe_files.hpp"
#include "jobs/volume/trainers.hpp"
#include "recipes/typed_text.hpp"

namespace cuboid {
namespace {

using nlohmann::json;

const json& member(const json& object, const std::string& key) {
  if (!object.is_object() || !object.contains(key)) {
    fail("it lacks \"{}\"; give the file that nnU-Net 2 wrote beside the model", key);
  }
  return object[key];
}

std::string word(const json& value) { return std::string(trimmed(value.get<std::string>())); }

std::string listed(const json& numbers, const char* separator) {
  std::vector<std::string> parts;
  for (const double each : numbers.get<std::vector<double>>()) parts.push_back(text("{}", each));
  return join(parts, separator);
}

json configuration_of(const json& plans, std::string name) {
  const json& all = member(plans, "configurations");
  std::vector<std::string> names;
  for (const auto& item : all.items()) names.push_back(item.key());
  if (name.empty() && names.size() != 1) {
    fail(
        "it is not in a results folder whose name says which configuration was trained; choose "
        "one of {} with --configuration",
        join(names, ", "));
  }
  if (name.empty()) name = names[0];
  json merged = json::object();
  for (size_t depth = 0; !name.empty(); ++depth) {
    if (!all.contains(name)) {
      fail("it has no configuration \"{}\"; choose one of {} with --configuration", name,
           join(names, ", "));
    }
    if (depth == all.size()) fail("its configurations inherit from each other in a circle");
    json parent = all[name];
    name = parent.contains("inherits_from") ? word(parent["inherits_from"]) : "";
    parent.update(merged);
    merged = std::move(parent);
  }
  return merged;
}

void require_default(const json& object, const char* key, const json& usual) {
  if (!object.contains(key)) return;
  const json found = object[key].is_string() ? json(word(object[key])) : object[key];
  if (found != usual) {
    fail(ErrorKind::kUnsupported,
         "its \"{}\" is {}, and only {} is supported; prepare the scan with nnU-Net, and give it "
         "as .npy",
         key, found.dump(), usual.dump());
  }
}

void require_default_steps(const json& configuration) {
  require_default(configuration, "previous_stage", nullptr);
  require_default(configuration, "preprocessor_name", "DefaultPreprocessor");
  for (const auto& [what, order] : {std::pair("data", 3), std::pair("probabilities", 1)}) {
    const std::string function = text("resampling_fn_{}", what);
    require_default(configuration, function.c_str(), "resample_data_or_seg_to_shape");
    const json arguments = configuration.value(function + "_kwargs", json::object());
    require_default(arguments, "order", order);
    require_default(arguments, "order_z", 0);
    require_default(arguments, "force_separate_z", nullptr);
    require_default(arguments, "separate_z_anisotropy_threshold", 3);
  }
}

RecipeSettings reading_of(const json& plans) {
  const std::string reader = word(plans.value("image_reader_writer", json("SimpleITKIO")));
  for (const std::string tool : {"SimpleITK", "Nibabel"}) {
    if (reader != tool + "IO" && reader != tool + "IOWithReorient") continue;
    return {{"reader", lower_case(tool)}, {"orient", reader.ends_with("IO") ? "none" : "RAS"}};
  }
  fail(ErrorKind::kUnsupported, "its images are read by {}, but segment reads NIfTI", reader);
}

std::string intensity_of(const json& plans, const json& configuration, size_t channel) {
  const std::string scheme = word(member(configuration, "normalization_schemes").at(channel));
  if (scheme == "NoNormalization") return "none";
  if (scheme == "RescaleTo01Normalization") return "minmax";
  if (scheme == "RGBTo01Normalization") return "divide:255";
  if (scheme == "ZScoreNormalization") {
    return member(configuration, "use_mask_for_norm").at(channel).get<bool>() ? "zscore:mask"
                                                                              : "zscore";
  }
  if (scheme != "CTNormalization") {
    fail(ErrorKind::kUnsupported, "its normalisation {} is not one of nnU-Net's own", scheme);
  }
  const json& found =
      member(member(plans, "foreground_intensity_properties_per_channel"), std::to_string(channel));
  const auto figure = [&](const char* key) { return member(found, key).get<double>(); };
  return text("ct:{},{},{},{}", figure("percentile_00_5"), figure("percentile_99_5"),
              figure("mean"), std::max(figure("std"), 1e-8));
}

RecipeSettings settings_of(const json& plans, const RecipeSources& sources) {
  const ResultsFolder folder = results_folder_of(sources.plans).value_or(ResultsFolder{});
  const json configuration = configuration_of(
      plans, sources.configuration.empty() ? folder.configuration : sources.configuration);
  require_default_steps(configuration);
  std::string axes;
  for (const size_t axis : member(plans, "transpose_forward").get<std::vector<size_t>>()) {
    axes += axis < 3 ? "kji"[axis] : '?';
  }
  std::vector<std::string> intensity;
  for (size_t i = 0; i < member(configuration, "normalization_schemes").size(); ++i) {
    intensity.push_back(intensity_of(plans, configuration, i));
  }
  const json& spacing = member(configuration, "spacing");
  RecipeSettings settings = {{"rule", "nnunet"},
                             {"axes", axes},
                             {"crop-nonzero", "true"},
                             {"intensity", join(intensity, "/")},
                             {"spacing", (spacing.size() == 2 ? "0x" : "") + listed(spacing, "x")},
                             {"window", listed(member(configuration, "patch_size"), "x")}};
  settings.merge(reading_of(plans));
  if (const auto mirrors = mirrors_of_trainer(folder.trainer, spacing.size() == 2)) {
    settings["mirror"] = "true";
    settings["allowed-mirrors"] = *mirrors;
  }
  return settings;
}

void add_labels(RecipeDocument& document, const json& dataset) {
  const json& labels = member(dataset, "labels");
  const auto is_region = [](const json& label) { return label.is_array() && label.size() > 1; };
  if (std::any_of(labels.begin(), labels.end(), is_region)) {
    // A region is several labels, so its name is not that of the label that it writes.
    document.scan["regions"] = listed(member(dataset, "regions_class_order"), ",");
    return;
  }
  document.names = label_names_of(dataset);
  if (document.names.empty()) fail("it has no labels");
}

template <typename Read>
void read_json_file(const std::string& path, const char* what, Read read) {
  const std::string content = read_typed_text(path);
  try {
    read(parse_json(content));
  } catch (const Error& error) {
    fail(error.kind(), "cannot use the {} \"{}\": {}", what, path, error.what());
  } catch (const json::exception& error) {
    fail("cannot use the {} \"{}\": a value is not as nnU-Net writes it ({})", what, path,
         error.what());
  }
}

}  // namespace

RecipeDocument read_nnunet_plans(const RecipeSources& sources) {
  RecipeDocument document;
  read_json_file(sources.plans, "plans", [&](const json& plans) {
    document.scan = settings_of(plans, sources);
    recipe_of(document.scan);
  });
  std::string dataset = sources.dataset;
  if (dataset.empty()) {
    dataset = std::filesystem::path(sources.plans).replace_filename("dataset.json");
    if (std::error_code ignored; !std::filesystem::exists(dataset, ignored)) {
      fail(
          "there is no dataset.json beside \"{}\" to say what the outputs mean; name it with "
          "--dataset",
          sources.plans);
    }
  }
  read_json_file(dataset, "data set", [&](const json& root) {
    add_labels(document, root);
    recipe_of(document.scan);
  });
  return document;
}

}  // namespace cuboid
