#include "trtexec_flags.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <stdexcept>

namespace cuboid::cli {
namespace {

struct Group {
  const char* names;
  const char* about;
};

// clang-format off
constexpr auto kWorking = std::to_array<Group>({
    {"onnx saveEngine loadEngine", "Any model that cuboid reads, and cuboid's own engines"},
    {"shapes minShapes optShapes maxShapes profile useProfile", "The engine is tuned for the opt shapes, and takes any size"},
    {"fp16 bf16 best fp8 int4 noTF32 stronglyTyped", "The default is the model's types, with TF32. The narrower types run in FP16"},
    {"int8 calib", "With the scales of Q/DQ nodes or of the cache. With none it is timed in INT8, but saved in FP16"},
    {"layerPrecisions precisionConstraints", "By the model's node names, with * for any text. An exact name beats a *"},
    {"inputIOFormats outputIOFormats", "Inputs and outputs keep the model's types and layouts"},
    {"workspace memPoolSize", "Read in any spelling, and shown beside what the engine takes"},
    {"builderOptimizationLevel", "0 chooses kernels by rule; any other times them"},
    {"device buildOnly skipInference timeDeserialize loadInputs verbose help", "As in TensorRT"},
    {"iterations duration warmUp avgRuns percentile noDataTransfers includeDataTransfers", "As in TensorRT; copies are timed apart"},
    {"dumpOutput dumpProfile dumpLayerInfo dumpRawBindingsToFile exportTimes exportOutput exportProfile exportLayerInfo", "As in TensorRT 10"},
    {"uff deploy model loadRefOutputs saveDebugTensors saveAllDebugTensors", "Refused, with what to do instead"},
});

constexpr auto kIdle = std::to_array<Group>({
    {"explicitBatch batch maxBatch", "the batch is always the model's own first axis"},
    {"explicitPrecision", "a model's own types and its Q/DQ nodes are always honoured"},
    {"markDebug markUnfusedTensorsAsDebugTensors", "`cuboid run --outputs NAME` gives any inner tensor"},
    {"uffInput uffNHWC output", "it is for UFF and Caffe models"},
    {"calibProfile minShapesCalib optShapesCalib maxShapesCalib", "it reads a cache; `cuboid build --calibrate` makes one"},
    {"layerOutputTypes strictTypes", "a layer stores its result in its own precision; see --layerPrecisions"},
    {"timingCacheFile noBuilderCache noCompilationCache errorOnTimingCacheMiss", "timings and kernels are cached in CUBOID_CACHE_DIR"},
    {"tacticSources avgTiming minTiming sparsity heuristic preview maxTactics directIO tilingOptimizationLevel l2LimitForTiling "
     "onnxNativeInstanceNorm pluginInstanceNorm maxAuxStreams", "cuboid chooses among its own kernels"},
    {"refit dumpRefit timeRefit stripWeights stripAllWeights weightless allowWeightStreaming weightStreamingBudget", "the weights are part of the engine"},
    {"versionCompatible vc hardwareCompatibilityLevel excludeLeanRuntime useRuntime leanDLLPath runtimePlatform",
     "a cuboid engine already runs on later releases and on other GPUs"},
    {"plugins staticPlugins dynamicPlugins setPluginsToSerialize ignoreParsedPluginLibs",
     "TensorRT's plugins cannot be loaded; cuboid has its own, through `cuboid build --plugin`"},
    {"useDLACore allowGPUFallback layerDeviceTypes buildDLAStandalone safe consistency restricted", "cuboid runs on the GPU or the CPU"},
    {"streams infStreams threads exposeDMA sleepTime idleTime useSpinWait noSpinWait useManagedMemory persistentCacheRatio "
     "allocationStrategy", "runs follow each other on one stream"},
    {"useCudaGraph noCudaGraph", "a run is always one CUDA graph"},
    {"separateProfileRun profilingVerbosity nvtxMode", "layers are always profiled apart, and in full"},
    {"accuracyThreshold accuracyAlgorithm atol rtol", "use `cuboid compare --expected`"},
    {"tempdir tempfileControls asyncFileReader monitorMemory dumpOptimizationProfile getPlanVersionOnly", "it is about TensorRT's own runtime"},
});
// clang-format on

std::vector<std::string> parts_of(const std::string& whole, char separator) {
  std::vector<std::string> parts(1);
  bool is_quoted = false;
  for (const char c : whole) {
    is_quoted ^= c == '\'';
    if (c == separator && !is_quoted) {
      parts.emplace_back();
    } else {
      parts.back() += c;
    }
  }
  return parts;
}

template <typename Groups>
const Group* group_of(const Groups& groups, const std::string& name) {
  const auto found = std::ranges::find_if(groups, [&](const Group& group) {
    return std::ranges::count(parts_of(group.names, ' '), name) > 0;
  });
  return found == groups.end() ? nullptr : &*found;
}

// A number, and what follows it.
std::pair<double, std::string> leading_number(const std::string& flag, const std::string& value) {
  char* end = nullptr;
  const double number = std::strtod(value.c_str(), &end);
  if (end == value.c_str() || !std::isfinite(number))
    throw std::invalid_argument("--" + flag + " takes a number, not \"" + value + "\"");
  return {number, end};
}

// TensorRT's versions disagree about the suffixes, so each means what it says.
double mebibytes(const std::string& flag, const std::string& value) {
  auto [number, unit] = leading_number(flag, value);
  std::ranges::transform(unit, unit.begin(), [](unsigned char c) { return std::toupper(c); });
  const size_t power = unit.empty() ? 2 : std::string("BKMG").find(unit[0]);
  const std::string rest = unit.empty() ? "" : unit.substr(1);
  if (power == std::string::npos || (!rest.empty() && rest != "B" && rest != "IB")) {
    throw std::invalid_argument("--" + flag + " takes a size such as 4096, 4096MiB or 4G, not \"" +
                                value + "\"");
  }
  return std::ldexp(number, 10 * (static_cast<int>(power) - 2));
}

}  // namespace

TrtexecFlags::TrtexecFlags(const std::vector<std::string>& words) {
  // Shape flags belong to the profile that was last named, and only the one in use matters.
  std::string used = "0";
  for (const std::string& word : words) {
    if (word.starts_with("--useProfile=")) used = word.substr(word.find('=') + 1);
  }
  for (const std::string& word : words) {
    const size_t equals = word.find('=');
    const std::string name =
        word == "-h" ? "help" : (word.starts_with("--") ? word.substr(2, equals - 2) : "");
    if (group_of(kWorking, name) == nullptr && group_of(kIdle, name) == nullptr) {
      throw std::invalid_argument(
          "Unknown option: " + word +
          (word.starts_with('-') ? "" : "; a value follows its option after ="));
    }
    if (name.ends_with("Shapes") && has("profile") && text("profile") != used) continue;
    values_[name].push_back(equals == std::string::npos ? "" : word.substr(equals + 1));
  }
}

std::string TrtexecFlags::text(const std::string& name) const {
  if (!has(name)) return "";
  if (values_.at(name).back().empty())
    throw std::invalid_argument("--" + name + " needs a value, after =");
  return values_.at(name).back();
}

std::vector<double> TrtexecFlags::numbers(const std::string& name,
                                          const std::vector<double>& usual) const {
  if (!has(name)) return usual;
  std::vector<double> result;
  for (const std::string& part : parts_of(text(name), ',')) {
    const auto [number, rest] = leading_number(name, part);
    if (!rest.empty() || number < 0)
      throw std::invalid_argument("--" + name + " takes numbers from 0, not \"" + part + "\"");
    result.push_back(number);
  }
  return result;
}

double TrtexecFlags::number(const std::string& name, double usual) const {
  return numbers(name, {usual}).back();
}

std::vector<std::pair<std::string, std::string>> TrtexecFlags::pairs(
    const std::string& name) const {
  std::vector<std::pair<std::string, std::string>> result;
  for (const std::string& value : has(name) ? values_.at(name) : std::vector<std::string>{}) {
    for (const std::string& entry : parts_of(value, ',')) {
      const bool is_quoted = entry.starts_with('\'');
      const size_t end = is_quoted ? entry.find("':") : entry.rfind(':');
      if (end == std::string::npos || end == 0)
        throw std::invalid_argument("--" + name + " takes name:value, not \"" + entry + "\"");
      result.emplace_back(is_quoted ? entry.substr(1, end - 1) : entry.substr(0, end),
                          entry.substr(end + (is_quoted ? 2 : 1)));
    }
  }
  return result;
}

std::vector<std::string> TrtexecFlags::idle_notes() const {
  std::vector<std::string> notes;
  for (const auto& [name, values] : values_) {
    if (const Group* group = group_of(kIdle, name))
      notes.push_back("--" + name + " has no effect: " + group->about);
  }
  return notes;
}

std::optional<double> TrtexecFlags::workspace_mib() const {
  std::optional<double> size;
  if (has("workspace")) size = mebibytes("workspace", text("workspace"));
  for (const auto& [pool, value] : pairs("memPoolSize")) {
    const double own = mebibytes("memPoolSize", value);
    if (pool == "workspace") size = own;
  }
  return size;
}

std::string trtexec_help() {
  std::string result =
      "cuboid's translation of TensorRT's trtexec, 7 to 11. Its engines are cuboid's own.\n\n";
  const auto add = [&](const Group& group, const char* opening) {
    for (const std::string& name : parts_of(group.names, ' ')) result += " --" + name;
    result += std::string("\n      ") + opening + group.about + ".\n";
  };
  for (const Group& group : kWorking) add(group, "");
  result += '\n';
  for (const Group& group : kIdle) add(group, "No effect: ");
  return result;
}

}  // namespace cuboid::cli
