#include "jobs/models/export.hpp"
#include "ir/states.hpp"

#include <algorithm>
#include <set>

#include <nlohmann/json.hpp>
#include "base/convert.hpp"
#include "base/files.hpp"
#include "base/printable.hpp"
#include "builder/builder.hpp"
#include "builder/inspection.hpp"
#include "export/export_onnx.hpp"
#include "export/tensorrt_rules.hpp"
#include "jobs/models/departure.hpp"
#include "passes/pipeline.hpp"
#include "runtime/context.hpp"
#include "runtime/engine_file.hpp"
#include "runtime/ports.hpp"
#include "runtime/reports.hpp"

namespace cuboid {
namespace {

using exporter::Target;

// Rounding to 16 bits, or to a quantised level, may fall either way after sums in another order.
constexpr double kTolerance = 5e-3;

// The writer starts with the format's version, in two bytes, and then names the producer.
constexpr OutputKind kExportedOutput = {"a model that cuboid exported", [](const Bytes& content) {
                                          return content.slice(2, 8).chars() ==
                                                 "\x12\x06"
                                                 "cuboid";
                                        }};

std::string name_of(Target target) {
  return target == Target::kStandard ? "standard ONNX"
                                     : exporter::target_names()[static_cast<size_t>(target)];
}

std::vector<Tensor> results_of(const Graph& graph, std::vector<Tensor> inputs,
                               const BuildOptions& options) {
  for (size_t i = 0; i < inputs.size(); ++i)
    inputs[i] = converted(inputs[i], graph.signature().inputs[i].type.element);
  return Context(open_optimised(passes::optimise(graph), nullptr, options)).run(inputs);
}

double checked_error(const FedGraph& model, const Graph& written, double tolerance,
                     const BuildOptions& options) {
  options.reporter.progress("comparing", 0, 2);
  const std::vector<Tensor> expected = results_of(model.graph, model.inputs, options);
  options.reporter.progress("comparing", 1, 2);
  const std::vector<Tensor> actual = results_of(written, model.inputs, options);
  double worst = 0;
  for (size_t i = 0; i < expected.size(); ++i) {
    const std::string& name = model.graph.signature().outputs[i].name;
    const Departure found =
        departure(actual.at(*find_port(written.signature().outputs, name)), expected[i]);
    if (found.exceeds(tolerance)) {
      fail(ErrorKind::kUnsupported,
           "nothing is written, since the output \"{}\" would be off by {:.2g}{}; if random data "
           "does not suit the "
           "model, give some with --inputs, and else please report it",
           name, found.error, found.overflows ? ", and not finite" : "");
    }
    worst = std::max(worst, found.error);
  }
  return worst;
}

}  // namespace

Json export_model(const std::string& source, const std::vector<InputFile>& files,
                  const std::string& output_path, const ModelOptions& model_options,
                  const BuildOptions& options) {
  std::vector<std::string> sources = {source, options.weights};
  for (const InputFile& file : files) sources.push_back(file.path);
  Outputs(sources).claim(output_path, kExportedOutput);
  const FedGraph model = feed(with_plain_states(read_graph(source, options)), files, options);
  const exporter::Exported exported = exporter::export_onnx(model.graph, model_options.target);
  if (!exported.problems.empty()) {
    std::set<std::string> problems;
    for (const ImportProblem& problem : exported.problems)
      problems.insert(text("  node \"{}\" ({}): {}", problem.node, problem.op, problem.reason));
    std::vector lines = {
        text("\"{}\" cannot be written for {}:", source, name_of(model_options.target))};
    lines.insert(lines.end(), problems.begin(), problems.end());
    lines.emplace_back(
        "Try a later target, fixed sizes with --shape, or a part of the model with --outputs");
    fail_with_lines(ErrorKind::kUnsupported, lines);
  }
  const double error =
      checked_error(model, exported.graph, model_options.tolerance.value_or(kTolerance), options);
  for (const std::string& warning : exported.warnings) options.reporter.warn(warning);
  write_file(output_path, exported.file);
  const Signature& signature = exported.graph.signature();
  return {{"format", text("ONNX, opset {}", exported.opset)},
          {"for", name_of(model_options.target)},
          {"inputs", ports_json(signature, signature.inputs)},
          {"outputs", ports_json(signature, signature.outputs)},
          {"error", error}};
}

Json check_for_tensorrt(const std::string& source, Target target, const BuildOptions& options) {
  exporter::TensorRtRules rules(target);
  const ImportResult model = is_engine_file(source, options.memory_files)
                                 ? ImportResult{"cuboid engine", read_graph(source, options)}
                                 : try_import(source, rules.watching(import_options(options)));
  Signature signature = model.graph.signature();
  if (!model.problems.empty()) signature = only_inputs(signature);
  const bool is_onnx = model.format.starts_with("ONNX");
  if (is_onnx) rules.check_ports(callers_view(signature));
  std::vector<ImportProblem> refused = rules.problems();
  if (!is_onnx)
    refused.push_back({.node = source, .op = "file", .reason = "its parser reads only ONNX"});

  // Export is tried, so what it is said to mend, it does.
  const std::vector<ImportProblem> left =
      model.problems.empty()
          ? exporter::export_onnx(with_plain_states(model.graph), target).problems
          : model.problems;
  for (const ImportProblem& problem : left) {
    if (std::ranges::count(refused, problem.node, &ImportProblem::node) > 0) continue;
    if (!is_onnx) refused.push_back(problem);
    if (is_onnx)
      options.reporter.warn(
          text("cuboid could not export node \"{}\": {}", problem.node, problem.reason));
  }
  std::vector<Json> problems;
  for (ImportProblem& problem : refused) {
    const auto stays = std::ranges::find(left, problem.node, &ImportProblem::node);
    const bool mendable = stays == left.end() && model.problems.empty();
    if (mendable) {
      problem.advice = text("cuboid export --for {} mends it", name_of(target));
    } else {
      problem.advice = stays == left.end()
                           ? "export cannot mend it while `cuboid check` lists other nodes"
                           : "export cannot mend it: " + stays->reason;
    }
    Json members = problem_json(problem);
    members["mendable"] = mendable;
    problems.push_back(members);
  }
  Json members = signature_json(model.format, signature);
  members.update({{"for", name_of(target)},
                  {"highest_opset", exporter::highest_opset(target)},
                  {"supported", problems.empty()},
                  {"problems", problems}});
  return members;
}

}  // namespace cuboid
