#include "builder/calibration/scales.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "builder/precisions.hpp"
#include "cuda/exec/backend.hpp"

namespace cuboid::calibration {
namespace {

constexpr float kMadeUpRange = 4;

}  // namespace

Widths narrowest_layer(const BuildOptions& options) {
  // A thinner layer on the CPU spends more on quantising its input than it saves.
  constexpr Widths kOnCpu = {.channels = 3, .filters = 8, .terms = 32};
  constexpr Widths kOnGpu = {.channels = kFewestIntegerChannels,
                             .filters = kFewestIntegerChannels,
                             .takes_stems = true,
                             .spares_joined = true};
  const bool is_cpu =
      options.targets.empty() && (options.device == DeviceKind::kCpu ||
                                  (options.device == DeviceKind::kAuto && cuda::why_no_gpu()));
  return is_cpu ? kOnCpu : kOnGpu;
}

std::string prefix_of(size_t network) { return network == 0 ? "" : text("network {}/", network); }

Scales cached_scales(const ValueNames& names, const std::vector<Site>& sites,
                     const BuildOptions& options) {
  const std::string& path = options.calibration.cache;
  const Scales cached = read_cache(path);
  // An input's name has lost TensorFlow's ":0".
  const auto find = [&](const std::string& name) {
    return cached.contains(name) ? cached.find(name) : cached.find(name + ":0");
  };
  if (!sites.empty() && std::ranges::none_of(names, [&](const auto& own) {
        return find(own.second) != cached.end();
      })) {
    fail(
        "the calibration cache \"{}\" has a scale for no tensor of this model, such as \"{}\"; "
        "give "
        "the model that it was made for, or delete it and build with --calibrate DATA",
        path, sites.back().tensor);
  }
  Scales scales;
  std::vector<std::string> missing;
  for (const Site& site : sites) {
    if (const auto found = find(site.tensor); found != cached.end()) {
      scales[site.tensor] = found->second;
    } else {
      missing.push_back(site.tensor);
    }
  }
  if (!missing.empty()) {
    options.reporter.note(
        text("\"{}\" has no scale for {} of {} tensors, such as \"{}\", so the layers that read "
             "them stay in floats",
             path, missing.size(), sites.size(), missing[0]));
  }
  return scales;
}

bool add_scales(Source& source, size_t network, const BuildOptions& options) {
  const CalibrationOptions& asked = options.calibration;
  const Graph& graph = *source.graph;
  if (is_quantised(graph)) return true;
  const bool is_cached = has_cache(asked.cache);
  if (!is_cached && asked.uncalibrated == Uncalibrated::kRefuse) {
    fail(
        "INT8 needs scales, and \"{}\" has no Q/DQ nodes{}; make an engine with `cuboid build "
        "--precision int8 --calibrate DATA`, where DATA is arrays, scans or videos like those that "
        "it will "
        "see, or give TensorRT's --calibration-cache",
        source.path,
        asked.cache.empty() ? "" : text(", and the cache \"{}\" is missing or empty", asked.cache));
  }
  if (!is_cached && asked.uncalibrated == Uncalibrated::kFp16) {
    if (asked.data.empty())
      options.reporter.warn(
          "INT8 needs calibration data or scales, and there are none, so the precision is fp16");
    return false;
  }
  const ValueNames names = name_values(graph, source.tensor_names, prefix_of(network));
  const std::vector<Site> sites = find_sites(graph, names, narrowest_layer(options));
  Scales scales;
  if (is_cached) {
    scales = cached_scales(names, sites, options);
  } else {
    for (const Site& site : sites) scales[site.tensor] = kMadeUpRange / kLargestLevel;
  }
  if (scales.empty()) {
    options.reporter.warn("no layer both suits INT8 and has a scale, so all stay in floats");
    return false;
  }
  if (is_cached) {
    options.reporter.note(
        text("the scales are those of \"{}\", unchecked; `cuboid build --calibrate DATA` also "
             "checks them against FP32",
             asked.cache));
  } else {
    options.reporter.warn(
        "with no calibration, INT8's scales are made up: the times hold, but the results mean "
        "nothing");
  }
  source.graph = quantised(graph, sites, scales);
  return true;
}

}  // namespace cuboid::calibration
