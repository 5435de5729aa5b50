#include <algorithm>
#include <array>
#include <limits>
#include <nlohmann/json.hpp>

#include "base/error.hpp"
#include "base/limits.hpp"
#include "import/keras/data.hpp"

namespace cuboid::importer::keras {
namespace {

constexpr size_t kDeepestNesting = 200;
constexpr uint64_t kLargestJsonBytes = uint64_t{256} << 20;

struct SpecialNumber {
  std::string_view word;
  double value;
};

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr std::array kSpecialNumbers = {
    SpecialNumber{"NaN", std::numeric_limits<double>::quiet_NaN()},
    SpecialNumber{"Infinity", kInfinity},
    SpecialNumber{"-Infinity", -kInfinity},
};

// Standard JSON, in which each special number is a string that opens with a zero byte.
std::string standard_json(std::string_view json) {
  std::string standard;
  bool is_in_string = false;
  for (size_t i = 0; i < json.size(); ++i) {
    if (!is_in_string) {
      const auto special = std::ranges::find_if(kSpecialNumbers, [&](const SpecialNumber& number) {
        return json.substr(i).starts_with(number.word);
      });
      if (special != kSpecialNumbers.end()) {
        standard += text("\"\\u0000{}\"", special->word);
        i += special->word.size() - 1;
        continue;
      }
    }
    standard += json[i];
    if (json[i] == '"') is_in_string = !is_in_string;
    if (is_in_string && json[i] == '\\' && i + 1 < json.size()) standard += json[++i];
  }
  return standard;
}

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

// Takes the parser's events. A false return would stop it, but failures are thrown.
class Reader {
 public:
  using Json = nlohmann::json;

  Data result;

  bool null() { return put({}); }
  bool boolean(bool value) { return put(Data::of_flag(value)); }
  bool number_integer(int64_t value) { return put(Data::of_integer(value)); }
  bool number_unsigned(uint64_t value) {
    return value > INT64_MAX ? put(Data::of_real(static_cast<double>(value)))
                             : number_integer(static_cast<int64_t>(value));
  }
  bool number_float(double value, const std::string& /*text*/) { return put(Data::of_real(value)); }
  bool string(std::string& value) {
    for (const SpecialNumber& number : kSpecialNumbers) {
      if (value.starts_with('\0') && value.substr(1) == number.word) {
        return put(Data::of_real(number.value));
      }
    }
    return put(Data::of_text(std::move(value)));
  }
  static bool binary(Json::binary_t& /*value*/) { return false; }
  bool start_object(size_t /*size*/) { return open(Data::Kind::kDict); }
  bool start_array(size_t /*size*/) { return open(Data::Kind::kList); }
  bool key(std::string& name) {
    open_.back().key = std::move(name);
    return true;
  }
  bool end_object() { return put(unwrapped(close())); }
  bool end_array() { return put(close()); }
  static bool parse_error(size_t position, const std::string& /*token*/,
                          const Json::exception& /*error*/) {
    fail(
        "its Keras architecture is damaged or cut short near character {} of the JSON; download or "
        "save the model again",
        position);
  }

 private:
  struct Container {
    Data data;
    std::string key;  // of the value to come
  };

  bool open(Data::Kind kind) {
    if (open_.size() == kDeepestNesting) fail("its JSON nests more than {} deep", kDeepestNesting);
    open_.push_back({Data(kind)});
    return true;
  }

  Data close() {
    Data data = std::move(open_.back().data);
    open_.pop_back();
    return data;
  }

  bool put(Data value) {
    budget_.spend(sizeof value);
    if (open_.empty()) {
      result = std::move(value);
    } else if (Container& inner = open_.back(); inner.data.is_dict()) {
      inner.data.add(inner.key, std::move(value));
    } else {
      inner.data.append(std::move(value));
    }
    return true;
  }

  std::vector<Container> open_;
  DescriptionBudget budget_;
};

}  // namespace

void check_json_size(uint64_t bytes) {
  if (bytes <= kLargestJsonBytes) return;
  fail(ErrorKind::kUnsupported,
       "its JSON has {}, and the limit is {}; keep large arrays in weights, not in the layers' "
       "settings",
       byte_size_text(static_cast<double>(bytes)), byte_size_text(kLargestJsonBytes));
}

Data parse_json(std::string_view json) {
  check_json_size(json.size());
  Reader reader;
  nlohmann::json::sax_parse(standard_json(json), &reader);
  return std::move(reader.result);
}

}  // namespace cuboid::importer::keras
