#include "import/nnunet/plans.hpp"

#include <algorithm>
#include <set>

#include "base/json.hpp"
#include "base/parse.hpp"
#include "recipes/typed_text.hpp"

namespace cuboid::importer::nnunet {
namespace {

using nlohmann::json;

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

// The keys of a recipe that resample `what` as the configuration does.
RecipeSettings resampling_of(const json& configuration, const char* what, int order) {
  const std::string key = text("resampling_fn_{}", what);
  const std::string function = configuration.contains(key) ? word(configuration[key]) : "";
  if (function == "no_resampling_hack") return {{"spacing", "none"}};
  const json arguments = configuration.value(key + "_kwargs", json::object());
  RecipeSettings settings;
  if (function == "resample_torch_fornnunet") {
    settings["resampler"] = "nnunet-torch";
    require_default(arguments, "mode", "linear");
    require_default(arguments, "aniso_axis_mode", "nearest-exact");
  } else {
    require_default(configuration, key.c_str(), "resample_data_or_seg_to_shape");
    require_default(arguments, "order", order);
    require_default(arguments, "order_z", 0);
  }
  require_default(arguments, "separate_z_anisotropy_threshold", 3);
  // SciPy's resampler takes an absent key for false, and PyTorch's for null.
  const json separates = arguments.value(
      "force_separate_z", function == "resample_data_or_seg_to_shape" ? json(false) : json());
  if (separates == false) {
    settings["thick-slices"] = "interpolate";
  } else {
    require_default(arguments, "force_separate_z", nullptr);
  }
  return settings;
}

RecipeSettings resampling_of(const json& configuration, bool takes_labels) {
  const RecipeSettings settings = resampling_of(configuration, "data", 3);
  for (const char* what : {"probabilities", "seg"}) {
    if (what == std::string_view("seg") && !takes_labels) continue;
    if (resampling_of(configuration, what, 1) == settings) continue;
    fail(ErrorKind::kUnsupported,
         "its \"resampling_fn_data\" and \"resampling_fn_{}\" follow different rules, which is "
         "not supported",
         what);
  }
  if (takes_labels) {
    const json arguments = configuration.value("resampling_fn_seg_kwargs", json::object());
    require_default(arguments, "memefficient_seg_resampling", false);
    require_default(arguments, "seg_tiebreak",
                    settings.contains("resampler") ? "lowest" : "nearest");
  }
  return settings;
}

RecipeSettings reading_of(const json& plans) {
  const std::string reader = word(plans.value("image_reader_writer", json("SimpleITKIO")));
  for (const std::string tool : {"SimpleITK", "Nibabel"}) {
    if (reader != tool + "IO" && reader != tool + "IOWithReorient") continue;
    return {{"reader", lower_case(tool)}, {"orient", reader.ends_with("IO") ? "none" : "RAS"}};
  }
  fail(ErrorKind::kUnsupported, "its images are read by {}, which is for pictures, not for scans",
       reader);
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

RecipeSettings settings_of(const json& plans, const json& configuration, bool takes_labels) {
  require_default(plans, "label_manager", "LabelManager");
  require_default(configuration, "preprocessor_name", "DefaultPreprocessor");
  std::string axes;
  for (const size_t axis : member(plans, "transpose_forward").get<std::vector<size_t>>()) {
    axes += axis < 3 ? "kji"[axis] : '?';
  }
  std::vector<std::string> intensity;
  for (size_t i = 0; i < member(configuration, "normalization_schemes").size(); ++i) {
    intensity.push_back(intensity_of(plans, configuration, i));
  }
  const json& spacing = member(configuration, "spacing");
  RecipeSettings settings = resampling_of(configuration, takes_labels);
  settings.insert({{"rule", "nnunet"},
                   {"axes", axes},
                   {"crop-nonzero", "true"},
                   {"intensity", join(intensity, "/")},
                   {"spacing", (spacing.size() == 2 ? "0x" : "") + listed(spacing, "x")},
                   {"window", listed(member(configuration, "patch_size"), "x")}});
  settings.merge(reading_of(plans));
  return settings;
}

// Data sets that were converted from nnU-Net 1 may have their labels as strings.
int64_t label_number(const json& value) {
  const auto label = number<uint16_t>(value.is_string() ? word(value) : value.dump());
  if (!label) fail("it has the label {}, which is not from 0 to {}", value.dump(), UINT16_MAX);
  return *label;
}

}  // namespace

const json& member(const json& object, const std::string& key) {
  if (!object.is_object() || !object.contains(key)) {
    fail("it lacks \"{}\"; give the file that nnU-Net 2 wrote beside the model", key);
  }
  return object[key];
}

std::string word(const json& value) { return std::string(trimmed(value.get<std::string>())); }

Document Document::read(const std::string& path, const char* what) {
  const std::string content = read_typed_text(path);
  Document document{.name = text("the {} \"{}\"", what, path)};
  document.root =
      document.consult([&](const json& /*empty*/) { return json(parse_json(content)); });
  return document;
}

Plans::Plans(Document plans, Document dataset, const std::string& configuration)
    : plans_(std::move(plans)), dataset_(std::move(dataset)) {
  configuration_ =
      plans_.consult([&](const json& root) { return configuration_of(root, configuration); });
}

bool Plans::is_2d() const { return configuration_.value("patch_size", json()).size() == 2; }

std::string Plans::previous_stage() const {
  const json stage = configuration_.value("previous_stage", json());
  return plans_.consult([&](const json& /*root*/) { return stage.is_null() ? "" : word(stage); });
}

std::vector<int64_t> Plans::labels() const {
  return dataset_.consult([](const json& root) {
    std::set<int64_t> found;
    for (const auto& [name, label] : member(root, "labels").items()) {
      if (name == "ignore") continue;
      for (const json& each : label) found.insert(label_number(each));  // a number is its own item
    }
    if (found.empty()) fail("it has no labels");
    return std::vector(found.begin(), found.end());
  });
}

bool Plans::has_regions() const {
  return dataset_.consult([](const json& root) {
    const json& labels = member(root, "labels");
    return std::any_of(labels.begin(), labels.end(),
                       [](const json& label) { return label.is_array() && label.size() > 1; });
  });
}

RecipeDocument Plans::recipe() const {
  const bool takes_labels = !previous_stage().empty();
  RecipeDocument document;
  document.scan = plans_.consult(
      [&](const json& root) { return settings_of(root, configuration_, takes_labels); });
  std::vector<int64_t> foreground = labels();
  std::erase(foreground, 0);
  if (takes_labels) document.scan["label-channels"] = listed(foreground, ",");
  const bool are_regions = has_regions();
  dataset_.consult([&](const json& root) {
    // A region is several labels, so its name is not that of the label that it writes.
    if (are_regions) document.scan["regions"] = listed(member(root, "regions_class_order"), ",");
    if (!are_regions) document.names = label_names_of(root);
  });
  return document;
}

Architecture Plans::architecture() const {
  Architecture result =
      plans_.consult([&](const json& /*root*/) { return layers_of(configuration_); });
  const std::vector<int64_t> all = labels();
  const bool are_regions = has_regions();
  dataset_.consult([&](const json& root) {
    result.channels =
        std::ssize(member(root, root.contains("modality") ? "modality" : "channel_names"));
    result.classes =
        are_regions ? std::ssize(member(root, "regions_class_order")) : std::ssize(all);
    if (result.channels == 0 || result.classes == 0) fail("it has no channels, or no regions");
  });
  if (!previous_stage().empty()) result.channels += std::ssize(all) - std::ranges::count(all, 0);
  return result;
}

}  // namespace cuboid::importer::nnunet
