#pragma once

#include <compare>
#include <deque>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "import/tensorflow/graph_def.hpp"

namespace cuboid::importer::tensorflow {

// One instance of a body: the main graph, a call to a function, or an iteration of a loop.
struct Frame {
  const Body* body = nullptr;
  std::string scope;  // of the calls that led here, for nodes' names
  int depth = 0;
  // Null unless the arguments are inputs of the node `call`, from `first_argument` on.
  const Frame* caller = nullptr;
  const NodeDef* call = nullptr;
  int first_argument = 0;
};

// One output of a node in a frame.
struct Endpoint {
  const Frame* frame = nullptr;
  const NodeDef* node = nullptr;
  int index = 0;

  Endpoint output(int other) const { return {frame, node, other}; }
  std::string node_name() const;
  std::string name() const;  // with ":1" and so on after the first output
  auto operator<=>(const Endpoint&) const = default;
};

// The graph with its functions inlined, as far as anyone has looked. It computes nothing.
class Frames {
 public:
  explicit Frames(const GraphDef& graph);

  const Frame& root() const { return frames_.front(); }
  const Body& function(std::string_view name) const;
  const Frame& callee(Endpoint call, std::string_view function_name, int first_argument);
  const Frame* callee_of_plain_call(Endpoint at);           // null for any other op
  const Frame& iteration(Endpoint loop, const Body& body);  // a new frame, with unbound arguments

  // These fail as damaged when there is no such tensor.
  Endpoint resolve(const Frame& frame, std::string_view tensor) const;
  Endpoint input(Endpoint at, size_t position) const;
  std::vector<Endpoint> inputs(Endpoint at) const;
  Endpoint result(const Frame& frame, size_t position) const;
  std::vector<Endpoint> controls(Endpoint at) const;

  // What `at` only passes on, if it is an Identity, a plain call or an argument.
  std::optional<Endpoint> forwarded(Endpoint at);
  Endpoint source(Endpoint at);  // the end of that chain

  // The nodes of their own frame that `ends` depend on, themselves included, each as its output 0.
  std::vector<Endpoint> ancestors(std::vector<Endpoint> ends, bool through_controls) const;
  // `nodes`, then every node of the functions that plain calls among them reach.
  std::vector<Endpoint> with_callees(std::vector<Endpoint> nodes);

 private:
  const Frame& add(Endpoint parent, Frame frame);
  int output_position(const NodeDef& node, std::string_view output_name) const;

  const GraphDef& graph_;
  std::deque<Frame> frames_;
  std::map<std::tuple<const Frame*, const NodeDef*, std::string_view>, const Frame*> callees_;
};

std::vector<Endpoint> nodes_of(const Frame& frame);

// Counts the nodes of every call and iteration, which may multiply at each level.
void check_node_count(size_t count, const Graph& made = {});

}  // namespace cuboid::importer::tensorflow
