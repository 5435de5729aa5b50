#include <fnmatch.h>

#include <chrono>
#include <cstdio>
#include <functional>
#include <set>
#include <sstream>

#include "../arguments.hpp"
#include "../console.hpp"
#include "raw_tensors.hpp"
#include "tools.hpp"
#include "trtexec_reports.hpp"

namespace cuboid::cli {
namespace {

using Shapes = std::map<std::string, std::string>;  // "1x3x8", by the input's own name

constexpr int kTimedLoads = 20;

double seconds_of(const std::function<void()>& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

// The type that an entry of --inputIOFormats, such as fp16:chw, gives is not the port's.
bool changes_a_type(const std::vector<std::pair<std::string, std::string>>& formats,
                    const Json& ports) {
  for (size_t i = 0; i < ports.size(); ++i) {
    std::string type = formats[std::min(i, formats.size() - 1)].first;
    if (type.starts_with("fp")) type.replace(0, 2, "float");
    if (ports[i].at("type") != (type == "bf16" ? "bfloat16" : type)) return true;
  }
  return false;
}

class Trtexec {
 public:
  explicit Trtexec(const TrtexecFlags& flags)
      : flags_(flags), workspace_mib_(flags.workspace_mib()) {}

  void run() {
    refuse_other_formats();
    log('I', "This is cuboid " + std::string(cuboid_version()) +
                 ", not TensorRT. Its engines are its own, and neither can load the other's.");
    for (const std::string& note : flags_.idle_notes()) log('W', note);
    const std::string source = flags_.text(flags_.has("loadEngine") ? "loadEngine" : "onnx");
    plan_files(source);
    ports_ = Json::parse(check(source));
    explain_formats();
    files_.commit_after([&] { build_and_measure(source); });
    if (skips_inference() || flags_.has("timeDeserialize") || !is_endless()) return;
    log('W', "--duration=-1: inference now runs until it is stopped with Ctrl-C");
    std::vector<RawTensor> inputs;
    run_on_raw_tensors(inputs, true);
  }

 private:
  bool skips_inference() const { return flags_.has("buildOnly") || flags_.has("skipInference"); }
  bool is_endless() const { return flags_.text("duration") == "-1"; }

  void build_and_measure(const std::string& source) {
    if (flags_.has("loadEngine")) {
      engine_ = source;
    } else {
      engine_ = flags_.has("saveEngine") ? files_.draft_of(flags_.text("saveEngine"))
                                         : scratch_.file("engine");
      build_engine(source);
    }
    if (flags_.has("dumpLayerInfo") || flags_.has("exportLayerInfo") || flags_.has("verbose")) {
      report_layers(layers_of(Json::parse(inspect(engine_))), flags_, files_);
    }
    if (skips_inference()) {
      log('I', "Skipped inference phase");
    } else if (flags_.has("timeDeserialize")) {
      time_loading();
    } else {
      infer();
    }
  }

  void plan_files(const std::string& source) {
    if (flags_.has("loadEngine") && flags_.has("saveEngine"))
      throw std::invalid_argument("give --loadEngine or --saveEngine, not both");
    files_.protect(source);
    if (flags_.has("calib")) files_.protect(flags_.text("calib"));
    for (const auto& [name, path] : flags_.pairs("loadInputs")) files_.protect(path);
    for (const auto& [flag, kind] : {std::pair("saveEngine", engine_kind()),
                                     {"exportTimes", json_kind("times", "computeMs")},
                                     {"exportOutput", json_kind("outputs", "dimensions")},
                                     {"exportProfile", json_kind("a profile", "count")},
                                     {"exportLayerInfo", json_kind("layers", "Layers")}}) {
      if (flags_.has(flag)) files_.plan(flags_.text(flag), kind);
    }
  }

  void time_loading() const {
    Options options = placed();
    const auto load = [&] { return 1000 * seconds_of([&] { Engine(engine_, options); }); };
    const double first = load();
    options.on_message([](cuboid_level, const char*) {});
    double total = 0;
    for (int i = 0; i < kTimedLoads; ++i) total += load();
    log('I', "Total deserialization time = " + brief(total, 6) + " milliseconds in " +
                 std::to_string(kTimedLoads) +
                 " iterations, average time = " + brief(total / kTimedLoads, 6) +
                 " milliseconds, first time = " + brief(first, 6) + " milliseconds.");
  }

  void refuse_other_formats() const {
    if (flags_.has("uff"))
      throw std::invalid_argument(
          "cuboid reads the frozen graph itself, with no UFF; give it as --onnx=model.pb");
    if (flags_.has("deploy") || flags_.has("model"))
      throw std::invalid_argument("cuboid does not read Caffe models; convert it to ONNX");
    if (flags_.has("loadRefOutputs"))
      throw std::invalid_argument(
          "to hold outputs to a reference, use `cuboid compare --expected`");
    if (flags_.has("saveDebugTensors") || flags_.has("saveAllDebugTensors"))
      throw std::invalid_argument("to save inner tensors, use `cuboid run --outputs NAME`");
    if (!flags_.has("onnx") && !flags_.has("loadEngine"))
      throw std::invalid_argument(
          "Model missing or format not recognized; give --onnx or --loadEngine");
  }

  // Raw data in another type or layout would be misread, so that is refused.
  void explain_formats() const {
    for (const auto& [flag, role] :
         {std::pair<std::string, std::string>("inputIOFormats", "inputs"),
          {"outputIOFormats", "outputs"}}) {
      if (!flags_.has(flag)) continue;
      const std::string formats = flags_.text(flag);
      const bool is_plain =
          fnmatch("*@(hwc|chw[0-9]|dhw32|dla_)*", formats.c_str(), FNM_EXTMATCH) != 0;
      std::vector<std::string> types;
      for (const Json& port : ports_.at(role))
        types.push_back(word(port.at("name")) + " " + word(port.at("type")));
      const std::string fact =
          role + " keep the model's own layouts and types (" + joined(types, ", ") + ")";
      if (flags_.has(role == "inputs" ? "loadInputs" : "dumpRawBindingsToFile") &&
          (!is_plain || (formats.find(':') != std::string::npos &&
                         changes_a_type(flags_.pairs(flag), ports_.at(role))))) {
        throw std::invalid_argument("--" + flag + "=" + formats + " cannot be honoured: " + fact);
      }
      log('W', "--" + flag + " has no effect: " + fact);
    }
  }

  std::vector<std::string> inputs_named(const std::string& flag, const std::string& pattern) const {
    const size_t star = pattern.find('*');
    std::vector<std::string> found;
    std::vector<std::string> all;
    for (const Json& input : ports_.at("inputs")) {
      const std::string& name = all.emplace_back(input.at("name"));
      const bool fits = star != std::string::npos && name.size() + 1 >= pattern.size() &&
                        name.starts_with(pattern.substr(0, star)) &&
                        name.ends_with(pattern.substr(star + 1));
      if (fits || name == pattern || name + ":0" == pattern || name == pattern + ":0")
        found.push_back(name);
    }
    if (found.empty())
      throw std::invalid_argument("--" + flag + " names \"" + pattern + "\", but the inputs are " +
                                  joined(all, ", "));
    return found;
  }

  Shapes shapes(const std::string& flag) const {
    Shapes result;
    for (const auto& [pattern, extents] : flags_.pairs(flag)) {
      for (const std::string& name : inputs_named(flag, pattern))
        result[name] = extents == "scalar" ? "" : extents;
    }
    return result;
  }

  static void set_shapes(Options& options, const char* key, const Shapes& shapes) {
    for (const auto& [name, extents] : shapes) options.set(key, name + "=" + extents);
  }

  Options placed() const {
    Options options;
    if (flags_.number("device", 0) > 0) options.set("device", "cuda:" + flags_.text("device"));
    options.on_message([](cuboid_level level, const char* message) {
      log(level == CUBOID_WARNING ? 'W' : 'I', message);
    });
    return options;
  }

  bool wants_int8() const {
    return flags_.has("int8") || (flags_.has("best") && flags_.has("calib"));
  }

  // TensorRT makes up the scales that it lacks. That is only done here if no result is kept.
  void set_calibration(Options& options) const {
    if (flags_.has("calib")) {
      options.set("calibration-cache", flags_.text("calib"));
      return;
    }
    const bool keeps_results = flags_.has("saveEngine") || flags_.has("dumpOutput") ||
                               flags_.has("exportOutput") || flags_.has("dumpRawBindingsToFile");
    options.set("uncalibrated", keeps_results ? "fp16" : "timing");
  }

  // Empty for the default, which is TensorRT's too.
  std::string precision() const {
    bool wants_half = flags_.has("fp16") || flags_.has("best");
    if (wants_int8()) return "int8";
    if (flags_.has("calib")) log('W', "--calib has no effect without --int8 or --best");
    for (const std::string narrow : {"fp8", "int4"}) {
      if (flags_.has(narrow))
        log('W', "--" + narrow +
                     " runs in FP16, but for the INT8 convolutions of a model with Q/DQ nodes");
      wants_half |= flags_.has(narrow);
    }
    if (wants_half) return "fp16";
    return flags_.has("bf16") ? "bf16" : "";
  }

  // What cuboid.tensorrt reads as the engine's profile, by which scripts size their buffers.
  static std::string profile_metadata(const Shapes& lowest, const Shapes& usual,
                                      const Shapes& highest) {
    Json profile = Json::object();
    for (const auto& [name, own] : usual) {
      for (const Shapes* side : {&lowest, &usual, &highest}) {
        std::istringstream text(side->contains(name) ? side->at(name) : own);
        std::vector<int64_t> extents;
        for (int64_t extent = 0; text >> extent; text.ignore()) extents.push_back(extent);
        profile[name].push_back(extents);
      }
    }
    return Json{{"tensorrt", {{"profiles", Json::array({profile})}}}}.dump();
  }

  Options build_options() const {
    Options options = placed();
    if (flags_.number("builderOptimizationLevel", 3) == 0) options.set("tune", "false");
    if (flags_.has("noTF32")) options.set("tf32", "false");
    if (wants_int8()) set_calibration(options);
    // One size is built in, as in TensorRT. With a range, the engine is left open to any.
    const Shapes lowest = shapes("minShapes");
    const Shapes highest = shapes("maxShapes");
    Shapes usual = shapes("optShapes");
    for (const Shapes& other : {shapes("shapes"), highest, lowest})
      usual.insert(other.begin(), other.end());
    const bool is_one_size =
        (lowest.empty() || lowest == usual) && (highest.empty() || highest == usual);
    set_shapes(options, is_one_size ? "shape" : "tune-shape", usual);
    if (!is_one_size) options.set("metadata", profile_metadata(lowest, usual, highest));
    return options;
  }

  void build_engine(const std::string& model) const {
    auto layers = flags_.pairs("layerPrecisions");
    std::erase_if(layers, [&](const auto& layer) {
      return layer.second == "int32" || (layer.second == "int8" && wants_int8());
    });
    for (auto& [name, type] : layers) {
      if (type != "int8") continue;
      log('W', "the layer \"" + printable(name) + "\" runs in FP16, not INT8");
      type = "fp16";
    }
    const Json built = build_with_known_layers(model, layers);
    log('I', table(file_rows(built)));
  }

  // TensorRT passes over an entry that matches no layer. The library names it, and stops.
  Json build_with_known_layers(const std::string& model,
                               std::vector<std::pair<std::string, std::string>> layers) const {
    const std::string usual = precision();
    while (true) {
      Options options = build_options();
      if (!usual.empty()) options.set("precision", usual);
      for (const auto& [name, type] : layers) options.set("layer-precisions", name + ":" + type);
      try {
        std::string report;
        const double seconds = seconds_of([&] { report = build(model, engine_, options); });
        log('I', "Engine built in " + brief(seconds, 6) + " sec.");
        return Json::parse(report);
      } catch (const Error& error) {
        const std::string said = error.what();
        const auto is_meant = [&](const auto& layer) {
          return said.find('"' + printable(layer.first) + "\", which no node matches") !=
                 std::string::npos;
        };
        if (std::erase_if(layers, is_meant) == 0) throw;
        log('W', said);
      }
    }
  }

  // The shapes that bench would time, with the inputs' data where a file gives it.
  std::vector<RawTensor> run_on_raw_tensors(std::vector<RawTensor>& inputs, bool forever) const {
    Options options = placed();
    set_shapes(options, "shape", shapes("shapes"));
    const Json trial =
        Json::parse(bench(engine_, options.set("repeats", "1").set("warm-up-ms", "0")));
    Context context{Engine(engine_, options)};
    std::vector<std::vector<int64_t>> extents;
    for (const Json& input : trial.at("inputs")) extents.push_back(input.at("shape"));
    context.bind(extents);
    for (const TensorInfo& info : context.inputs()) inputs.emplace_back(info).randomise();
    for (const auto& [pattern, path] : flags_.pairs("loadInputs")) {
      for (const std::string& name : inputs_named("loadInputs", pattern)) {
        std::ranges::find(inputs, name, [](const RawTensor& input) {
          return input.info.name;
        })->load(path);
      }
    }
    std::vector<RawTensor> outputs;
    for (const TensorInfo& info : context.outputs()) outputs.emplace_back(info);
    std::vector<const void*> sources;
    std::vector<void*> targets;
    for (const RawTensor& input : inputs) sources.push_back(input.bytes.data());
    for (RawTensor& output : outputs) targets.push_back(output.bytes.data());
    while (true) {
      context.run(sources, targets);
      if (!forever) break;
    }
    const std::vector<TensorInfo> results = context.results();
    for (size_t i = 0; i < outputs.size(); ++i) {
      outputs[i].info = results[i];
      outputs[i].bytes.resize(results[i].size_bytes);
    }
    return outputs;
  }

  void report_outputs(const std::vector<RawTensor>& inputs, const std::vector<RawTensor>& outputs) {
    Json exported = Json::array();
    if (flags_.has("dumpOutput")) log('I', "Output Tensors:");
    for (const RawTensor& output : outputs) {
      exported.push_back({{"name", output.info.name},
                          {"dimensions", output.dimensions("x")},
                          {"values", output.values()}});
      if (!flags_.has("dumpOutput")) continue;
      std::string line;
      for (const double value : output.values())
        line += (line.empty() ? "" : " ") + brief(value, 6);
      log('I', printable(output.info.name) + ": (" + output.dimensions("x") + ")\n" + line);
    }
    if (flags_.has("exportOutput"))
      files_.write(flags_.text("exportOutput"), json_text(exported, -1));
    if (!flags_.has("dumpRawBindingsToFile")) return;
    for (const auto& [role, tensors] : {std::pair(".input.", &inputs), {".output.", &outputs}}) {
      std::set<std::string> dumped;  // a model may list an output twice
      for (const RawTensor& tensor : *tensors) {
        if (!dumped.insert(tensor.info.name).second) continue;
        std::string name = printable(tensor.info.name);
        std::ranges::replace(name, '/', '_');  // a name from the model must not choose the folder
        files_.write_raw(name + role + tensor.dimensions(".") + "." + tensor.type_name() + ".raw",
                         tensor.bytes);
      }
    }
  }

  void infer() {
    Options options = placed();
    std::vector<RawTensor> inputs;
    std::vector<RawTensor> outputs;
    if (flags_.has("loadInputs") || flags_.has("dumpOutput") || flags_.has("exportOutput") ||
        flags_.has("dumpRawBindingsToFile")) {
      outputs = run_on_raw_tensors(inputs, false);
    }
    for (const RawTensor& input : inputs) {
      const std::string path = scratch_.file("input");
      write_in_place(path, input.as_npy());
      options.set("input", input.info.name + "=" + path);
    }
    set_shapes(options, "shape", shapes("shapes"));
    options.set("repeats", fixed(std::max(flags_.number("iterations", 10), 1.0), 0))
        .set("duration-ms", fixed(is_endless() ? 3 : flags_.number("duration", 3), 3, 1000))
        .set("warm-up-ms", fixed(flags_.number("warmUp", 200), 3))
        .set("profile", flags_.has("dumpProfile") || flags_.has("exportProfile") ? "true" : "false")
        .set("trace", "true");
    log('I', "Starting inference");
    const Json report = Json::parse(bench(engine_, options));
    log('I', "=== Device Information ===\nSelected Device: " + placement(report));
    for (const std::string role : {"input", "output"}) {
      for (const Json& port : report.at(role + "s")) {
        log('I', "Created " + role + " binding for " + word(port.at("name")) + " with dimensions " +
                     joined(port.at("shape"), "x"));
      }
    }
    if (workspace_mib_) {
      log('W', "A workspace of " + brief(*workspace_mib_, 6) +
                   " MiB has no effect: the engine takes what it needs, which is " +
                   memory(report.at("activation_bytes")));
    }
    report_times(report, flags_, files_);
    report_profile(report, flags_, files_);
    report_outputs(inputs, outputs);
  }

  const TrtexecFlags& flags_;
  std::optional<double> workspace_mib_;
  ScratchFolder scratch_;
  OutputFiles files_{scratch_};
  Json ports_;
  std::string engine_;
};

}  // namespace

int trtexec(const std::string& program, const std::vector<std::string>& words) {
  const auto verdict = [&](const char* state) {
    std::printf("&&&& %s TensorRT.trtexec [cuboid %s] # %s\n", state, cuboid_version(),
                printable(program + " " + joined(words, " ")).c_str());
    std::fflush(stdout);
  };
  verdict("RUNNING");
  try {
    const TrtexecFlags flags(words);
    if (flags.has("help") || words.empty()) {
      std::fputs(trtexec_help().c_str(), stdout);
      return words.empty() ? kFailure : kSuccess;
    }
    Trtexec(flags).run();
  } catch (const std::exception& error) {
    log('E', message_of(error));
    verdict("FAILED");
    return kFailure;
  }
  verdict("PASSED");
  return kSuccess;
}

}  // namespace cuboid::cli
