#include "jobs/models/compare.hpp"

#include <algorithm>
#include <array>
#include <set>
#include <utility>

#include <nlohmann/json.hpp>
#include "base/printable.hpp"
#include "builder/builder.hpp"
#include "builder/layer_precisions.hpp"
#include "jobs/arrays/array_files.hpp"
#include "jobs/models/departure.hpp"
#include "jobs/models/rounding.hpp"
#include "passes/numerics.hpp"
#include "passes/pipeline.hpp"
#include "runtime/context.hpp"
#include "runtime/ports.hpp"
#include "runtime/reports.hpp"

namespace cuboid {
namespace {

constexpr int64_t kExposedBytes = int64_t{1} << 30;  // of the layers that one run shows
constexpr int kMostRounds = 24;
constexpr double kLargestHalf = 65504;
constexpr std::array kTolerances = {1e-3, 1e-2, 2e-2, 1e-1};  // by Precision

struct Layer {
  NodeId node;
  Departure departure;
};

// One try, with some choice of the layers' precisions.
struct Trial {
  Graph graph;  // optimised
  std::vector<Layer> layers;
  std::vector<Tensor> results;
  std::vector<Departure> outputs;
  Json placement;
};

// The narrowest that the engine or any of its layers is given.
Precision narrowest_precision(const Graph& graph, Precision usual) {
  for (const Node& node : graph.nodes()) {
    usual = std::max(usual, node.origin.precision.value_or(usual));
    if (const auto* scan = node.as<Scan>()) usual = narrowest_precision(*scan->body, usual);
  }
  return usual;
}

class Comparison {
 public:
  Comparison(const FedGraph& model, Precision narrowest, double tolerance,
             std::shared_ptr<Device> gpu, BuildOptions options)
      : model_(model),
        narrowest_(narrowest),
        tolerance_(tolerance),
        options_(std::move(options)),
        gpu_(std::move(gpu)) {
    std::vector<Extents> extents;
    for (const Tensor& input : model.inputs) extents.push_back(input.extents());
    symbols_ = bind_symbols(model.graph.signature(), extents);
    for (size_t i = 0; i < extents.size(); ++i)
      options_.tune_shapes[model.graph.signature().inputs[i].name] = extents[i];
  }

  bool is_simulated() const { return !gpu_ && narrowest_ != Precision::kFp32; }

  Trial attempt(const std::vector<LayerPrecision>& kept) const {
    Trial trial{passes::optimise(with_layer_precisions(model_.graph, kept))};
    const Graph& graph = trial.graph;
    std::vector<NodeId> shown;
    int64_t bytes = 0;
    for (NodeId id = 0; id < std::ssize(graph.nodes()); ++id) {
      if (graph.nodes()[id].inputs.empty() || graph.nodes()[id].origin.names.empty()) continue;
      shown.push_back(id);
      bytes += 4 * element_count(evaluate(graph.shape(graph.nodes()[id].outputs[0]), symbols_));
      if (bytes < kExposedBytes) continue;
      measure(trial, std::exchange(shown, {}));
      bytes = 0;
    }
    if (!shown.empty()) measure(trial, shown);
    // Showing a layer changes where a GPU stores it, so the outputs come from the graph as it is.
    measure(trial, {});
    return trial;
  }

  const Layer* first_departure(const Trial& trial) const {
    // A flipped index or comparison is no fault of its own layer, and later ones show what it does.
    const auto found = std::ranges::find_if(trial.layers, [&](const Layer& layer) {
      return layer.departure.exceeds(tolerance_) &&
             is_float(trial.graph.type(trial.graph.nodes()[layer.node].outputs[0]).element);
    });
    return found == trial.layers.end() ? nullptr : &*found;
  }

  bool agrees(const Trial& trial) const {
    return std::ranges::none_of(trial.outputs,
                                [&](const Departure& own) { return own.exceeds(tolerance_); }) &&
           std::ranges::none_of(trial.layers,
                                [](const Layer& layer) { return layer.departure.overflows; });
  }

