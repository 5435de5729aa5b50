#include "builder/model.hpp"

#include <algorithm>

#include "base/files.hpp"
#include "builder/layer_precisions.hpp"
#include "builder/loader.hpp"
#include "ir/states.hpp"
#include "passes/streams/derive.hpp"

namespace cuboid {

Model::Model(std::string path, BuildOptions options)
    : path_(std::move(path)), options_(std::move(options)) {
  options_.data_shapes.clear();
}

void Model::read(const BuildOptions& options) {
  // A job keeps the model that it started with.
  for (const auto& [file, stamp] : stamps_) {
    if (file_stamp(file) == stamp) continue;
    fail(ErrorKind::kIo,
         "\"{}\" has changed since the job read it, and is needed again; start anew", file);
  }
  std::vector<Network> networks;
  const std::string stamp = file_stamp(path_);
  if (is_engine_file(path_, options.memory_files)) {
    if (!options.nnunet.folds.empty() || !options.nnunet.checkpoint.empty()) {
      fail("the engine \"{}\" has its folds built in; give --folds and --checkpoint to `build`",
           path_);
    }
    EngineFile first = read_engine_for(path_, options);
    std::vector<EngineFile> files = std::exchange(first.further, {});
    files.insert(files.begin(), std::move(first));
    for (EngineFile& file : files) networks.push_back({{path_, true, std::move(file)}});
  } else {
    for (const std::string& file :
         files_mapped_by([&] { imported_ = import_model(path_, options); }))
      stamps_[file] = file_stamp(file);
    std::vector<Graph> graphs = std::exchange(imported_.further, {});
    graphs.insert(graphs.begin(), std::exchange(imported_.graph, {}));
    for (Graph& graph : graphs) {
      const EngineFile file = {.signature = graph.signature(),
                               .tuning_symbols = passes::shortest_push(graph.signature())};
      networks.push_back({{path_, false, file, std::move(graph)}});
    }
    networks[0].source.file.recipe = imported_.recipe;
    networks[0].source.tensor_names = std::exchange(imported_.tensor_names, {});
  }
  if (!is_folder(path_) && !options.memory_files.contains(path_)) stamps_[path_] = stamp;
  for (Network& network : networks) network.callers = callers_view(network.source.file.signature);
  networks_ = std::move(networks);
}

// Its messages wait, since a second reading with the data's shapes would repeat or outdate them.
void Model::look() {
  BuildOptions options = options_;
  options.reporter.on_message = [this](Reporter::Level level, std::string_view message) {
    unsaid_.emplace_back(level, message);
  };
  unsaid_.clear();
  read(options);
}

Model::Network& Model::held(size_t network) {
  if (networks_.empty()) look();
  if (network >= networks_.size()) {
    fail(
        "the recipe runs network {}, counting from 0, but \"{}\" holds {}; give the recipe's own "
        "model",
        network, path_, networks_.size());
  }
  return networks_[network];
}

const std::string& Model::format() {
  held(0);
  return imported_.format;
}

bool Model::is_engine() const { return is_engine_file(path_, options_.memory_files); }

size_t Model::network_count() {
  held(0);
  return networks_.size();
}

const EngineFile& Model::description(size_t network) { return held(network).source.file; }

std::optional<Graph> Model::graph(size_t network) {
  if (held(network).is_taken) look();
  const Source& source = held(network).source;
  return source.file.graph ? restore_graph(source.file, path_) : source.graph;
}

void Model::replace_graph(size_t network, Graph graph) {
  Source& source = held(network).source;
  source.graph = std::move(graph);
  source.file.graph.reset();
}

bool Model::serves(size_t network, const BuildOptions& options) {
  if (networks_.empty() || held(network).is_taken) return false;
  const Source& source = held(network).source;
  if (source.is_engine || options.data_shapes.empty() || !options.stream_axes.empty()) return true;
  const auto is_pinned_alike = [&](const Port& port) {
    const auto data = options.data_shapes.find(port.name);
    return data != options.data_shapes.end() && is_static(port.type.shape) &&
           evaluate(port.type.shape, {}) == data->second;
  };
  return imported_.problems.empty() &&
         std::ranges::all_of(held(network).callers.inputs, is_pinned_alike);
}

Source Model::take(size_t network, const BuildOptions& options) {
  if (!serves(network, options)) {
    // Data pins the first network alone; the further ones have fixed sizes.
    BuildOptions again = options;
    if (network > 0) again.data_shapes.clear();
    unsaid_.clear();
    read(again);
  }
  for (const auto& [level, message] : std::exchange(unsaid_, {})) {
    if (options.reporter.on_message) options.reporter.on_message(level, message);
  }
  require_no_problems(imported_, path_);
  Network& own = held(network);
  Source source = own.source;
  own.source.graph.reset();
  own.source.file.graph.reset();
  own.source.file.plans.clear();
  own.is_taken = true;
  if (source.graph) source.graph = with_layer_precisions(*source.graph, options.layer_precisions);
  EngineFile& file = source.file;
  BuildOptions sized = options;
  if (!options.stream_axes.empty()) sized.shapes.clear();  // they are the clip's, and are pinned
  if (network == 0)
    file.tuning_symbols = tuning_symbols_for(file.signature, sized, file.tuning_symbols);
  options.reporter.progress("optimising", 0, 0);  // a chance to cancel
  return source;
}

BuildOptions Model::with_own_precision(BuildOptions options) const {
  if (!options.precision) options.precision = imported_.precision;
  return options;
}

ImportResult import_model(const std::string& path, const BuildOptions& options) {
  if (options.stream_step != 0 && options.stream_axes.empty())
    fail("--stream-step needs --stream, which names the input and its axis of time");
  ImportOptions importing = import_options(options);
  importing.outputs = with_state_outputs(options.outputs, options.states);
  // A stream's data is a few frames, which say nothing of the model's clip.
  if (!options.stream_axes.empty()) importing.data_shapes.clear();
  ImportResult result = try_import(path, importing);
  if (!result.problems.empty()) return result;
  try {
    if (!options.states.empty())
      result.graph = with_states(result.graph, options.states, options.outputs);
    if (!options.stream_axes.empty())
      result.graph = passes::derive_stream(result.graph, options.stream_axes, options.stream_step);
  } catch (const Error& error) {
    fail(error.kind(), "{}: {}", path, error.what());
  }
  return result;
}

ImportOptions import_options(const BuildOptions& options) {
  return {.shapes = options.shapes,
          .data_shapes = options.data_shapes,
          .outputs = options.outputs,
          .cuts = options.cuts,
          .signature = options.signature,
          .weights = options.weights,
          .plugins = options.plugins,
          .nnunet = options.nnunet,
          .reporter = options.reporter,
          .memory_files = options.memory_files};
}

}  // namespace cuboid
