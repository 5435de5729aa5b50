#include "api/options.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <optional>

#include "api/boundary.hpp"

// Each setter fails with what it expects; set_option() adds the key and the value.
namespace cuboid::api {
namespace {

constexpr int kMostThreads = 4096;
constexpr int kMostRepeats = 1'000'000;

std::vector<std::string_view> split(std::string_view whole, char separator) {
  std::vector<std::string_view> parts;
  for (size_t start = 0; start <= whole.size(); start += parts.back().size() + 1) {
    parts.push_back(whole.substr(start, whole.find(separator, start) - start));
  }
  return parts;
}

template <typename T>
std::optional<T> number(std::string_view digits) {
  T value{};
  const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), value);
  return error == std::errc() && end == std::to_address(digits.end()) ? std::optional(value)
                                                                      : std::nullopt;
}

int integer_between(std::string_view value, int lowest, int highest) {
  const auto parsed = number<int>(value);
  if (!parsed || *parsed < lowest || *parsed > highest) {
    fail("a whole number from {} to {}", lowest, highest);
  }
  return *parsed;
}

// The position of `value` among `names`.
template <typename T>
T choice(std::string_view value, const std::vector<std::string>& names) {
  const auto found = std::ranges::find(names, value);
  if (found == names.end()) fail("one of {}", join(names, ", "));
  return static_cast<T>(found - names.begin());
}

bool flag(std::string_view value) { return choice<bool>(value, {"false", "true"}); }

void set_device(BuildOptions& options, std::string_view value) {
  constexpr std::string_view kNumbered = "cuda:";
  const auto ordinal =
      value.starts_with(kNumbered) ? number<int>(value.substr(kNumbered.size())) : std::nullopt;
  if (ordinal >= 0 || value == "cuda") {
    options.device = DeviceKind::kCuda;
  } else if (value == "cpu" || value == "auto") {
    options.device = value == "cpu" ? DeviceKind::kCpu : DeviceKind::kAuto;
  } else {
    fail("auto, cpu, cuda or cuda:N");
  }
  options.device_ordinal = ordinal.value_or(0);
}

void add_shapes(NamedShapes& shapes, std::string_view value) {
  constexpr const char* kForm = "an input's name and its extents, such as video=1x3x16x112x112";
  NamedShapes added;
  for (const std::string_view entry : split(value, ',')) {
    const size_t equals = entry.rfind('=');
    if (equals == std::string_view::npos || equals == 0) fail("{}", kForm);
    Extents extents;
    // A scalar has no extents.
    if (const std::string_view list = entry.substr(equals + 1); !list.empty()) {
      for (const std::string_view digits : split(list, 'x')) {
        extents.push_back(number<int64_t>(digits).value_or(-1));
        if (extents.back() < 0) fail("{}", kForm);
      }
    }
    added[std::string(entry.substr(0, equals))] = extents;
  }
  for (const auto& [name, extents] : added) shapes[name] = extents;
}

void add_names(std::vector<std::string>& list, std::string_view value) {
  const std::vector<std::string_view> names = split(value, ',');
  if (std::ranges::count(names, "") > 0) fail("names with commas between them");
  list.insert(list.end(), names.begin(), names.end());
}

std::string not_empty(std::string_view value, std::string_view what) {
  if (value.empty()) fail("{}", what);
  return std::string(value);
}

void add_targets(std::vector<std::string>& targets, std::string_view value) {
  const std::vector<std::string_view> names = split(value, ',');
  for (const std::string_view name : names) {
    if (!name.starts_with("sm_") || number<int>(name.substr(3)) < 10) {
      fail("a GPU architecture, such as sm_75 or sm_90");
    }
  }
  for (const std::string_view name : names) {
    if (std::ranges::count(targets, name) == 0) targets.emplace_back(name);
  }
}

InputFile named_file(std::string_view value) {
  const size_t equals = value.find('=');
  if (equals == std::string_view::npos) return {.path = std::string(value)};
  if (equals == 0 || equals + 1 == value.size()) fail("a name and a file, such as x=clip.npy");
  return {std::string(value.substr(0, equals)), std::string(value.substr(equals + 1))};
}

