#include <array>

#include "api/option_keys.hpp"
#include "ir/states.hpp"

namespace cuboid::api {
namespace {

constexpr int kMostThreads = 4096;
constexpr int kMostStepFrames = 1 << 20;

void set_device(BuildOptions& options, std::string_view value) {
  constexpr std::string_view kNumbered = "cuda:";
  const auto ordinal =
      value.starts_with(kNumbered) ? number<int>(value.substr(kNumbered.size())) : std::nullopt;
  const bool is_current = value == "cuda:current";
  if (ordinal >= 0 || is_current || value == "cuda") {
    options.device = DeviceKind::kCuda;
  } else if (value == "cpu" || value == "auto") {
    options.device = value == "cpu" ? DeviceKind::kCpu : DeviceKind::kAuto;
  } else {
    fail("auto, cpu, cuda or cuda:N");
  }
  options.device_ordinal = is_current ? kCallersContext : ordinal.value_or(0);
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

// An axis alone is that of the only input.
void add_axes(std::map<std::string, int>& axes, std::string_view value) {
  std::map<std::string, int> added;
  for (const std::string_view entry : split(value, ',')) {
    const size_t equals = entry.rfind('=');
    const bool is_named = equals != std::string_view::npos;
    const int axis = number<int>(is_named ? entry.substr(equals + 1) : entry).value_or(-1);
    if (axis < 0) fail("an input's name and its axis of time, such as video=2, or the axis alone");
    added[std::string(is_named ? entry.substr(0, equals) : "")] = axis;
  }
  for (const auto& [name, axis] : added) axes[name] = axis;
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

Precision precision(std::string_view value) {
  return choice<Precision>(value, {"fp32", "tf32", "fp16", "bf16", "int8"});
}

// To ask for calibration is to ask for INT8.
CalibrationOptions& calibration_of(BuildOptions& options) {
  if (!options.precision) options.precision = Precision::kInt8;
  return options.calibration;
}

double percentile(std::string_view value) {
  const double share = finite_number(value);
  if (share < 50 || share > 100) fail("a number from 50 to 100, such as 99.99");
  return share;
}

void add_layer_precisions(std::vector<LayerPrecision>& entries, std::string_view value) {
  std::vector<LayerPrecision> added;
  for (const std::string_view entry : split(value, ',')) {
    const size_t colon = entry.rfind(':');
    if (colon == std::string_view::npos || colon == 0)
      fail("nodes and their precisions, such as head/*:fp32");
    added.push_back({std::string(entry.substr(0, colon)), precision(entry.substr(colon + 1))});
    if (added.back().precision == Precision::kInt8)
      fail(
          "a float's precision; under --precision int8, the layers that it does not name are in "
          "INT8");
  }
  entries.insert(entries.end(), added.begin(), added.end());
}

void set_reader(ModelOptions& options, std::string_view value) {
  std::vector<std::string> names = exporter::target_names();
  names.emplace_back("triton");  // in the place of Target::kStandard
  options.target = choice<exporter::Target>(value, names);
  options.for_triton = value == "triton";
}

// clang-format off
constexpr auto kKeys = std::to_array<Key>({
    {"device", [](auto& all, auto value) { set_device(all.build, value); }},
    {"precision", [](auto& all, auto value) { all.build.precision = precision(value); }},
    {"tf32", [](auto& all, auto value) { all.build.allows_tf32 = flag(value); }},
    {"layer-precisions", [](auto& all, auto value) {
       add_layer_precisions(all.build.layer_precisions, value); }},
    {"calibrate", [](auto& all, auto value) {
       calibration_of(all.build).data.push_back(not_empty(value, "a file or a folder")); }},
    {"calibration", [](auto& all, auto value) {
       all.build.calibration.method = choice<RangeMethod>(value, {"max", "percentile", "entropy"}); }},
    {"percentile", [](auto& all, auto value) {
       all.build.calibration.percentile = percentile(value);
       if (!all.build.calibration.method) all.build.calibration.method = RangeMethod::kPercentile; }},
    {"calibration-cache", [](auto& all, auto value) {
       calibration_of(all.build).cache = not_empty(value, "a file"); }},
    {"uncalibrated", [](auto& all, auto value) {
       all.build.calibration.uncalibrated = choice<Uncalibrated>(value, {"refuse", "fp16", "timing"}); }},
    {"for", [](auto& all, auto value) { set_reader(all.model, value); }},
    {"shape", [](auto& all, auto value) { add_shapes(all.build.shapes, value); }},
    {"tune-shape", [](auto& all, auto value) { add_shapes(all.build.tune_shapes, value); }},
    {"outputs", [](auto& all, auto value) { add_names(all.build.outputs, value); }},
    {"cut", [](auto& all, auto value) { add_names(all.build.cuts, value); }},
    {"state", [](auto& all, auto value) { add_state_pairs(all.build.states, value); }},
    {"stream", [](auto& all, auto value) { add_axes(all.build.stream_axes, value); }},
    {"stream-step", [](auto& all, auto value) {
       all.build.stream_step = integer_between(value, 1, kMostStepFrames); }},
    {"signature", [](auto& all, auto value) { all.build.signature = not_empty(value, "a name"); }},
    {"weights", [](auto& all, auto value) { all.build.weights = not_empty(value, "a file"); }},
    {"plugin", [](auto& all, auto value) {
       all.build.plugins.push_back(not_empty(value, "a shared library")); }},
    {"threads", [](auto& all, auto value) {
       all.segment.files.threads = all.build.threads = integer_between(value, 0, kMostThreads); }},
    {"tune", [](auto& all, auto value) { all.build.tune = flag(value); }},
    {"target", [](auto& all, auto value) { add_targets(all.build.targets, value); }},
    {"metadata", [](auto& all, auto value) { all.build.metadata = value; }},
    {"strip", [](auto& all, auto value) { all.build.strip = flag(value); }},
});
// clang-format on

}  // namespace

std::span<const Key> build_keys() { return kKeys; }

}  // namespace cuboid::api
