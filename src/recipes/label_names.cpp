#include "recipes/label_names.hpp"

#include <algorithm>

#include <nlohmann/json.hpp>
#include "base/json.hpp"
#include "base/parse.hpp"
#include "recipes/label_tables.hpp"
#include "recipes/typed_text.hpp"

namespace cuboid {
namespace {

using nlohmann::json;

// Where transformers, nnU-Net, a recipe and a MONAI bundle keep the names.
const json* names_within(const json& document) {
  for (const char* place :
       {"/id2label", "/label2id", "/labels", "/network_data_format/outputs/pred/channel_def"}) {
    const json::json_pointer pointer(place);
    if (document.is_object() && document.contains(pointer) && document[pointer].is_structured())
      return &document[pointer];
  }
  return &document;
}

// nnU-Net's "ignore" marks voxels that training skips, and has no channel. A region is several
// labels, so its name is not that of the label that it writes.
json labels_of_data_set(const json& labels) {
  json single = json::object();
  for (const auto& [name, label] : labels.items()) {
    if (label.is_array() && label.size() > 1) return json::object();
    if (name != "ignore") single[name] = label.is_array() && !label.empty() ? label[0] : label;
  }
  return single;
}

// A name in a plain list may start with a bracket too, as "[UNK]" does.
bool is_json(std::string_view content) {
  const std::string_view whole = trimmed(content);
  if (whole.starts_with('{') || whole.starts_with("//") || whole.starts_with("/*")) return true;
  return whole.starts_with('[') && trimmed(whole.substr(1)).find_first_of("\"'{[]/") == 0;
}

bool counts(const LabelNames& names, int64_t first, int64_t end) {
  return std::ssize(names) == end - first && names.begin()->first == first &&
         names.rbegin()->first == end - 1;
}

LabelNames without_first(const LabelNames& names) {
  LabelNames shifted;
  for (const auto& [label, name] : names) {
    if (label > 0) shifted[label - 1] = name;
  }
  return shifted;
}

[[noreturn]] void fail_to_match(const LabelNames& names, int64_t classes, const char* advice) {
  fail(
      "the model has {} classes, 0 to {}, but there are {} names, from {} (\"{}\") to {} (\"{}\"); "
      "{}",
      classes, classes - 1, names.size(), names.begin()->first, names.begin()->second,
      names.rbegin()->first, names.rbegin()->second, advice);
}

constexpr const char* kOtherModel = "check that the labels belong to this model";

}  // namespace

LabelNames label_names_of(const json& value) {
  constexpr const char* kForm =
      "labels must be a list of names, or pair each name with a number, alone or under "
      "\"labels\" or \"id2label\"";
  const json& found = *names_within(value);
  if (!found.is_structured()) fail("{}", kForm);
  const bool is_data_set = &found != &value && found.is_object() && value.contains("labels");
  const json pairs = is_data_set ? labels_of_data_set(found) : found;
  LabelNames names;
  for (const auto& [key, item] : pairs.items()) {
    if (item.is_structured()) fail("{}", kForm);
    const std::string other = item.is_string() ? item.get<std::string>() : item.dump();
    const bool key_is_number = item.is_string() && label_number(key);
    const auto label = label_number(key_is_number ? key : other);
    if (!label || (pairs.is_array() && !key_is_number)) fail("{}", kForm);
    if (!names.emplace(*label, trimmed(key_is_number ? other : key)).second) {
      fail("the label {} has two names", *label);
    }
  }
  return names;
}

LabelNames read_label_names(const std::string& path) {
  const std::string content = read_typed_text(path);
  try {
    LabelNames names =
        is_json(content) ? label_names_of(parse_json(content)) : names_in_lines(content);
    if (names.empty()) fail("it names no single label");
    return names;
  } catch (const Error& error) {
    fail("cannot read the labels \"{}\": {}", path, error.what());
  }
}

LabelNames names_of_classes(const LabelNames& names, int64_t classes) {
  if (names.empty() || counts(names, 0, classes)) return names;
  if (counts(names, 1, classes + 1)) return without_first(names);
  fail_to_match(names, classes, kOtherModel);
}

LabelNames names_of_labels(const LabelNames& names, int64_t classes) {
  if (names.empty() || counts(names, 0, classes) || counts(names, 1, classes)) return names;
  fail_to_match(names, classes,
                counts(names, 0, classes - 1)
                    ? "a plain list starts with the background, so add that, or number the lines"
                    : kOtherModel);
}

}  // namespace cuboid
