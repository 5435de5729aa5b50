#include "import/keras/weights.hpp"

#include <algorithm>
#include <set>

#include "base/error.hpp"
#include "import/keras/layer_table.hpp"

namespace cuboid::importer::keras {
namespace {

using Family = Layer::Family;

// Nothing is known of the weights of a layer that cuboid lacks.
bool is_opaque(const Layer& layer) {
  const bool may_have_weights = layer.family == Family::kLayer || layer.family == Family::kCustom;
  return (may_have_weights && layer.op != "Lambda" && find_layer(layer) == nullptr) ||
         std::ranges::any_of(layer.children, is_opaque);
}

// A plugin may give such a layer, and then takes its weights in the file's order.
bool is_opaque_leaf(const Layer& layer) { return layer.children.empty() && is_opaque(layer); }

Slots slots_of(const Layer& layer) {
  const LayerEntry* entry = find_layer(layer);
  return entry != nullptr && entry->slots != nullptr ? entry->slots(layer.config) : Slots{};
}

void set_fault(Layer& layer, const std::string& fault) {
  if (!slots_of(layer).empty() || is_opaque_leaf(layer)) layer.weights_fault = fault;
  for (Layer& child : layer.children) set_fault(child, fault);
}

void fill(Layer& layer, const std::string& key, const Hdf5File& file, const std::string& path) {
  const auto found = file.find(path);
  if (found != file.end() && found->second.tensor) {
    layer.weights[key] = *found->second.tensor;
  } else {
    const bool has_reason = found != file.end() && !found->second.why_unread.empty();
    layer.weights_fault = text("its weight \"{}\" {}", path,
                               has_reason ? found->second.why_unread : "is not in the file");
  }
}

// ---- The layout of .h5 models: for each of the model's layers, one list of all inside it ----

struct Place {
  Layer* layer;
  Slot slot;
};

struct Stored {
  std::string name;  // "encoder/conv3d/kernel:0"
  std::string path;

  std::string_view role() const {
    const std::string_view last = std::string_view(name).substr(name.rfind('/') + 1);
    return last.substr(0, last.find(':'));
  }
};

// Keras lists the trainable weights first, and then the others.
struct Places {
  std::vector<Place> trainable;
  std::vector<Place> fixed;

  std::vector<Place> all() const {
    std::vector<Place> places = trainable;
    places.insert(places.end(), fixed.begin(), fixed.end());
    return places;
  }
};

Places places_in(Layer& layer, Dialect dialect) {
  Places places;
  for (const Slot& slot : slots_of(layer)) {
    (slot.is_trainable ? places.trainable : places.fixed).push_back({&layer, slot});
  }
  const bool goes_layer_by_layer =
      !layer.is_trainable && (layer.family != Family::kModel || dialect == Dialect::kKeras3);
  for (Layer& child : layer.children) {
    Places inside = places_in(child, dialect);
    if (goes_layer_by_layer) inside = {{}, inside.all()};
    places.trainable.insert(places.trainable.end(), inside.trainable.begin(),
                            inside.trainable.end());
    places.fixed.insert(places.fixed.end(), inside.fixed.begin(), inside.fixed.end());
  }
  return layer.is_trainable ? places : Places{{}, places.all()};
}

// A list too long for one attribute goes on in "name0", "name1", ...
std::vector<std::string> names_in(const Hdf5File& file, const std::string& group,
                                  const std::string& name) {
  const auto object = file.find(group);
  if (object == file.end()) return {};
  const auto& attributes = object->second.attributes;
  if (attributes.contains(name)) return attributes.at(name);
  std::vector<std::string> names;
  for (int part = 0; attributes.contains(name + std::to_string(part)); ++part) {
    const std::vector<std::string>& more = attributes.at(name + std::to_string(part));
    names.insert(names.end(), more.begin(), more.end());
  }
  return names;
}

std::string inside(const std::string& group, std::string_view name) {
  std::string path = group;
  for (const std::string_view part : split_text(name, '/')) {
    path += (path.empty() ? "" : "/") + std::string(part);
  }
  return path;
}

// Finds the layer that a weight's path names first, itself or by a layer inside it.
class Mentions {
 public:
  void add(const Layer& layer, size_t owner) {
    owners_[layer.name].insert(owner);
    for (const Layer& child : layer.children) {
      if (needs_weights(child) || is_opaque(child)) add(child, owner);
    }
  }

  // Empty unless there is just one. A layer's name may have slashes too.
  std::optional<size_t> first_in(std::string_view path) const {
    for (size_t slash = 0; slash != path.npos; path.remove_prefix(slash + 1)) {
      std::set<size_t> found;
      slash = path.find('/');
      for (size_t end = slash; end != path.npos; end = path.find('/', end + 1)) {
        const auto named = owners_.find(path.substr(0, end));
        if (named != owners_.end()) found.insert(named->second.begin(), named->second.end());
      }
      if (!found.empty()) return found.size() == 1 ? std::optional(*found.begin()) : std::nullopt;
    }
    return std::nullopt;
  }

