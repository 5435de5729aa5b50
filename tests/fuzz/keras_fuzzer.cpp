// An input is a .keras archive, or JSON with a "version", an "architecture" and the "objects" of an
// HDF5 file. HDF5 itself is not ours, and is read in a child process.
#include <nlohmann/json.hpp>

#include "fuzz/graphs.hpp"
#include "fuzz/harness.hpp"
#include "import/keras/archive.hpp"
#include "import/keras/import_keras.hpp"
#include "import/keras/weights.hpp"

namespace cuboid::fuzz {
namespace {

using namespace importer::keras;
using Json = nlohmann::json;

// An object is a dataset's shape, or a group's attributes.
Hdf5Object object_of(const Data& listing) {
  constexpr int64_t kMostElements = 1 << 14;
  Hdf5Object object;
  if (listing.is_list() && element_count(listing.integers()) <= kMostElements) {
    object.tensor = Tensor(DType::kF32, listing.integers());
    std::fill_n(object.tensor->mutable_data<float>(), object.tensor->count(), 0.5F);
  }
  for (const std::string& name : listing.keys()) {
    for (const Data& item : listing[name].items()) object.attributes[name].push_back(item.text());
  }
  return object;
}

struct Place {
  Json* value;
  std::string key;  // of the nearest dict around it
};

void list_places(Json& value, const std::string& key, std::vector<Place>& places) {
  places.push_back({&value, key});
  if (!value.is_structured()) return;
  for (auto item = value.begin(); item != value.end(); ++item) {
    list_places(*item, value.is_object() ? item.key() : key, places);
  }
}

// A value that had the same key, in this input or an earlier one.
Json relative_of(const Place& place, Random& random) {
  constexpr size_t kMostKept = 256;
  constexpr size_t kLongestKept = 1024;
  static std::map<std::string, std::vector<std::string>> earlier;
  std::vector<std::string>& kept = earlier[place.key];
  const std::string own = place.value->dump();
  if (own.size() <= kLongestKept && std::ranges::count(kept, own) == 0) {
    if (kept.size() == kMostKept) kept.erase(kept.begin());
    kept.push_back(own);
  }
  return kept.empty() ? Json() : Json::parse(kept[random() % kept.size()]);
}

Json changed(const Place& place, const std::vector<Place>& places, Random& random) {
  Json value = *place.value;
  const auto way = random() % 10;
  if (way < 2 || (way < 7 && value.is_string())) return relative_of(place, random);
  if (way == 7) return *places[random() % places.size()].value;
  if (way == 8) {
    const std::array<Json, 6> others = {nullptr,       random() % 2 == 0,    Json::array({value}),
                                        Json::array(), telling_real(random), Json::object()};
    return others[random() % others.size()];
  }
  if (value.is_boolean()) return !value.get<bool>();
  if (!value.is_structured() || value.empty()) {
    return telling_integer(value.is_number_integer() ? value.get<int64_t>() : 0, random);
  }
  const auto item = std::next(value.begin(), static_cast<int>(random() % value.size()));
  if (value.is_array() && way % 2 == 0) {
    value.push_back(Json(*item));
  } else {
    value.erase(item);
  }
  return value;
}

}  // namespace

void read(const Bytes& input) {
  if (input.chars().starts_with("PK")) {
    if (const auto config = read_member(input, "config.json")) data_of_json(config->chars());
    return;
  }
  const Data parts = data_of_json(input.chars());
  Model model = read_model(parts["architecture"], parts["version"].text());
  Hdf5File file = {{"", {}}};
  const Data& objects = parts["objects"];
  for (size_t i = 0; i < objects.keys().size(); ++i) {
    file[objects.keys()[i]] = object_of(objects.at(i));
  }
  attach_weights(model, file);
  use_import(import_keras(std::move(model), importer::FileKind::kKerasJson, {}));
}

bool mutate(std::string& input, Random& random) {
  Json root = Json::parse(input, nullptr, false);
  if (!root.is_object() || !root.contains("architecture")) return false;
  std::vector<Place> places;
  list_places(random() % 8 == 0 ? root : root["architecture"], "", places);
  const Place& place = places[random() % places.size()];
  *place.value = changed(place, places, random);
  input = root.dump();
  return true;
}

}  // namespace cuboid::fuzz
