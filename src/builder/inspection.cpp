#include "builder/inspection.hpp"

#include <nlohmann/json.hpp>
#include "base/files.hpp"
#include "builder/builder.hpp"
#include "builder/loader.hpp"
#include "cuda/exec/backend.hpp"
#include "runtime/reports.hpp"

namespace cuboid {
namespace {

std::string format_of(const EngineFile& file) {
  return text("cuboid engine, format {}", file.format);
}

Json plan_json(const StoredPlan& plan, const Signature& signature) {
  const auto layers =
      plan.backend == "cuda" ? cuda::describe_layers(plan, signature) : std::vector<LayerReport>{};
  return {{"backend", plan.backend},
          {"architecture", plan.architecture},
          {"precision", name_of(plan.precision)},
          {"bytes", plan.description.size() + plan.payload.size()},
          {"layers", layers_json(layers)}};
}

// That of its first plan. An engine for the CPU gives what it would keep on any GPU.
Precision precision_of(const EngineFile& file) {
  if (!file.plans.empty()) return file.plans.front().precision;
  if (file.precision.named || !file.graph) return file.precision.named.value_or(Precision::kFp32);
  const Graph graph = restore_graph(*file.graph, file.signature);
  return precisions_on(cuda::DeviceSpec{}, graph, file.precision).reported;
}

}  // namespace

Json problem_json(const ImportProblem& problem) {
  return {{"node", problem.node},
          {"op", problem.op},
          {"input_types", problem.input_types},
          {"reason", problem.reason},
          {"advice", problem.advice}};
}

Signature only_inputs(const Signature& signature) {
  return {.symbols = signature.symbols, .inputs = without_states(signature).inputs};
}

Json signature_json(const std::string& format, const Signature& signature) {
  const Signature own = callers_view(signature);
  return {{"format", format},
          {"inputs", ports_json(own, own.inputs)},
          {"outputs", ports_json(own, own.outputs)},
          {"states", states_json(own, states_of(signature))}};
}

Json check_model(const std::string& path, const BuildOptions& options) {
  Json members;
  std::vector<Json> problems;
  std::vector<std::string> files = {path};
  if (is_engine_file(path, options.memory_files)) {
    const EngineFile file = read_engine_for(path, options);
    if (file.graph) restore_graph(file, path);
    members = signature_json(format_of(file), file.signature);
  } else {
    ImportResult result;
    files = files_mapped_by([&] { result = import_model(path, options); });
    Signature signature = result.graph.signature();
    if (!result.problems.empty()) signature = only_inputs(signature);
    members = signature_json(result.format, signature);
    for (const ImportProblem& problem : result.problems) problems.push_back(problem_json(problem));
  }
  members.update({{"files", files}, {"supported", problems.empty()}, {"problems", problems}});
  return members;
}

Json inspect(const std::string& path, const BuildOptions& options) {
  Json members;
  bool needs_loading = true;
  Model model(path, options);
  if (model.is_engine()) {
    const EngineFile& file = model.description();
    members = engine_file_json(file);
    // Inspecting is how one learns which plugins an engine needs.
    needs_loading = file.plans.empty() && (file.plugins.empty() || !options.plugins.empty());
  } else {
    members = signature_json(model.format(), model.description().signature);
    if (const std::string& recipe = model.description().recipe; !recipe.empty())
      members["recipe"] = recipe;
  }
  members["networks"] = model.network_count();
  if (needs_loading || options.device != DeviceKind::kAuto) {
    BuildOptions placed = options;
    if (placed.device == DeviceKind::kAuto) placed.device = DeviceKind::kCpu;
    const std::shared_ptr<const Engine> engine = open_network(model, 0, placed);
    Json loaded = placement_json(*engine);
    loaded.update({{"weight_bytes", engine->program->weight_bytes()},
                   {"layers", layers_json(engine->program->layers())}});
    members["loaded"] = loaded;
  }
  return members;
}

Json engine_file_json(const EngineFile& file) {
  std::vector<Json> plans;
  for (const StoredPlan& plan : file.plans) plans.push_back(plan_json(plan, file.signature));
  std::vector<Json> plugins;
  for (const auto& [op, version, library] : file.plugins) {
    plugins.push_back({{"op", op}, {"version", version}, {"library", library}});
  }
  Json members = signature_json(format_of(file), file.signature);
  members.update({{"producer", file.producer},
                  {"built_for", file.device_kind},
                  {"precision", name_of(precision_of(file))},
                  {"has_graph", file.graph.has_value()},
                  {"recipe", file.recipe.empty() ? Json() : Json(file.recipe)},
                  {"metadata", file.metadata},
                  {"plugins", plugins},
                  {"plans", plans}});
  return members;
}

}  // namespace cuboid
