#include <nlohmann/json.hpp>

#include "base/error.hpp"
#include "base/json.hpp"
#include "import/keras/data.hpp"

namespace cuboid::importer::keras {
namespace {

constexpr JsonRules kRules = {.deepest_nesting = 200, .keeps_non_finite = true};
constexpr uint64_t kLargestJsonBytes = uint64_t{256} << 20;

// The Python value that Keras wrote as this dict.
Data unwrapped(Data dict) {
  // Keras 2.2 wrote a NumPy number so.
  if (dict["type"].is_text() && dict["type"].text() == "ndarray") return dict["value"];
  if (!dict["class_name"].is_text()) return dict;
  const std::string& name = dict["class_name"].text();
  if (name == "__tuple__" || name == "__numpy__" || name == "__tensor__" || name == "TensorShape") {
    return dict.has("items") ? dict["items"] : dict["config"]["value"];
  }
  if (name == "__slice__") return dict["config"];
  if (name == "__ellipsis__") return Data(Data::Kind::kEllipsis);
  return dict;
}

// Frees each part of `value` once it is converted.
Data data_of(Json value) {
  if (value.is_null()) return {};
  if (value.is_boolean()) return Data::of_flag(value.get<bool>());
  if (value.is_string()) return Data::of_text(std::move(value.get_ref<std::string&>()));
  if (value.is_number()) {
    const bool is_huge = value.is_number_unsigned() && value.get<uint64_t>() > INT64_MAX;
    return value.is_number_float() || is_huge ? Data::of_real(value.get<double>())
                                              : Data::of_integer(value.get<int64_t>());
  }
  if (value.is_array()) {
    std::vector<Data> items;
    items.reserve(value.size());
    for (Json& item : value) items.push_back(data_of(std::move(item)));
    return Data::of_list(std::move(items));
  }
  Data dict(Data::Kind::kDict);
  for (auto& [key, item] : value.get_ref<Json::object_t&>())
    dict.add(key, data_of(std::move(item)));
  return unwrapped(std::move(dict));
}

}  // namespace

void check_json_size(uint64_t bytes) {
  if (bytes <= kLargestJsonBytes) return;
  fail(ErrorKind::kUnsupported,
       "its JSON has {}, and the limit is {}; keep large arrays in weights, not in the layers' "
       "settings",
       byte_size_text(static_cast<double>(bytes)), byte_size_text(kLargestJsonBytes));
}

Data data_of_json(std::string_view json) {
  check_json_size(json.size());
  try {
    return data_of(parse_json(json, kRules));
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::kInvalid) throw;
    fail("its Keras architecture is damaged or cut short ({}); download or save the model again",
         error.what());
  }
}

}  // namespace cuboid::importer::keras
