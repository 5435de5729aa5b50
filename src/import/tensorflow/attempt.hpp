#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "import/tensorflow/evaluator.hpp"
#include "import/tensorflow/model.hpp"

namespace cuboid::importer::tensorflow {

// A tensor that becomes an input.
struct Feed {
  Port port;
  std::optional<DType> type;  // overrides the port's, when the nodes before it told
};

struct Request {
  std::vector<Port> outputs;
  std::vector<Feed> feeds;           // inputs from the start, in this order, needed or not
  std::map<Endpoint, double> flags;  // scalars that are held at a value
};

// One pass over a model, with what is known so far of its symbols and flags.
class Attempt {
 public:
  Attempt(Model& model, const ImportOptions& options, InputShapes& shapes, Request request);

  Graph& graph() { return builder_.graph(); }
  Evaluator& evaluator() { return evaluator_; }
  const std::vector<Feed>& feeds() const { return feeds_; }  // all, in the order of their use
  // The scalars that it met and that may tell training from inference, with their types.
  const std::map<Endpoint, DType>& possible_flags() const { return possible_flags_; }
  void report() const;

 private:
  std::optional<Value> provide(Endpoint at);
  std::optional<Value> as_flag(const Port& port);
  Value add_input(const Feed& feed);
  const Extents* given_shape(const std::string& name) const;
  bool can_compute_default(Endpoint placeholder) const;

  Model& model_;
  const ImportOptions& options_;
  InputShapes& shapes_;
  Request request_;
  GraphBuilder builder_;
  Services services_;
  Evaluator evaluator_;
  std::vector<Feed> feeds_;
  std::map<Endpoint, DType> possible_flags_;
  std::map<std::string, std::string> notes_;  // by the tensor that each is about
};

}  // namespace cuboid::importer::tensorflow
