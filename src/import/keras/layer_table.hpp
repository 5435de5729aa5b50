#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "import/keras/call.hpp"

// In these tables, a list of names has spaces between them.
namespace cuboid::importer::keras {

// One of a layer's weights.
struct Slot {
  std::string_view role;  // Keras's name for it
  std::string_view part;  // the inner layer that has it, where the configuration shows none
  bool is_trainable = true;

  std::string key() const;  // "kernel", or "cell/kernel"
};

using Slots = std::vector<Slot>;  // in the order in which the layer makes them

// `slots`, and a bias unless the configuration has none.
Slots with_bias(Slots slots, const Data& config, std::string_view part = "");

enum class Masks : uint8_t {
  kOwn,   // the outputs have the masks that the layer gives them, if any
  kKept,  // the output has its input's
};

struct LayerEntry {
  std::string_view classes;
  void (*import)(Call&);
  Slots (*slots)(const Data& config) = nullptr;
  Masks masks = Masks::kOwn;
  std::string_view parameters = "inputs|x|data training mask";
};

// One function, under its names in a TFOpLambda, in keras.ops and in a TensorFlow graph.
struct FunctionEntry {
  std::string_view tensorflow;  // with no "math." or "nn."
  std::string_view keras;
  std::string_view graph;
  std::string_view parameters;
  void (*import)(Call&);
};

using LayerList = std::span<const LayerEntry>;
using FunctionList = std::span<const FunctionEntry>;

// One list for each layers_*.cpp and functions_*.cpp.
LayerList activation_layers();
LayerList attention_layers();
LayerList core_layers();
LayerList image_layers();
LayerList merging_layers();
LayerList norm_layers();
LayerList recurrent_layers();
LayerList reshaping_layers();
LayerList window_layers();
FunctionList arithmetic_functions();
FunctionList indexing_functions();
FunctionList network_functions();
FunctionList reduction_functions();
FunctionList shape_functions();

std::vector<LayerEntry> all_layers();
std::vector<FunctionEntry> all_functions();

// Null when cuboid lacks it.
const LayerEntry* find_layer(const Layer& layer);
const FunctionEntry* find_function(const Layer& layer);

[[noreturn]] void refuse_unknown(const Layer& layer);

}  // namespace cuboid::importer::keras
