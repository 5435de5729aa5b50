#include "builder/builder.hpp"

#include <algorithm>
#include <optional>
#include <utility>

#include <nlohmann/json.hpp>
#include "base/environment.hpp"
#include "base/error.hpp"
#include "builder/calibration/scales.hpp"
#include "builder/inspection.hpp"
#include "builder/layer_precisions.hpp"
#include "builder/loader.hpp"
#include "builder/plan_cache.hpp"
#include "cpu/backend.hpp"
#include "cpu/integers.hpp"
#include "cuda/compile/build_plan.hpp"
#include "cuda/exec/backend.hpp"
#include "import/plugins/libraries.hpp"
#include "ir/quantised.hpp"
#include "passes/levels.hpp"
#include "passes/numerics.hpp"
#include "passes/pipeline.hpp"
#include "passes/requantising.hpp"

namespace cuboid {
namespace {

// A cascade's networks take each other's labels, so none is the model by itself.
Source only_network(Model& model, const BuildOptions& options) {
  Source source = model.take(0, options);
  require_one_network(model.network_count(), model.path());
  return source;
}

// The options have the last word over what an engine was built with.
PrecisionChoice overridden(PrecisionChoice choice, const BuildOptions& options) {
  if (!options.allows_tf32 && choice.named == Precision::kTf32) choice.named = Precision::kFp32;
  if (options.precision) choice.named = options.precision;
  choice.allows_tf32 &= options.allows_tf32 && Environment::read().allows_tf32;
  return choice;
}

// Readies the graph for lowering. For an engine, `reason` says why its plans do not serve.
void restore(Source& source, const std::string& reason, const BuildOptions& options,
             size_t network = 0) {
  if (!source.graph) {
    if (!source.file.graph) {
      fail(ErrorKind::kUnsupported,
           "the engine \"{}\" must be lowered again ({}), but --strip left out its graph; build it "
           "again from the model",
           source.path, reason);
    }
    source.graph =
        with_layer_precisions(restore_graph(source.file, source.path), options.layer_precisions);
    source.file.signature = source.graph->signature();
  }
  source.file.precision = overridden(source.file.precision, options);
  std::optional<Precision>& named = source.file.precision.named;
  if (named == Precision::kInt8 && !calibration::add_scales(source, network, options))
    named = Precision::kFp16;
}

void note_lowering(const Source& source, const std::string& reason, std::string_view device,
                   const Reporter& reporter) {
  if (!source.is_engine) return;
  reporter.note(text("lowering the engine \"{}\" again for {}: {}", source.path, device, reason));
}

StoredPlan lower_for_gpu(const Graph& optimised, Precision usual, const EngineFile& file,
                         const std::shared_ptr<Device>& gpu, const std::string& architecture,
                         const BuildOptions& options) {
  StoredPlan plan = cuda::build_plan(passes::assign_numerics(optimised, usual),
                                     {.device = gpu,
                                      .architecture = architecture,
                                      .tune = options.tune,
                                      .tuning_symbols = file.tuning_symbols,
                                      .threads = options.threads,
                                      .reporter = options.reporter});
  plan.precision = usual;
  return plan;
}

// One plan for each architecture; an empty one stands for that of `gpu`.
std::vector<StoredPlan> plans_of(const Source& source, const std::shared_ptr<Device>& gpu,
                                 const std::vector<std::string>& architectures,
                                 const BuildOptions& options) {
  const PrecisionChoice& choice = source.file.precision;
  std::vector<StoredPlan> plans;
  bool would_gain = false;
  for (const std::string& architecture : architectures) {
    const cuda::DeviceSpec device = cuda::generation_of(gpu.get(), architecture);
    const Precisions precisions = precisions_on(device, *source.graph, choice);
    const bool has_integers = device.has_mma(DType::kI8);
    const Graph optimised =
        has_integers ? passes::optimise_with_levels(precisions.graph, kFewestIntegerChannels)
                     : passes::optimise(precisions.graph);
    plans.push_back(
        lower_for_gpu(optimised, precisions.usual, source.file, gpu, architecture, options));
    plans.back().precision = precisions.reported;
    would_gain |= would_gain_by_fp16(device, precisions);
    if (!has_integers && choice.named == Precision::kInt8) {
      options.reporter.note(
          "this GPU has no INT8 tensor cores, so it computes INT8's results in floats, and gains "
          "no speed");
    }
  }
  if (would_gain && !choice.named && choice.allows_tf32) {
    options.reporter.note(
        "the precision fp16 is usually faster; `cuboid compare --precision fp16` tells whether it "
        "suits this model and your data");
  }
  return plans;
}

// With "auto", a GPU that kernels cannot be made for, as when NVRTC is missing, yields to the CPU.
std::optional<StoredPlan> plan_unless_cpu_must_serve(const Source& source,
                                                     const std::shared_ptr<Device>& gpu,
                                                     const BuildOptions& options) {
  try {
    const auto lower = [&] { return plans_of(source, gpu, {""}, options).front(); };
    return source.caches_plan ? cached_plan(source, *gpu, options, lower) : lower();
  } catch (const Error& error) {
    if (options.device != DeviceKind::kAuto || error.kind() != ErrorKind::kDevice) throw;
    options.reporter.warn(text("using the CPU instead of the GPU: {}", error.what()));
    return std::nullopt;
  }
}

std::shared_ptr<const Engine> lower_for_cpu(Source source, const BuildOptions& options) {
  if (source.is_engine) importer::Plugins(options.plugins).attach_to(*source.graph);
  const std::optional<Precision> named = source.file.precision.named;
  const bool keeps_integers = named != Precision::kFp32 && cpu::multiplies_integers();
  const bool is_bf16 = named == Precision::kBf16 && cpu::multiplies_bf16();
  if (named == Precision::kInt8 && !keeps_integers) {
    options.reporter.note(
        "this processor has no 8-bit dot product (VNNI), so it computes INT8's results in FP32, "
        "and gains no speed");
  } else if (named == Precision::kBf16 && !is_bf16) {
    options.reporter.note("this processor lacks AVX-512's BF16, so it computes in FP32");
  } else if (named == Precision::kTf32 || named == Precision::kFp16) {
    options.reporter.note(text("the CPU computes in FP32; {} applies to a GPU", name_of(*named)));
  }
  Graph optimised = keeps_integers ? passes::optimise(passes::with_early_quantising(*source.graph),
                                                      {.fewest_integer_channels = 1})
                                   : passes::optimise(*source.graph);
  const bool has_integers =
      keeps_integers && std::ranges::any_of(optimised.nodes(), [&](const Node& node) {
        return convolved_levels(optimised, node).has_value();
      });
  const Precision of_floats = is_bf16 ? Precision::kBf16 : Precision::kFp32;
  source.graph.reset();  // so that each weight is freed once it is packed
  source.file.graph.reset();
  source.file.plans.clear();
  return std::make_shared<Engine>(Engine{
      .signature = callers_view(source.file.signature),
      .states = states_of(source.file.signature),
      .tuning_symbols = source.file.tuning_symbols,
      .precision = has_integers ? Precision::kInt8 : of_floats,
      .device = cpu::open_device(),
      .program = cpu::create_program(std::move(optimised), options.threads, options.tune, is_bf16),
      .metadata = source.file.metadata});
}

std::vector<StoredPlugin> plugins_of(const Graph& graph) {
  std::vector<StoredPlugin> plugins;
  for (const PluginCall* call : plugin_calls(graph)) {
    if (std::ranges::count(plugins, call->name, &StoredPlugin::op) == 0) {
      plugins.push_back({call->name, call->version, call->library});
    }
  }
  return plugins;
}

std::vector<StoredPlan> plans_for(const Source& source, const BuildOptions& options) {
  std::vector<StoredPlan> plans;
  if (!options.targets.empty()) {
    // A named target needs no GPU, and is timed on one only if that is asked for too.
    const auto gpu = options.device == DeviceKind::kCuda ? choose_gpu(options) : nullptr;
    plans = plans_of(source, gpu, options.targets, options);
  } else if (const auto gpu = choose_gpu(options)) {
    if (auto plan = plan_unless_cpu_must_serve(source, gpu, options)) plans.push_back(*plan);
  }
  return plans;
}

EngineFile built_network(Source source, size_t network, const BuildOptions& options) {
  if (source.is_engine && !options.shapes.empty()) {
    fail("--shape cannot pin the engine \"{}\"; build from the model, or use --tune-shape",
         source.path);
  }
  restore(source, "a new engine is made from it", options, network);

  EngineFile& file = source.file;
  file.producer = "cuboid " CUBOID_VERSION;
  file.format = kEngineFormatVersion;
  file.plugins = plugins_of(*source.graph);
  file.plans = plans_for(source, options);
  file.device_kind = file.plans.empty() ? "cpu" : "cuda";
  if (file.plans.empty()) {
    if (options.strip) {
      fail(
          "--strip would leave nothing, since a CPU engine is its graph; drop it, or build for a "
          "GPU with --device cuda or --target");
    }
    // What the CPU cannot run should fail now, and not when the engine is loaded.
    lower_for_cpu(source, options);
  }
  file.graph = options.strip ? std::nullopt : std::optional(store_graph(*source.graph));
  return std::move(file);
}

std::shared_ptr<const Engine> open_source(Source source, const BuildOptions& options,
                                          size_t network = 0) {
  if (const std::shared_ptr<Device> gpu = choose_gpu(options)) {
    const auto found = find_plan(source.file, *gpu, options);
    if (const auto* plan = std::get_if<StoredPlan>(&found)) {
      return load_plan(source.file, *plan, gpu);
    }
    const auto& reason = std::get<std::string>(found);
    restore(source, reason, options, network);
    note_lowering(source, reason, gpu->id(), options.reporter);
    if (const auto plan = plan_unless_cpu_must_serve(source, gpu, options)) {
      return load_plan(source.file, *plan, gpu);
    }
  }
  const std::string reason = "it was built for a GPU";
  restore(source, reason + ", not the CPU", options, network);
  if (source.file.device_kind != "cpu") note_lowering(source, reason, "the CPU", options.reporter);
  return lower_for_cpu(std::move(source), options);
}

// The CPU has one precision, and needs no word of the one that a model would have on a GPU.
BuildOptions for_opening(const Model& model, const BuildOptions& options) {
  const bool is_cpu = options.device == DeviceKind::kCpu;
  const BuildOptions own = model.with_own_precision(options);
  return is_cpu || own.precision == options.precision || cuda::why_no_gpu() ? options : own;
}

}  // namespace

std::shared_ptr<Device> choose_gpu(const BuildOptions& options) {
  if (options.device == DeviceKind::kCpu) return nullptr;
  if (options.device == DeviceKind::kCuda) return open_gpu(options);
  if (const auto reason = cuda::why_no_gpu()) {
    options.reporter.note(text("using the CPU: {}", *reason));
    return nullptr;
  }
  std::shared_ptr<Device> gpu = cuda::open_device(0);
  options.reporter.note(text("using {} ({})", gpu->id(), gpu->name()));
  return gpu;
}

std::shared_ptr<const Engine> open_engine(const std::string& path, const BuildOptions& options) {
  Model model(path, options);
  return open_engine(model, options);
}

std::shared_ptr<const Engine> open_engine(Model& model, const BuildOptions& options) {
  Source source = only_network(model, options);
  return open_source(std::move(source), for_opening(model, options));
}

std::shared_ptr<const Engine> open_network(Model& model, size_t network,
                                           const BuildOptions& options) {
  Source source = model.take(network, options);
  // A model that has its recipe is run as it comes, again and again, and nobody builds it first.
  source.caches_plan = !model.description().recipe.empty();
  return open_source(std::move(source), for_opening(model, options), network);
}

EngineFile build_engine(Model& model, const BuildOptions& options) {
  if (options.device == DeviceKind::kCpu && !options.targets.empty()) {
    fail("--target {} names a GPU, but the device is the CPU; drop one of them",
         options.targets.front());
  }
  const auto built = [&](size_t network) {
    Source source = model.take(network, options);
    return built_network(std::move(source), network, model.with_own_precision(options));
  };
  EngineFile file = built(0);
  for (size_t i = 1; i < model.network_count(); ++i) file.further.push_back(built(i));
  file.recipe = options.recipe;
  if (!options.metadata.empty()) file.metadata = options.metadata;
  return file;
}

Json build_engine(Model& model, const std::string& engine_path, const BuildOptions& options) {
  Outputs({model.path(), options.weights}).claim(engine_path, kEngineOutput);
  check_engine_name(engine_path);
  const EngineFile file = build_engine(model, options);
  Json report = engine_file_json(file);
  options.reporter.progress("writing", 0, 0);
  write_engine_file(file, engine_path);
  return report;
}

std::shared_ptr<const Engine> open_graph(const Graph& graph, const BuildOptions& options) {
  const EngineFile file = {.signature = graph.signature(),
                           .tuning_symbols = tuning_symbols_for(graph.signature(), options)};
  return open_source(
      {.file = file, .graph = with_layer_precisions(graph, options.layer_precisions)}, options);
}

Graph read_graph(const std::string& path, const BuildOptions& options) {
  Model model(path, options);
  return read_graph(model, options);
}

Graph read_graph(Model& model, const BuildOptions& options) {
  Source source = only_network(model, options);
  restore(source, "this command works on its graph", options);
  if (source.is_engine) importer::Plugins(options.plugins).attach_to(*source.graph);
  return std::move(*source.graph);
}

std::shared_ptr<const Engine> open_optimised(const Graph& graph, const std::shared_ptr<Device>& gpu,
                                             const BuildOptions& options) {
  if (!gpu) {
    return std::make_shared<Engine>(Engine{.signature = callers_view(graph.signature()),
                                           .states = states_of(graph.signature()),
                                           .device = cpu::open_device(),
                                           .program = cpu::create_program(graph, options.threads)});
  }
  const EngineFile file = {.signature = graph.signature(),
                           .tuning_symbols = tuning_symbols_for(graph.signature(), options)};
  const Precision usual = options.precision.value_or(Precision::kFp32);
  return load_plan(file, lower_for_gpu(graph, usual, file, gpu, "", options), gpu);
}

Precisions precisions_for(const std::string& path, const Graph& graph, const Device* gpu,
                          const BuildOptions& options) {
  const EngineFile file = is_engine_file(path, options.memory_files)
                              ? read_engine_file(path, options.memory_files)
                              : EngineFile{};
  const PrecisionChoice choice = overridden(file.precision, options);
  std::optional<cuda::DeviceSpec> device;
  if (gpu != nullptr) {
    device = cuda::generation_of(gpu);
  } else if (!file.plans.empty() && !choice.named) {
    device = cuda::generation_of(nullptr, file.plans.front().architecture);
  }
  return precisions_on(device, graph, choice);
}

}  // namespace cuboid
