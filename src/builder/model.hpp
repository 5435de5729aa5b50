#pragma once

#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "builder/options.hpp"
#include "import/import.hpp"
#include "runtime/engine_file.hpp"

namespace cuboid {

// One network, to be lowered or loaded. A model's is an engine file without plans.
struct Source {
  std::string path;
  bool is_engine = false;
  EngineFile file;
  std::optional<Graph> graph;  // an engine's is restored only when no plan serves
  std::map<std::string, std::string> tensor_names;  // as in ImportResult
  bool caches_plan = false;
};

// A model or an engine file, which is read when it is first asked about. A job looks at what it
// declares, shapes its data, and then takes its networks, all of one reading.
class Model {
 public:
  Model(std::string path, BuildOptions options);

  const std::string& path() const { return path_; }
  bool is_engine() const;
  const std::string& format();  // empty for an engine
  size_t network_count();
  // Its signature and its recipe. A model that needs its inputs' shapes may lack outputs.
  const EngineFile& description(size_t network = 0);
  const Signature& signature(size_t network = 0) { return held(network).callers; }  // no states
  std::optional<Graph> graph(size_t network = 0);  // empty for a stripped engine
  const std::map<std::string, std::string>& tensor_names(size_t network) {
    return held(network).source.tensor_names;
  }
  // With the same signature. It lasts until the model is read again.
  void replace_graph(size_t network, Graph graph);

  // Gives up the network's weights. It is read again only if they are asked for again, or if the
  // options' data pins sizes that a model leaves open.
  Source take(size_t network, const BuildOptions& options);
  // Once it is read: with the precision that its own tool gives it, unless they name one.
  BuildOptions with_own_precision(BuildOptions options) const;

 private:
  struct Network {
    Source source;
    Signature callers;
    bool is_taken = false;
  };

  Network& held(size_t network);
  void look();
  void read(const BuildOptions& options);
  bool serves(size_t network, const BuildOptions& options);

  std::string path_;
  BuildOptions options_;
  std::vector<Network> networks_;
  ImportResult imported_;  // without its graphs
  std::vector<std::pair<Reporter::Level, std::string>> unsaid_;
  std::map<std::string, std::string> stamps_;  // of the files that were read
};

ImportOptions import_options(const BuildOptions& options);
// With the states and the stream that the options ask for.
ImportResult import_model(const std::string& path, const BuildOptions& options);

}  // namespace cuboid