  // The layers to add to those that are kept in FP32. Empty when none is left to try.
  std::vector<NodeId> suspects(const Trial& trial) const {
    const Graph& graph = trial.graph;
    const std::vector<std::vector<NodeId>> readers = graph.readers();
    std::vector<NodeId> found;
    const auto add = [&](NodeId id) {
      const Origin& origin = graph.nodes()[id].origin;
      if (origin.precision != Precision::kFp32 && !origin.names.empty() &&
          !graph.nodes()[id].inputs.empty())
        found.push_back(id);
    };
    for (const Layer& layer : trial.layers) {
      const std::optional<Precision> own = graph.nodes()[layer.node].origin.precision;
      if ((own != Precision::kFp16 && options_.precision != Precision::kFp16) ||
          layer.departure.largest <= kLargestHalf)
        continue;
      add(layer.node);
      std::ranges::for_each(readers[graph.nodes()[layer.node].outputs[0]], add);
    }
    if (!found.empty() || trial.layers.empty()) return found;
    // A layer that departs in FP32 magnifies the errors of those before it.
    const Layer* first = first_departure(trial);
    std::set<NodeId> front = {first != nullptr ? first->node : trial.layers.back().node};
    while (found.empty() && !front.empty()) {
      for (const NodeId id : std::exchange(front, {})) {
        add(id);
        for (const ValueId value : graph.nodes()[id].reads())
          front.insert(graph.producer_id(value));
      }
    }
    return found;
  }

 private:
  void measure(Trial& trial, const std::vector<NodeId>& shown) const {
    options_.reporter.progress("comparing",
                               shown.empty() ? std::ssize(trial.graph.nodes()) : shown[0],
                               std::ssize(trial.graph.nodes()));
    Graph graph = trial.graph;
    graph.set_counts({});  // so that both sides are compared at their bounds
    for (const NodeId id : shown)
      graph.add_output(text("layer {}", id), graph.nodes()[id].outputs[0]);
    const std::vector<Tensor> expected =
        Context(open_optimised(graph, nullptr, options_)).run(model_.inputs);
    if (is_simulated())
      graph = with_gpu_rounding(passes::assign_numerics(graph, *options_.precision));
    BuildOptions options = options_;
    options.tune = options.tune && shown.empty();
    Context context(open_optimised(graph, gpu_, options));
    const std::vector<Tensor> actual = context.run(model_.inputs);
    const size_t outputs = actual.size() - shown.size();
    for (size_t i = 0; i < shown.size(); ++i)
      trial.layers.push_back({shown[i], departure(actual[outputs + i], expected[outputs + i])});
    if (!shown.empty()) return;
    for (size_t i = 0; i < outputs; ++i) trial.outputs.push_back(departure(actual[i], expected[i]));
    trial.results = cut_to_counts(trial.graph.signature().counts, actual);
    trial.placement = placement_json(context.engine());
  }

