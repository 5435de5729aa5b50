#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "import/import.hpp"
#include "import/keras/call.hpp"
#include "import/plugins/libraries.hpp"

namespace cuboid::importer::keras {

// Empty behind a problem.
using Results = std::optional<Operands>;

using CallId = std::pair<size_t, int64_t>;  // a layer of a model, and one of its calls

// The calls that `wanted` depends on, each after those that it reads. Those in `given` are among
// them, but not what they read.
std::vector<CallId> needed_calls(const Layer& model, const std::vector<Port>& wanted,
                                 const std::set<CallId>& given);

// Turns layers into nodes of one graph, and notes what cannot be imported.
class Evaluator {
 public:
  Evaluator(Version version, const Plugins& plugins)
      : version_(std::move(version)), plugins_(plugins) {}

  GraphBuilder& builder() { return builder_; }
  std::vector<ImportProblem>& problems() { return problems_; }
  std::vector<std::string> warnings() const;
  void add_state_outputs();  // after the model's own

  // The tensors of each of the model's outputs, from the results that are known.
  std::vector<Results> run_model(const Layer& model, std::map<CallId, Results> known);

  // Turns a failure of `work` into a problem of that layer.
  void attempt(const std::string& name, const std::string& op,
               const std::vector<std::string>& input_types, const std::function<void()>& work);

 private:
  struct Scope {
    std::string prefix;  // the layers around this one
    bool is_training = false;
  };

  std::vector<Results> run_calls(const Layer& model, std::map<CallId, Results> known,
                                 const Scope& scope);
  void count_call();
  Results run_layer(const Layer& layer, const Invocation& invocation,
                    const std::vector<std::optional<Operand>>& tensors, const Scope& outer);
  Operands run_nested(const Layer& model, const Invocation& invocation, const Operands& tensors,
                      const Scope& scope);
  Operands run_entry(const Layer& layer, const Invocation& invocation, const Operands& tensors,
                     const std::string& name, const Scope& scope);
  std::vector<Value> read_states(const Layer& layer, const std::string& name,
                                 const std::vector<Value>& zeros);
  void list_unsupported(const Layer& layer, const std::string& name,
                        const std::vector<std::string>& input_types);

  Version version_;
  const Plugins& plugins_;
  GraphBuilder builder_;
  int64_t call_count_ = 0;
  std::set<const Layer*> stateful_;
  std::vector<Value> next_states_;
  std::set<ValueId> unmasked_;  // tensors whose masks a layer has used up
  std::vector<ImportProblem> problems_;
  std::set<std::pair<std::string, std::string>> reported_;    // layers and reasons
  std::map<std::string, std::vector<std::string>> warnings_;  // the layers that each is about
};

}  // namespace cuboid::importer::keras
