// A model repository for Triton Inference Server's Python backend.

#include <algorithm>
#include <array>
#include <cctype>
#include <filesystem>

#include <nlohmann/json.hpp>
#include "base/files.hpp"
#include "base/os/machine.hpp"
#include "builder/builder.hpp"
#include "builder/loader.hpp"
#include "jobs/models/batching.hpp"
#include "jobs/models/export.hpp"
#include "runtime/engine_file.hpp"
#include "runtime/ports.hpp"
#include "runtime/reports.hpp"

namespace cuboid {
namespace {

namespace fs = std::filesystem;

constexpr int kLargestBatch = 8;
constexpr std::string_view kModelScript =
    "\"\"\"Serves model.engine, which lies beside this file. Needs the cuboid package.\"\"\"\n\n"
    "from cuboid.triton import TritonPythonModel  # noqa: F401\n";

std::string model_name(const std::string& source) {
  const fs::path path = fs::absolute(source).lexically_normal();
  std::string name = (path.has_filename() ? path : path.parent_path()).stem();
  std::ranges::replace_if(
      name, [](unsigned char c) { return std::isalnum(c) == 0 && c != '-'; }, '_');
  return name.empty() ? "model" : name;
}

// As protobuf's text format quotes it. No byte of a name can end the string.
std::string literal(std::string_view name) {
  std::string result = "\"";
  for (const unsigned char c : name) {
    result += c >= ' ' && c < 0x7f && c != '"' && c != '\\' ? std::string(1, static_cast<char>(c))
                                                            : text("\\{:03o}", c);
  }
  return result + "\"";
}

// JSON marks each byte that is not UTF-8 with U+FFFD.
bool is_plain_text(std::string_view name) {
  constexpr std::string_view kMark = "\xef\xbf\xbd";
  return name.find('\0') == std::string_view::npos &&
         json_string(name).find(kMark) == std::string::npos;
}

std::string port_text(const char* role, const Port& port, bool batches) {
  constexpr std::array kTypes = {"FP32",   "FP16",  "",       "FP64",  "INT8",   "UINT8", "INT16",
                                 "UINT16", "INT32", "UINT32", "INT64", "UINT64", "BOOL"};
  if (port.type.element == DType::kBF16) {
    fail(ErrorKind::kUnsupported,
         "\"{}\" is bfloat16, which Triton's Python backend lacks; cast it in the model",
         port.name);
  }
  if (!is_plain_text(port.name)) {
    fail(ErrorKind::kUnsupported,
         "the name {} is not UTF-8 text without null characters, as Triton needs; rename the {}",
         literal(port.name), role);
  }
  std::vector<std::string> extents;
  for (const Dim& dim : std::span(port.type.shape).subspan(batches ? 1 : 0)) {
    extents.push_back(dim.is_constant() ? std::to_string(dim.value()) : "-1");
  }
  // Triton has no tensor without axes, so a client sends and gets a list of one.
  return text("{} {{\n  name: {}\n  data_type: TYPE_{}\n  dims: [{}]\n}}\n", role,
              literal(port.name), kTypes.at(static_cast<size_t>(port.type.element)),
              extents.empty() ? "1" : join(extents, ", "));
}

bool has_free_batch(const EngineFile& engine, const std::string& source, const Reporter& reporter) {
  const std::optional<int> batch = batch_symbol(engine.signature);
  if (!batch) return false;
  if (!engine.signature.counts.axes.empty()) return false;
  const std::optional<std::string> doubt =
      engine.graph ? why_items_may_mix(restore_graph(engine, source), *batch)
                   : "--strip left out the graph, which shows whether items are independent; "
                     "export an engine that was built without it";
  if (doubt) reporter.warn("the first axis is open, but requests will not be batched: " + *doubt);
  return !doubt;
}

std::string configuration(const std::string& name, const EngineFile& engine, bool batches,
                          int threads) {
  std::string result = text("name: {}\nbackend: \"python\"\nmax_batch_size: {}\n", literal(name),
                            batches ? kLargestBatch : 0);
  for (const Port& port : engine.signature.inputs) result += port_text("input", port, batches);
  std::vector<Port> outputs = callers_view(engine.signature).outputs;
  for (const Counts::Axis& counted : engine.signature.counts.axes)
    outputs[counted.output].type.shape[counted.axis] = Dim::symbol(0);  // any that is open
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (find_port(outputs, outputs[i].name) == i)
      result += port_text("output", outputs[i], batches);
  }
  if (batches) result += "dynamic_batching {}\n";
  if (threads > 0) {
    result += text("parameters {{\n  key: \"threads\"\n  value {{ string_value: \"{}\" }}\n}}\n",
                   threads);
  }
  return result +
         text("instance_group {{\n  kind: KIND_{}\n}}\n", engine.plans.empty() ? "CPU" : "GPU");
}

// An engine is copied as it is, so a flag that asks for another must not pass in silence.
void check_engine_fits(const std::string& source, const BuildOptions& options) {
  EngineFile file = read_engine_for(source, options);
  if (file.plans.empty())
    file.plans.push_back({.precision = file.precision.named.value_or(Precision::kFp32)});
  for (const StoredPlan& plan : file.plans) {
    if (const auto reason = why_precision_differs(file, plan, options)) {
      fail(
          "the engine \"{}\" is served as it is, but {}; give other precisions to `cuboid build`, "
          "and export its result",
          source, *reason);
    }
  }
}

// A folder that vanishes unless it is moved into place.
struct Draft {
  fs::path path;
  ~Draft() {
    std::error_code ignored;
    fs::remove_all(path, ignored);
  }
};

Json write_repository(const std::string& source, const fs::path& repository,
                      const BuildOptions& options) {
  const std::string name = model_name(source);
  if (fs::exists(repository / name)) {
    fail("\"{}\" is there already, and may have been edited; remove it first",
         (repository / name).string());
  }
  const bool is_new = fs::create_directories(repository);
  Draft new_repository{is_new ? repository : ""};
  const Draft draft{repository / text(".{}-{}.partial", name, os::process_id())};
  const std::string engine_path = draft.path / "1" / "model.engine";
  fs::create_directories(draft.path / "1");
  const bool is_engine = is_engine_file(source, options.memory_files);
  if (is_engine) {
    check_engine_fits(source, options);
    write_file(engine_path, map_file(source, options.memory_files).chars());
  } else {
    Model model(source, options);
    build_engine(model, engine_path, options);
  }
  const EngineFile engine =
      read_engine_file(is_engine ? source : engine_path, options.memory_files);
  require_one_network(1 + engine.further.size(), source);
  if (engine.signature.state_count > 0) {
    fail(ErrorKind::kUnsupported,
         "\"{}\" keeps state, which Triton's clients would share; `cuboid export` without --for "
         "writes the states as inputs and outputs, so serve that file",
         source);
  }
  if (!engine.plugins.empty() && engine.plans.empty()) {
    fail(ErrorKind::kUnsupported,
         "\"{}\" needs a plugin's library on the CPU; build it for a GPU, which needs none",
         source);
  }
  const bool batches = has_free_batch(engine, source, options.reporter);
  write_file(draft.path / "1" / "model.py", kModelScript);
  write_file(draft.path / "config.pbtxt", configuration(name, engine, batches, options.threads));
  fs::rename(draft.path, repository / name);
  new_repository.path.clear();
  const Signature own = callers_view(engine.signature);
  return {{"format", "Triton model repository"},
          {"for", "triton"},
          {"inputs", ports_json(own, own.inputs)},
          {"outputs", ports_json(own, own.outputs)},
          {"model", name},
          {"max_batch_size", batches ? kLargestBatch : 0}};
}

}  // namespace

Json export_for_triton(const std::string& source, const std::string& repository,
                       const BuildOptions& options) {
  try {
    return write_repository(source, repository, options);
  } catch (const fs::filesystem_error& error) {
    fail(ErrorKind::kIo, "cannot write the repository \"{}\": {}", repository,
         error.code().message());
  }
}

}  // namespace cuboid
