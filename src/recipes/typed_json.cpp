#include "recipes/typed_json.hpp"

#include <set>

#include "base/parse.hpp"

namespace cuboid {
namespace {

using nlohmann::json;

constexpr size_t kDeepestNesting = 64;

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

// A pass of its own, since a callback makes the parser quadratic in a list of objects.
class Checker : public nlohmann::json_sax<json> {
 public:
  bool null() override { return true; }
  bool boolean(bool /*value*/) override { return true; }
  bool number_integer(number_integer_t /*value*/) override { return true; }
  bool number_unsigned(number_unsigned_t /*value*/) override { return true; }
  bool number_float(number_float_t /*value*/, const string_t& /*typed*/) override { return true; }
  bool string(string_t& /*value*/) override { return true; }
  bool binary(binary_t& /*value*/) override { return true; }
  bool start_object(size_t /*size*/) override { return enter(); }
  bool start_array(size_t /*size*/) override { return enter(); }
  bool end_object() override { return leave(); }
  bool end_array() override { return leave(); }

  bool key(string_t& name) override {
    if (!keys_.back().insert(name).second) fail("it gives \"{}\" twice; keep one", name);
    return true;
  }

  bool parse_error(size_t /*position*/, const std::string& /*token*/,
                   const json::exception& error) override {
    const std::string_view message = error.what();
    fail("it is not JSON: {}", trimmed(message.substr(message.find(']') + 1)));
  }

 private:
  bool enter() {
    if (keys_.size() == kDeepestNesting) fail("it is nested more than {} deep", kDeepestNesting);
    keys_.emplace_back();
    return true;
  }
  bool leave() {
    keys_.pop_back();
    return true;
  }

  std::vector<std::set<std::string>> keys_;
};

}  // namespace

json parse_typed_json(const std::string& content) {
  const std::string strict = as_strict_json(content);
  Checker checker;
  json::sax_parse(strict, &checker, json::input_format_t::json, true, true);
  return json::parse(strict, nullptr, true, true);
}

}  // namespace cuboid