  const FedGraph& model_;
  Precision narrowest_;
  double tolerance_;
  BuildOptions options_;
  std::shared_ptr<Device> gpu_;
  std::vector<int64_t> symbols_;
};

Json departure_json(const Departure& found) {
  return {{"error", found.error}, {"overflows", found.overflows}, {"largest", found.largest}};
}

Json layer_json(const Trial& trial, const Layer& layer) {
  const Node& node = trial.graph.nodes()[layer.node];
  Json members = {{"nodes", node.origin.to_text()}, {"op", name_of(node.op)}};
  members.update(departure_json(layer.departure));
  return members;
}

Json outputs_json(const std::vector<std::pair<std::string, Departure>>& outputs) {
  std::vector<Json> items;
  for (const auto& [name, found] : outputs) {
    Json members = {{"name", name}};
    members.update(departure_json(found));
    items.push_back(members);
  }
  return items;
}

Json outputs_json(const Trial& trial) {
  std::vector<std::pair<std::string, Departure>> named;
  for (size_t i = 0; i < trial.outputs.size(); ++i)
    named.emplace_back(trial.graph.signature().outputs[i].name, trial.outputs[i]);
  return outputs_json(named);
}

// Keeps ever more layers in FP32 until the result agrees.
Json remedy_json(const Comparison& comparison, Trial trial, std::vector<LayerPrecision> kept) {
  for (int round = 0; round < kMostRounds && !comparison.agrees(trial); ++round) {
    const size_t before = kept.size();
    for (const NodeId id : comparison.suspects(trial)) {
      for (std::string name : trial.graph.nodes()[id].origin.names) {
        // A comma would end the entry, and a control character cannot be typed.
        const bool is_plain = printable(name) == name;
        std::ranges::replace_if(
            name, [&](unsigned char c) { return c == ',' || (!is_plain && (c < ' ' || c > '~')); },
            '*');
        const LayerPrecision entry = {name, Precision::kFp32};
        if (std::ranges::count(kept, entry) == 0) kept.push_back(entry);
      }
    }
    if (kept.size() == before) break;
    trial = comparison.attempt(kept);
  }
  if (!comparison.agrees(trial)) return {};
  std::vector<std::string> entries;
  for (const auto& [pattern, precision] : kept)
    entries.push_back(text("{}:{}", pattern, name_of(precision)));
  return {{"layer_precisions", join(entries, ",")}, {"outputs", outputs_json(trial)}};
}

std::vector<std::pair<std::string, Departure>> against_file(const Trial& trial,
                                                            const std::string& path) {
  const Signature signature = callers_view(trial.graph.signature());
  std::vector<std::pair<std::string, Departure>> found;
  for (const auto& [name, value] : read_arrays(path)) {
    const auto index =
        name.empty() && signature.outputs.size() == 1 ? 0 : find_port(signature.outputs, name);
    if (!index || trial.results[*index].extents() != value.extents()) {
      fail("\"{}\" holds \"{}\" {}, but the model gives {}", path, name, to_text(value.extents()),
           ports_text(signature, signature.outputs));
    }
    found.emplace_back(signature.outputs[*index].name, departure(trial.results[*index], value));
  }
  return found;
}

}  // namespace

Json compare(const std::string& source, const std::vector<InputFile>& files,
             const ModelOptions& model_options, const BuildOptions& given) {
  if (files.empty() && !model_options.expected.empty())
    fail("--expected needs the --inputs that it is the result of");
  if (given.precision == Precision::kInt8)
    fail(
        "compare is for the precisions of floats; `cuboid build --precision int8 --calibrate DATA` "
        "checks INT8");
  BuildOptions options = given;
  const std::vector<LayerPrecision> kept = std::exchange(options.layer_precisions, {});
  FedGraph model = read_graph_for(source, files, options);
  const std::shared_ptr<Device> gpu = choose_gpu(options);
  const Precisions precisions = precisions_for(source, model.graph, gpu.get(), options);
  model.graph = precisions.graph;
  options.precision = precisions.usual;
  const Precision narrowest =
      narrowest_precision(with_layer_precisions(model.graph, kept), *options.precision);
  const double tolerance =
      model_options.tolerance.value_or(kTolerances.at(static_cast<size_t>(narrowest)));
  const Comparison comparison(model, narrowest, tolerance, gpu, options);
  const Trial trial = comparison.attempt(kept);

  Json members = trial.placement;
  members.erase("precision");
  bool agrees = comparison.agrees(trial);
  const Layer* first = agrees ? nullptr : comparison.first_departure(trial);
  std::vector<Json> layers;
  for (const Layer& layer : trial.layers) layers.push_back(layer_json(trial, layer));
  members.update({{"precision", name_of(precisions.reported)},
                  {"simulated", comparison.is_simulated()},
                  {"tolerance", tolerance},
                  {"outputs", outputs_json(trial)},
                  {"layers", layers},
                  {"first", first != nullptr ? layer_json(trial, *first) : Json()},
                  {"remedy", agrees || precisions.reported == Precision::kFp32
                                 ? Json()
                                 : remedy_json(comparison, trial, kept)}});
  if (!model_options.expected.empty()) {
    const auto expected = against_file(trial, model_options.expected);
    agrees &= std::ranges::none_of(expected,
                                   [&](const auto& own) { return own.second.exceeds(tolerance); });
    members["expected"] = outputs_json(expected);
  }
  // Random data can show a fault of a narrow type, but not that real data has none.
  const bool is_random = files.empty() && !model.inputs.empty();
  members["data"] = is_random ? "random" : "given";
  members["agrees"] = agrees && is_random && narrowest != Precision::kFp32 ? Json() : Json(agrees);
  return members;
}

}  // namespace cuboid
