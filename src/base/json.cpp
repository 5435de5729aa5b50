#include "base/json.hpp"

#include <algorithm>
#include <array>
#include <limits>
#include <nlohmann/json.hpp>
#include <set>

#include "base/error.hpp"
#include "base/limits.hpp"
#include "base/parse.hpp"
#include "base/printable.hpp"

namespace cuboid {
namespace {

// The parser sees such a word as a string that opens with a zero byte.
struct NonFinite {
  std::string_view word;
  double value;
};

using Doubles = std::numeric_limits<double>;
constexpr std::array kNonFinite = {NonFinite{"NaN", Doubles::quiet_NaN()},
                                   NonFinite{"Infinity", Doubles::infinity()},
                                   NonFinite{"-Infinity", -Doubles::infinity()}};

// Leaves strings and comments as they are.
std::string as_strict_json(std::string_view rest, const JsonRules& rules) {
  std::string result;
  size_t comma = std::string::npos;  // one that only spaces follow so far
  const auto through = [&](std::string_view end) {
    return std::min(rest.find(end, 2), rest.size() - end.size()) + end.size();
  };
  while (!rest.empty()) {
    size_t length = 1;
    std::string replacement;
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
      }
      for (const auto& [word, value] : kNonFinite) {
        if (!rest.starts_with(word) || (!rules.keeps_non_finite && word != "NaN")) continue;
        length = word.size();
        replacement = rules.keeps_non_finite ? text("\"\\u0000{}\"", word) : "null";
      }
    }
    result += replacement.empty() ? rest.substr(0, length) : replacement;
    rest.remove_prefix(length);
  }
  return result;
}

// Takes the parser's events. The library's own builder has no limits, and takes quadratic time
// over the keys of an ordered object.
class Builder {
 public:
  explicit Builder(const JsonRules& rules) : rules_(rules) {}

  Json result() { return std::move(open_[0].values.at(0)); }

  bool null() { return put({}); }
  bool boolean(bool value) { return put(value); }
  bool number_integer(int64_t value) { return put(value); }
  bool number_unsigned(uint64_t value) { return put(value); }
  bool number_float(double value, const std::string& /*typed*/) { return put(value); }
  bool string(std::string& value) {
    for (const auto& [word, number] : kNonFinite) {
      if (rules_.keeps_non_finite && value.starts_with('\0') && value.substr(1) == word)
        return put(number);
    }
    return put(std::move(value));
  }
  static bool binary(Json::binary_t& /*value*/) { return false; }
  bool start_object(size_t size) { return start_array(size); }
  bool start_array(size_t /*size*/) {
    if (open_.size() > rules_.deepest_nesting)
      fail("its JSON nests more than {} deep", rules_.deepest_nesting);
    open_.emplace_back();
    return true;
  }
  bool key(std::string& name) {
    open_.back().keys.push_back(std::move(name));
    return true;
  }
  bool end_array() { return put(close().values); }
  bool end_object() {
    auto [keys, values] = close();
    std::set<std::string_view> seen;
    Json::object_t members;
    members.reserve(keys.size());
    for (size_t i = 0; i < keys.size(); ++i) {
      if (!seen.insert(keys[i]).second) fail("it gives \"{}\" twice; keep one", keys[i]);
      members.emplace_back(keys[i], std::move(values[i]));
    }
    return put(std::move(members));
  }
  static bool parse_error(size_t /*position*/, const std::string& /*token*/,
                          const Json::exception& error) {
    constexpr size_t kLongestReason = 300;  // it quotes the last token, of any length
    const std::string_view reason = error.what();
    fail("it is not JSON: {}", trimmed(reason.substr(reason.find(']') + 1, kLongestReason)));
  }

 private:
  struct Container {
    std::vector<std::string> keys;
    Json::array_t values;
  };

  Container close() {
    Container last = std::move(open_.back());
    open_.pop_back();
    return last;
  }

  bool put(Json value) {
    constexpr size_t kBytesPerValue = 128;  // with the form that the caller gives it
    budget_.spend(kBytesPerValue);
    open_.back().values.push_back(std::move(value));
    return true;
  }

  JsonRules rules_;
  std::vector<Container> open_ = std::vector<Container>(1);  // the first holds the document
  DescriptionBudget budget_;
};

}  // namespace

std::string json_text(const Json& value) {
  // The library escapes only the controls below a space. printable() has JSON's form for all the
  // others but DEL.
  std::string escaped;
  for (const char c : value.dump(-1, ' ', false, Json::error_handler_t::replace))
    escaped += c == '\x7f' ? std::string_view("\\u007f") : std::string_view(&c, 1);
  return printable(escaped);
}

std::string json_string(std::string_view value) { return json_text(std::string(value)); }

Json parse_json(std::string_view content, const JsonRules& rules) {
  Builder builder(rules);
  Json::sax_parse(as_strict_json(content, rules), &builder, Json::input_format_t::json, true, true);
  return builder.result();
}

}  // namespace cuboid