double finite_number(std::string_view value) {
  const double parsed = number<double>(value).value_or(NAN);
  if (!std::isfinite(parsed)) fail("a number");
  return parsed;
}

struct Key {
  std::string_view name;
  void (*set)(cuboid_options& all, std::string_view value);
};

// clang-format off
constexpr auto kKeys = std::to_array<Key>({
    {"device", [](auto& all, auto value) { set_device(all.build, value); }},
    {"precision", [](auto& all, auto value) {
       all.build.precision = choice<Precision>(value, {"fp32", "tf32", "fp16", "bf16"}); }},
    {"shape", [](auto& all, auto value) { add_shapes(all.build.shapes, value); }},
    {"tune-shape", [](auto& all, auto value) { add_shapes(all.build.tune_shapes, value); }},
    {"outputs", [](auto& all, auto value) { add_names(all.build.outputs, value); }},
    {"cut", [](auto& all, auto value) { add_names(all.build.cuts, value); }},
    {"signature", [](auto& all, auto value) { all.build.signature = not_empty(value, "a name"); }},
    {"weights", [](auto& all, auto value) { all.build.weights = not_empty(value, "a file"); }},
    {"threads", [](auto& all, auto value) {
       all.build.threads = integer_between(value, 0, kMostThreads); }},
    {"tune", [](auto& all, auto value) { all.build.tune = flag(value); }},
    {"target", [](auto& all, auto value) { add_targets(all.build.targets, value); }},
    {"strip", [](auto& all, auto value) { all.build.strip = flag(value); }},
    {"inputs", [](auto& all, auto value) { all.inputs.push_back({.path = std::string(value)}); }},
    {"input", [](auto& all, auto value) { all.inputs.push_back(named_file(value)); }},
    {"repeats", [](auto& all, auto value) {
       all.bench.repeats = integer_between(value, 1, kMostRepeats); }},
    {"profile", [](auto& all, auto value) { all.bench.profile = flag(value); }},
    {"intensity", [](auto& all, auto value) {
       all.segment.intensity = choice<Intensity>(value, {"none", "minmax", "zscore"}); }},
    {"threshold", [](auto& all, auto value) { all.segment.threshold = finite_number(value); }},
});
// clang-format on

void set_option(cuboid_options& options, std::string_view name, std::string_view value) {
  const auto* key = std::ranges::find(kKeys, name, &Key::name);
  if (key == kKeys.end()) {
    std::vector<std::string> names;
    for (const Key& known : kKeys) names.emplace_back(known.name);
    fail("there is no option \"{}\"; the options are {}", name, join(names, ", "));
  }
  try {
    key->set(options, value);
  } catch (const Error& expected) {
    fail("the option \"{}\" is \"{}\", but takes {}", name, value, expected.what());
  }
}

}  // namespace
}  // namespace cuboid::api

using namespace cuboid;
using namespace cuboid::api;

cuboid_status cuboid_options_create(cuboid_options** options) {
  return creating(options, [] { return std::make_unique<cuboid_options>(); });
}

void cuboid_options_destroy(cuboid_options* options) { delete options; }

cuboid_status cuboid_options_set(cuboid_options* options, const char* key, const char* value) {
  return guarded([&] {
    set_option(*required(options, "options"), required(key, "key"), required(value, "value"));
  });
}

cuboid_status cuboid_options_on_message(cuboid_options* options, cuboid_message_callback callback,
                                        void* user_data) {
  return guarded([&] {
    required(options, "options")->build.reporter.on_message = [=](Reporter::Level level,
                                                                  std::string_view message) {
      if (callback == nullptr) return;
      callback(user_data, level == Reporter::Level::kWarning ? CUBOID_WARNING : CUBOID_NOTE,
               std::string(message).c_str());
    };
  });
}

cuboid_status cuboid_options_on_progress(cuboid_options* options, cuboid_progress_callback callback,
                                         void* user_data) {
  return guarded([&] {
    required(options, "options")->build.reporter.on_progress = [=](std::string_view stage,
                                                                   int64_t done, int64_t total) {
      return callback == nullptr ||
             callback(user_data, std::string(stage).c_str(), done, total) == 0;
    };
  });
}
