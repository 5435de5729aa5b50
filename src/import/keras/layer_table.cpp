#include "import/keras/layer_table.hpp"

#include <algorithm>
#include <array>
#include <map>

namespace cuboid::importer::keras {
namespace {

using Family = Layer::Family;

constexpr std::string_view kAsSavedModel =
    "write the model as a SavedModel with model.export(), which records what the code computes, "
    "and give that folder; or leave the layer out with --cut or --outputs, or give it with "
    "--plugin";

// keras.applications has these under names that anyone's own class may have too.
constexpr std::array<std::string_view, 3> kOfApplications = {"LayerScale", "StochasticDepth",
                                                             "CustomScaleLayer"};

template <typename Entry>
std::map<std::string_view, Entry> by_name(const std::vector<Entry>& entries,
                                          std::string_view Entry::* names) {
  std::map<std::string_view, Entry> index;
  for (const Entry& entry : entries) {
    for (const std::string_view name : split_text(entry.*names, ' ')) {
      expect(index.emplace(name, entry).second, "a name has one entry");
    }
  }
  return index;
}

template <typename Entry>
const Entry* find_in(const std::map<std::string_view, Entry>& index, std::string_view name) {
  const auto found = index.find(name);
  return found == index.end() ? nullptr : &found->second;
}

std::string_view short_name(std::string_view function) {
  // TensorFlow 1's functions of these names compute something else.
  const bool differs = function.ends_with(".where") || function.starts_with("compat.v1.image.");
  if (!differs && function.starts_with("compat.v1.")) function.remove_prefix(10);
  for (const std::string_view module : {"math.", "nn.", "linalg.", "__operators__."}) {
    if (function.starts_with(module)) function.remove_prefix(module.size());
  }
  return function;
}

}  // namespace

std::string Slot::key() const { return text("{}{}{}", part, part.empty() ? "" : "/", role); }

Slots with_bias(Slots slots, const Data& config, std::string_view part) {
  if (!config.has("use_bias") || config["use_bias"].is_truthy()) slots.push_back({"bias", part});
  return slots;
}

std::vector<LayerEntry> all_layers() {
  std::vector<LayerEntry> all;
  for (const LayerList list :
       {activation_layers(), attention_layers(), core_layers(), image_layers(), merging_layers(),
        norm_layers(), recurrent_layers(), reshaping_layers(), window_layers()}) {
    all.insert(all.end(), list.begin(), list.end());
  }
  return all;
}

std::vector<FunctionEntry> all_functions() {
  std::vector<FunctionEntry> all;
  for (const FunctionList list : {arithmetic_functions(), indexing_functions(), network_functions(),
                                  reduction_functions(), shape_functions()}) {
    all.insert(all.end(), list.begin(), list.end());
  }
  return all;
}

const LayerEntry* find_layer(const Layer& layer) {
  static const auto index = by_name(all_layers(), &LayerEntry::classes);
  const bool is_of_applications = layer.module.find(".applications.") != std::string::npos;
  if (std::ranges::count(kOfApplications, layer.op) != 0 && !is_of_applications) return nullptr;
  return layer.family == Family::kLayer ? find_in(index, layer.op) : nullptr;
}

const FunctionEntry* find_function(const Layer& layer) {
  static const auto tensorflow = by_name(all_functions(), &FunctionEntry::tensorflow);
  static const auto keras = by_name(all_functions(), &FunctionEntry::keras);
  static const auto graph = by_name(all_functions(), &FunctionEntry::graph);
  if (layer.family == Family::kFunction) return find_in(tensorflow, short_name(layer.op));
  if (layer.family == Family::kGraphOp) return find_in(graph, layer.op);
  return layer.family == Family::kOperation ? find_in(keras, layer.op) : nullptr;
}

void refuse_unknown(const Layer& layer) {
  if (layer.op == "Lambda")
    refuse("a Lambda is Python code, which cuboid never runs", kAsSavedModel);
  if (layer.family == Family::kCustom) {
    refuse("it is a custom layer, whose code is not in the file", kAsSavedModel);
  }
  if (layer.family == Family::kFunction || layer.family == Family::kGraphOp) {
    refuse(text("cuboid does not support TensorFlow's {} in a Keras file", layer.op),
           kAsSavedModel);
  }
  if (layer.module.empty()) {
    refuse(
        "it is a custom layer, whose code is not in the file, or one of Keras's that cuboid lacks",
        kAsSavedModel);
  }
  refuse(text("cuboid does not support this {} of Keras's",
              layer.family == Family::kOperation ? "operation" : "layer"),
         kAsSavedModel);
}

}  // namespace cuboid::importer::keras