 private:
  std::map<std::string_view, std::set<size_t>> owners_;
};

class ListedWeights {
 public:
  ListedWeights(const Hdf5File& file, Dialect dialect) : file_(file), dialect_(dialect) {}

  void attach(Layer& model, const std::string& root) const {
    std::vector<std::pair<std::string, std::vector<Stored>>> groups;  // those with weights
    for (const std::string& name : names_in(file_, root, "layer_names")) {
      std::vector<Stored> stored = stored_in(inside(root, name));
      if (!stored.empty()) groups.emplace_back(name, std::move(stored));
    }
    const std::map<std::string, std::vector<Stored>> by_name(groups.begin(), groups.end());
    std::vector<Layer*> layers;
    for (Layer& layer : model.children) {
      if (needs_weights(layer)) layers.push_back(&layer);
    }
    const auto is_named = [&](const Layer* layer) { return by_name.contains(layer->name); };
    std::set<std::string_view> own_names;
    for (const Layer& layer : model.children) own_names.insert(layer.name);
    const auto is_own = [&](const auto& group) { return own_names.contains(group.first); };
    if (std::ranges::all_of(layers, is_named) && std::ranges::all_of(groups, is_own)) {
      for (Layer& layer : model.children) {
        if ((needs_weights(layer) || is_opaque(layer)) && is_named(&layer)) {
          distribute(layer, by_name.at(layer.name));
        }
      }
    } else if (layers.size() == groups.size()) {  // Keras itself goes by order alone
      for (size_t i = 0; i < layers.size(); ++i) distribute(*layers[i], groups[i].second);
    } else {
      set_fault(model, text("the architecture has {} layers with weights, but the file has weights "
                            "for {}",
                            layers.size(), groups.size()));
    }
  }

 private:
  std::vector<Stored> stored_in(const std::string& group) const {
    std::vector<Stored> all;
    for (const std::string& name : names_in(file_, group, "weight_names")) {
      Stored stored{name, inside(group, name)};
      // SpectralNormalization needs these only in training.
      if (stored.role() != "vector_u" && stored.role() != "sn_u") all.push_back(std::move(stored));
    }
    return all;
  }

  size_t count_in(Layer& layer) const { return places_in(layer, dialect_).all().size(); }

  // The order within a nested model depends on what was frozen, which older files do not say. So
  // the names decide wherever they account for every layer.
  bool distribute_by_name(Layer& model, const std::vector<Stored>& stored) const {
    std::vector<Layer*> layers;
    for (Layer& layer : model.children) {
      if (needs_weights(layer) || is_opaque(layer)) layers.push_back(&layer);
    }
    std::vector<std::vector<Stored>> shares(layers.size());
    Mentions mentions;
    for (size_t i = 0; i < layers.size(); ++i) mentions.add(*layers[i], i);
    for (const Stored& weight : stored) {
      const std::optional<size_t> owner = mentions.first_in(weight.name);
      if (!owner) return false;
      shares[*owner].push_back(weight);
    }
    for (size_t i = 0; i < layers.size(); ++i) {
      if (!is_opaque(*layers[i]) && shares[i].size() != count_in(*layers[i])) return false;
    }
    for (size_t i = 0; i < layers.size(); ++i) distribute(*layers[i], shares[i]);
    return true;
  }

  void distribute(Layer& layer, const std::vector<Stored>& stored) const {
    if (is_opaque_leaf(layer)) {
      for (size_t i = 0; i < stored.size(); ++i)
        fill(layer, std::to_string(i), file_, stored[i].path);
      return;
    }
    if (layer.family == Family::kModel && distribute_by_name(layer, stored)) return;
    if (layer.children.size() == 1 && slots_of(layer).empty()) {
      return distribute(layer.children.front(), stored);
    }
    const std::vector<Place> places = places_in(layer, dialect_).all();
    if (std::ranges::any_of(stored,
                            [](const Stored& each) { return each.role().starts_with("lora_"); })) {
      return set_fault(
          layer,
          text("\"{}\" has LoRA weights, which Keras merges only in a .keras file; save it as one",
               layer.name));
    }
    if (places.size() != stored.size()) {
      return set_fault(layer, text("\"{}\" needs {} weights, but the file has {} for it",
                                   layer.name, places.size(), stored.size()));
    }
    std::set<std::string_view> roles;
    for (const Place& place : places) roles.insert(place.slot.role);
    for (size_t i = 0; i < places.size(); ++i) {
      if (stored[i].role() != places[i].slot.role && roles.contains(stored[i].role())) {
        return set_fault(layer, text("the file has \"{}\" where the {} of \"{}\" belongs",
                                     stored[i].name, places[i].slot.role, places[i].layer->name));
      }
      fill(*places[i].layer, places[i].slot.key(), file_, stored[i].path);
    }
  }

  const Hdf5File& file_;
  Dialect dialect_;
};

// ---- The layout of .keras and .weights.h5: "layers/conv3d_1/vars/0", by class and position ----

class WeightTree {
 public:
  WeightTree(const Hdf5File& file, Dialect dialect) : leaves_gaps_(dialect == Dialect::kKeras3) {
    for (const auto& [path, object] : file) file_.emplace(plain_path(path), object);
  }

