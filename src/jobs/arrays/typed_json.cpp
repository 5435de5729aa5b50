#include "jobs/arrays/typed_json.hpp"

#include <set>

#include "base/parse.hpp"

namespace cuboid {
namespace {

using nlohmann::json;

constexpr int kDeepestNesting = 64;

// Leaves strings and comments as they are.
std::string as_strict_json(std::string_view rest) {
  std::string result;
  size_t comma = std::string::npos;  // one that only spaces follow so far
  const auto through = [&](std::string_view end) {
    return std::min(rest.find(end, 2), rest.size() - end.size()) + end.size();
  };
  while (!rest.empty()) {
    size_t length = 1;
    std::string_view replacement;
    if (rest.starts_with("//") || rest.starts_with("/*")) {
      length = through(rest[1] == '/' ? "\n" : "*/");
    } else if (rest.starts_with("\u00a0")) {
      length = 2;
      replacement = " ";
    } else if (std::isspace(static_cast<unsigned char>(rest[0])) == 0) {
      if ((rest[0] == '}' || rest[0] == ']') && comma != std::string::npos) result[comma] = ' ';
      comma = rest[0] == ',' ? result.size() : std::string::npos;
      if (rest[0] == '"') {
        while (length < rest.size() && rest[length] != '"') length += rest[length] == '\\' ? 2 : 1;
        length = std::min(length + 1, rest.size());
      } else if (rest.starts_with("NaN")) {
        length = 3;
        replacement = "null";
      }
    }
    result += replacement.empty() ? rest.substr(0, length) : replacement;
    rest.remove_prefix(length);
  }
  return result;
}

}  // namespace

json parse_typed_json(const std::string& content) {
  std::vector<std::set<std::string>> keys;
  const auto watch = [&](int depth, json::parse_event_t event, const json& parsed) {
    if (depth > kDeepestNesting) fail("it is nested more than {} deep", kDeepestNesting);
    if (event == json::parse_event_t::object_start) keys.emplace_back();
    if (event == json::parse_event_t::object_end) keys.pop_back();
    if (event == json::parse_event_t::key && !keys.back().insert(parsed).second) {
      fail("it gives {} twice; keep one", parsed.dump());
    }
    return true;
  };
  try {
    return json::parse(as_strict_json(content), watch, true, true);
  } catch (const json::exception& error) {
    const std::string_view message = error.what();
    fail("it is not JSON: {}", trimmed(message.substr(message.find(']') + 1)));
  }
}

LabelNames label_names_of(const json& value) {
  constexpr const char* kForm = "labels must be a list of names, or pair each name with a number";
  if (!value.is_structured()) fail("{}", kForm);
  LabelNames names;
  for (const auto& [key, item] : value.items()) {
    const std::string other = item.is_string() ? item.get<std::string>() : item.dump();
    const bool key_is_number = item.is_string() && number<int>(trimmed(key));
    const auto label = number<int>(trimmed(key_is_number ? key : other));
    if (!label || *label < 0 || (value.is_array() && !key_is_number)) fail("{}", kForm);
    if (!names.emplace(*label, trimmed(key_is_number ? other : key)).second) {
      fail("the label {} has two names", *label);
    }
  }
  return names;
}

}  // namespace cuboid
