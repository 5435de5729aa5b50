#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "import/import.hpp"
#include "import/tensorflow/call.hpp"
#include "import/tensorflow/frames.hpp"

namespace cuboid::importer::tensorflow {

// Imports a tensor when it is asked for, and with it only what it needs: no branch that is not
// taken, and no unused result of a function. Nodes that fail become problems.
class Evaluator {
 public:
  // Is asked first about every tensor, and answers for inputs, flags and variables.
  using Provider = std::function<std::optional<Value>(Endpoint)>;

  Evaluator(Frames& frames, Services& services, Provider provider);

  Frames& frames() const { return frames_; }
  GraphBuilder& builder() const { return services_.builder; }

  Item evaluate(Endpoint wanted);
  void bind(Endpoint at, Item item);  // the first binding stays

  // Turns a failure of `work` into a problem of that node. Returns whether there was none.
  bool attempt(const std::string& node, std::string_view op, std::span<const Item> inputs,
               const std::function<void()>& work);
  // Whether `work` adds no problem. Those that it adds are forgotten.
  bool succeeds(const std::function<void()>& work);
  // Adds a problem for each node that would change a variable which was read.
  void refuse_state();
  std::vector<ImportProblem>& problems() { return problems_; }
  // How many of the nodes met so far draw random numbers, or take statistics over the batch.
  int training_signs() const { return training_signs_; }

 private:
  // Each of these binds `at`, or returns what must be evaluated first.
  using Needs = std::vector<Endpoint>;
  Needs advance(Endpoint at);
  Needs forward(Endpoint at, Endpoint from);
  Needs advance_switch(Endpoint at);
  Needs advance_merge(Endpoint at);
  Needs advance_branches(Endpoint at);
  Needs advance_loop(Endpoint at);
  Needs advance_op(Endpoint at);

  Needs missing(std::vector<Endpoint> wanted) const;
  std::vector<Item> items(const std::vector<Endpoint>& evaluated) const;
  std::vector<Endpoint> pivots(Endpoint at) const;
  std::vector<Item> import_op(Endpoint at, const std::vector<Item>& inputs);

  Frames& frames_;
  Services& services_;
  Provider provider_;
  std::map<Endpoint, Item> items_;
  std::set<Endpoint> waiting_;  // for their needs
  // By first output, the nodes that failed or are dead, so that each is tried once for all outputs.
  std::map<Endpoint, Item> without_results_;
  std::vector<ImportProblem> problems_;
  std::set<std::string> nodes_with_problems_;
  int training_signs_ = 0;
};

}  // namespace cuboid::importer::tensorflow
