#include "builder/loader.hpp"

#include "base/error.hpp"
#include "cuda/exec/backend.hpp"
#include "runtime/ports.hpp"

namespace cuboid {
namespace {

bool names_all_outputs(const Signature& signature, const std::vector<std::string>& names) {
  if (names.size() != signature.outputs.size()) return false;
  for (size_t i = 0; i < names.size(); ++i) {
    if (find_port(signature.outputs, names[i]) != i) return false;
  }
  return true;
}

}  // namespace

void require_one_network(size_t count, const std::string& path) {
  if (count == 1) return;
  fail(ErrorKind::kUnsupported,
       "\"{}\" holds {} networks, which work together only in `segment`; for this, give one by "
       "itself",
       path, count);
}

EngineFile read_engine_for(const std::string& path, const BuildOptions& options) {
  EngineFile file = read_engine_file(path, options.memory_files);
  const Signature signature = callers_view(file.signature);
  if (!options.outputs.empty() && !names_all_outputs(signature, options.outputs)) {
    fail("the engine \"{}\" gives {}; to choose other outputs, build it again from the model", path,
         ports_text(signature, signature.outputs));
  }
  if (!options.cuts.empty() || !options.signature.empty() || !options.weights.empty()) {
    fail(
        "--cut, --signature and --weights apply to a model, but \"{}\" is an engine, which has "
        "them built in; leave them out",
        path);
  }
  if (!options.states.empty() || !options.stream_axes.empty() || options.stream_step != 0) {
    fail(
        "--state, --stream and --stream-step apply to a model, but \"{}\" is an engine; build it "
        "again from the model, or leave them out",
        path);
  }
  file.tuning_symbols = tuning_symbols_for(signature, options, file.tuning_symbols);
  return file;
}

std::vector<int64_t> tuning_symbols_for(const Signature& signature, const BuildOptions& options,
                                        const std::vector<int64_t>& stored) {
  NamedShapes shapes = options.tune_shapes;
  shapes.insert(options.shapes.begin(), options.shapes.end());
  for (const auto& [name, extents] : options.data_shapes) {
    if (find_port(signature.inputs, name)) shapes.emplace(name, extents);
  }
  return shapes.empty() ? stored : symbols_for(without_states(signature), shapes, stored);
}

std::optional<std::string> why_precision_differs(const EngineFile& file, const StoredPlan& plan,
                                                 const BuildOptions& options) {
  if (!options.layer_precisions.empty()) return "some layers are given another precision";
  const auto [named, allows_tf32] = file.precision;
  if (options.precision) {
    if (options.precision == named || options.precision == plan.precision) return std::nullopt;
    return text("it was built in {}, not {}", name_of(plan.precision), name_of(*options.precision));
  }
  // A model that keeps its 16-bit types may have float32 nodes too.
  const bool may_use_tf32 = plan.precision == Precision::kTf32 ||
                            (!named && allows_tf32 && plan.precision != Precision::kFp32);
  if (may_use_tf32 && !options.allows_tf32) return "it was built with TF32 allowed";
  return std::nullopt;
}

std::variant<StoredPlan, std::string> find_plan(const EngineFile& file, const Device& gpu,
                                                const BuildOptions& options) {
  if (file.plans.empty()) return "it was built for the CPU";
  std::vector<std::string> reasons;
  for (const StoredPlan& plan : file.plans) {
    if (plan.backend != "cuda") {
      reasons.push_back(text("it was built for \"{}\"", plan.backend));
    } else if (const auto reason = cuda::why_plan_does_not_fit(plan, gpu)) {
      reasons.push_back(*reason);
    } else if (const auto difference = why_precision_differs(file, plan, options)) {
      return *difference;
    } else {
      return plan;
    }
  }
  return join(reasons, "; ");
}

std::shared_ptr<Device> open_gpu(const BuildOptions& options) {
  return options.device_ordinal == kCallersContext ? cuda::open_current_device()
                                                   : cuda::open_device(options.device_ordinal);
}

std::shared_ptr<const Engine> load_plan(const EngineFile& file, const StoredPlan& plan,
                                        const std::shared_ptr<Device>& gpu) {
  return std::make_shared<Engine>(Engine{.signature = callers_view(file.signature),
                                         .states = states_of(file.signature),
                                         .tuning_symbols = file.tuning_symbols,
                                         .precision = plan.precision,
                                         .device = gpu,
                                         .program = cuda::load_program(plan, file.signature, gpu),
                                         .metadata = file.metadata});
}

std::shared_ptr<const Engine> load_engine(const std::string& path, const BuildOptions& options) {
  const EngineFile file = read_engine_for(path, options);
  require_one_network(1 + file.further.size(), path);
  if (options.device == DeviceKind::kCpu) {
    fail(ErrorKind::kUnsupported, "libcuboid_runtime has no CPU back end; link to libcuboid");
  }
  if (file.plans.empty()) {
    fail(ErrorKind::kUnsupported,
         "the engine \"{}\" was built for the CPU; build it with --device cuda or --target, or "
         "link to libcuboid",
         path);
  }
  const std::shared_ptr<Device> gpu = open_gpu(options);
  const auto found = find_plan(file, *gpu, options);
  if (const auto* reason = std::get_if<std::string>(&found)) {
    fail(ErrorKind::kUnsupported,
         "the engine \"{}\" cannot run on {} as it is: {}. libcuboid_runtime cannot lower it "
         "again; run `cuboid build` on this machine, or link to libcuboid",
         path, gpu->name(), *reason);
  }
  return load_plan(file, std::get<StoredPlan>(found), gpu);
}

}  // namespace cuboid
