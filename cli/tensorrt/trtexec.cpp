#include <fnmatch.h>

#include <chrono>
#include <cstdio>
#include <filesystem>
#include <fstream>

#include "../arguments.hpp"
#include "../console.hpp"
#include "raw_tensors.hpp"
#include "tools.hpp"
#include "trtexec_reports.hpp"

namespace cuboid::cli {
namespace {

using Shapes = std::map<std::string, std::string>;  // "1x3x8", by the input's own name

class ScratchFolder {
 public:
  ScratchFolder() : path_(std::filesystem::temp_directory_path() / "cuboid-XXXXXX") {
    if (mkdtemp(path_.data()) == nullptr)
      throw std::runtime_error("cannot make \"" + path_ + "\"; check TMPDIR");
  }
  ~ScratchFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;

  std::string file(const std::string& name) const { return path_ + "/" + name; }

 private:
  std::string path_;
};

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
    ports_ = Json::parse(check(source));
    explain_formats();
    engine_ = flags_.has("loadEngine") ? source
                                       : (flags_.has("saveEngine") ? flags_.text("saveEngine")
                                                                   : scratch_.file("engine"));
    if (!flags_.has("loadEngine")) build_engine(source);
    if (flags_.has("loadEngine") && flags_.has("saveEngine"))
      throw std::invalid_argument("give --loadEngine or --saveEngine, not both");
    if (flags_.has("dumpLayerInfo") || flags_.has("exportLayerInfo") || flags_.has("verbose")) {
      report_layers(layers_of(Json::parse(inspect(engine_))), flags_);
    }
    if (flags_.has("buildOnly") || flags_.has("skipInference"))
      return log('I', "Skipped inference phase");
    infer();
  }

 private:
  void refuse_other_formats() const {
    if (flags_.has("uff"))
      throw std::invalid_argument(
          "cuboid reads the frozen graph itself, with no UFF; give it as --onnx=model.pb");
    if (flags_.has("deploy") || flags_.has("model"))
      throw std::invalid_argument("cuboid does not read Caffe models; convert it to ONNX");
    if (flags_.has("loadRefOutputs"))
      throw std::invalid_argument(
          "to hold outputs to a reference, use `cuboid compare --expected`");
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
      if (!is_plain && flags_.has(role == "inputs" ? "loadInputs" : "dumpRawBindingsToFile")) {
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

  std::string precision() const {
    bool wants_half = flags_.has("fp16") || flags_.has("best");
    for (const std::string narrow : {"int8", "fp8", "int4"}) {
      if (flags_.has(narrow))
        log('W', "--" + narrow + " runs in FP16: cuboid has no narrower kernels");
      wants_half |= flags_.has(narrow);
    }
    for (const Json& input : ports_.at("inputs")) wants_half |= input.at("type") == "float16";
    if (wants_half) return "fp16";
    return flags_.has("bf16") ? "bf16" : (flags_.has("noTF32") ? "fp32" : "tf32");
  }

  void build_engine(const std::string& model) {
    Options options = placed();
    options.set("precision", precision());
    if (flags_.number("builderOptimizationLevel", 3) == 0) options.set("tune", "false");
    for (const auto& [name, type] : flags_.pairs("layerPrecisions")) {
      if (type == "int8") log('W', "the layer \"" + name + "\" runs in FP16, not INT8");
      if (type != "int32")
        options.set("layer-precisions", name + ":" + (type == "int8" ? "fp16" : type));
    }
    // One size is built in, as in TensorRT. With a range, the engine is left open to any.
    const Shapes lowest = shapes("minShapes");
    const Shapes highest = shapes("maxShapes");
    Shapes usual = shapes("optShapes");
    for (const Shapes& other : {shapes("shapes"), highest, lowest})
      usual.insert(other.begin(), other.end());
    const bool is_one_size =
        (lowest.empty() || lowest == usual) && (highest.empty() || highest == usual);
    set_shapes(options, is_one_size ? "shape" : "tune-shape", usual);

    const auto start = std::chrono::steady_clock::now();
    const Json built = Json::parse(build(model, engine_, options));
    log('I',
        "Engine built in " +
            brief(std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count(),
                  6) +
            " sec.");
    log('I', table(file_rows(built)));
  }

  // The shapes that bench would time, with the inputs' data where a file gives it.
  std::vector<RawTensor> run_once(std::vector<RawTensor>& inputs) const {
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
    context.run(sources, targets);
    return outputs;
  }

  void report_outputs(const std::vector<RawTensor>& inputs,
                      const std::vector<RawTensor>& outputs) const {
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
      log('I', output.info.name + ": (" + output.dimensions("x") + ")\n" + line);
    }
    if (flags_.has("exportOutput"))
      write_text(flags_.text("exportOutput"),
                 exported.dump(-1, ' ', false, Json::error_handler_t::replace) + "\n");
    if (!flags_.has("dumpRawBindingsToFile")) return;
    for (const auto& [role, tensors] : {std::pair(".input.", &inputs), {".output.", &outputs}}) {
      for (const RawTensor& tensor : *tensors) {
        std::string name = tensor.info.name;
        std::ranges::replace(name, '/', '_');  // a name from the model must not choose the folder
        write_text(name + role + tensor.dimensions(".") + "." + tensor.type_name() + ".raw",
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
      outputs = run_once(inputs);
    }
    for (size_t i = 0; i < inputs.size(); ++i) {
      write_text(scratch_.file(std::to_string(i)), inputs[i].as_npy());
      options.set("input", inputs[i].info.name + "=" + scratch_.file(std::to_string(i)));
    }
    set_shapes(options, "shape", shapes("shapes"));
    options.set("repeats", fixed(std::max(flags_.number("iterations", 10), 1.0), 0))
        .set("duration-ms", fixed(flags_.number("duration", 3), 3, 1000))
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
    report_times(report, flags_);
    report_profile(report, flags_);
    report_outputs(inputs, outputs);
  }

  const TrtexecFlags& flags_;
  std::optional<double> workspace_mib_;
  ScratchFolder scratch_;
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
    log('E', error.what());
    verdict("FAILED");
    return kFailure;
  }
  verdict("PASSED");
  return kSuccess;
}

}  // namespace cuboid::cli