  void attach(Layer& layer, const std::string& group) {
    if (is_opaque_leaf(layer)) return attach_in_order(layer, group);
    std::map<std::string_view, int> counts;  // by part
    for (const Slot& slot : slots_of(layer)) {
      const int position = counts[slot.part]++;
      fill(layer, slot.key(), file_, text("{}/{}", variables_of(group, slot.part), position));
    }
    for (const auto& [part, count] : counts) {
      if (file_.contains(text("{}/{}", variables_of(group, part), count))) {
        layer.weights_fault = text("the file has more weights in \"{}\" than it needs", group);
      }
    }
    if (layer.family == Family::kModel) return attach_list(layer, inside(group, "layers"));
    if (layer.child("cells") != nullptr) return attach_list(layer, inside(group, "cells"));
    for (Layer& child : layer.children) attach(child, inside(group, child.attribute));
  }

 private:
  void attach_in_order(Layer& layer, const std::string& group) const {
    const auto path_of = [&](size_t position) { return text("{}/vars/{}", group, position); };
    size_t count = 0;
    for (; file_.contains(path_of(count)); ++count) {
      fill(layer, std::to_string(count), file_, path_of(count));
    }
    for (auto at = file_.lower_bound(group + "/");
         at != file_.end() && at->first.starts_with(group + "/"); ++at) {
      if (at->second.tensor && !at->first.starts_with(group + "/vars/")) {
        layer.weights_fault = "it holds other layers, whose weights this format gives no order";
      }
    }
  }

  // Keras 2.13 and 2.14 used another name for the list of layers, and Windows's separator.
  static std::string plain_path(std::string path) {
    std::ranges::replace(path, '\\', '/');
    constexpr std::string_view kOldList = "_layer_checkpoint_dependencies";
    for (size_t at = 0; (at = path.find(kOldList)) != std::string::npos;) {
      path.replace(at, kOldList.size(), "layers");
    }
    return path;
  }

  // A part is an attribute of the layer, which is private in some versions.
  std::string variables_of(const std::string& group, std::string_view part) const {
    const std::string hidden = inside(group, text("_{}/vars", part));
    return file_.contains(hidden) ? hidden : inside(inside(group, part), "vars");
  }

  bool has_group(const std::string& group) const {
    const auto first = file_.lower_bound(group + "/");
    return first != file_.end() && first->first.starts_with(group + "/");
  }

  // A layer that several models share is stored once. Keras 3 leaves a gap in the numbers for the
  // later places, and Keras 2 does not.
  void attach_list(Layer& holder, const std::string& list) {
    const auto group_of = [&](const std::string& kind, int number) {
      return inside(list, number == 0 ? kind : text("{}_{}", kind, number));
    };
    std::map<std::string, int> counts;  // of the layers of each kind that may be stored here
    for (const Layer& layer : holder.children) {
      if (layer.family != Family::kOperation) ++counts[snake_case(layer.class_name)];
    }
    std::map<std::string, int> next;
    for (Layer& layer : holder.children) {
      if (layer.family == Family::kOperation) continue;
      const std::string kind = snake_case(layer.class_name);
      const std::string group = group_of(kind, next[kind]);
      const auto earlier = stored_at_.find({layer.class_name, layer.name});
      const bool is_absent = !has_group(leaves_gaps_ ? group : group_of(kind, counts[kind] - 1));
      if (earlier != stored_at_.end() && is_absent) {
        attach(layer, std::string(earlier->second));
        if (leaves_gaps_) ++next[kind];
        --counts[kind];
      } else {
        stored_at_.emplace(std::pair(layer.class_name, layer.name), group);
        attach(layer, group);
        ++next[kind];
      }
    }
  }

  bool leaves_gaps_;
  Hdf5File file_;
  std::map<std::pair<std::string, std::string>, std::string> stored_at_;  // by class and name
};

std::optional<std::string> root_of_lists(const Hdf5File& file) {
  for (const char* root : {"model_weights", ""}) {
    if (!names_in(file, root, "layer_names").empty()) return root;
  }
  return std::nullopt;
}

}  // namespace

bool has_weights(const Hdf5File& file) { return root_of_lists(file) || file.contains("vars"); }

bool needs_weights(const Layer& layer) {
  return !slots_of(layer).empty() || std::ranges::any_of(layer.children, needs_weights);
}

void attach_weights(Model& model, const Hdf5File& file) {
  if (const auto root = root_of_lists(file)) {
    if (names_in(file, *root, "backend") == std::vector<std::string>{"theano"}) {
      fail(ErrorKind::kUnsupported,
           "its weights are Theano's, whose kernels are flipped; load it in Keras 2.2 on "
           "TensorFlow, and save it again");
    }
    ListedWeights(file, model.version.dialect).attach(model.root, *root);
  } else {
    WeightTree(file, model.version.dialect).attach(model.root, "");
  }
}

}  // namespace cuboid::importer::keras
