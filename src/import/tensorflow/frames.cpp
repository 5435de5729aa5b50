#include "import/tensorflow/frames.hpp"

#include <algorithm>
#include <charconv>
#include <set>
#include <utility>

#include "import/common/node_limit.hpp"
#include "import/tensorflow/op_table.hpp"

namespace cuboid::importer::tensorflow {
namespace {

constexpr int kDeepestNesting = 64;

// Removes a last ":2" from `tensor`, and returns the number.
int take_index(std::string_view& tensor) {
  const size_t colon = tensor.rfind(':');
  if (colon == std::string_view::npos) return 0;
  uint16_t index = 0;
  const char* end = tensor.data() + tensor.size();
  const auto parsed = std::from_chars(tensor.data() + colon + 1, end, index);
  if (parsed.ec != std::errc() || parsed.ptr != end) return 0;
  tensor = tensor.substr(0, colon);
  return index;
}

[[noreturn]] void fail_on_missing(std::string_view tensor) {
  fail_as_damaged(text("nothing in it makes the tensor \"{}\"", tensor));
}

}  // namespace

void check_node_count(size_t count, const Graph& made) {
  if (const auto excess = too_many_nodes(count, made)) {
    throw FileError(ErrorKind::kUnsupported, *excess);
  }
}

// Keras 3 repeats the caller's scope inside a function, and Keras 2 does not.
std::string Endpoint::node_name() const {
  return (node->name.starts_with(frame->scope) ? "" : frame->scope) + std::string(node->name);
}

std::string Endpoint::name() const {
  return index == 0 ? node_name() : text("{}:{}", node_name(), index);
}

Frames::Frames(const GraphDef& graph) : graph_(graph) { frames_.push_back({.body = &graph.main}); }

const Body& Frames::function(std::string_view name) const {
  const auto found = graph_.functions.find(name);
  if (found == graph_.functions.end()) {
    fail_as_damaged(text("it calls the function \"{}\", which its library lacks", name));
  }
  return found->second;
}

const Frame& Frames::add(Endpoint parent, Frame frame) {
  frame.depth = parent.frame->depth + 1;
  if (frame.depth > kDeepestNesting) {
    throw FileError(ErrorKind::kUnsupported,
                    text("its functions call themselves, or nest more than {} deep; export it "
                         "without recursion",
                         kDeepestNesting));
  }
  check_node_count(frames_.size());
  frame.scope = parent.frame->scope;
  if (frame.body != parent.frame->body) {
    const std::string name = parent.node_name();
    frame.scope = name.substr(0, name.rfind('/') + 1);
  }
  return frames_.emplace_back(std::move(frame));
}

const Frame& Frames::callee(Endpoint call, std::string_view function_name, int first_argument) {
  const Frame*& frame = callees_[{call.frame, call.node, function_name}];
  if (frame == nullptr) {
    frame = &add(call, {.body = &function(function_name),
                        .caller = call.frame,
                        .call = call.node,
                        .first_argument = first_argument});
  }
  return *frame;
}

const Frame* Frames::callee_of_plain_call(Endpoint at) {
  if (at.node->is(kCallOps)) return &callee(at, at.node->function("f"), 0);
  return graph_.functions.contains(at.node->op) ? &callee(at, at.node->op, 0) : nullptr;
}

const Frame& Frames::iteration(Endpoint loop, const Body& body) {
  return add(loop, {.body = &body});
}

int Frames::output_position(const NodeDef& node, std::string_view output_name) const {
  const auto called = graph_.functions.find(node.op);
  const std::vector<std::string_view> names =
      called == graph_.functions.end() ? output_names(node) : called->second.result_names;
  if (names.empty()) return 0;
  const auto found = std::ranges::find(names, output_name);
  if (found == names.end()) fail_on_missing(text("{}:{}", node.name, output_name));
  return static_cast<int>(found - names.begin());
}

// The main graph writes "node:1". A function writes "argument", or "node:output_name:1".
Endpoint Frames::resolve(const Frame& frame, std::string_view tensor) const {
  const Body& body = *frame.body;
  std::string_view name = tensor;
  const int index = take_index(name);
  const size_t colon = body.is_function ? name.find(':') : std::string_view::npos;
  if (body.is_function && colon == std::string_view::npos) {
    for (size_t i = 0; i < body.argument_count; ++i) {
      if (body.nodes[i].name == name) return {&frame, &body.nodes[i], 0};
    }
  }
  const NodeDef* node = body.find(name.substr(0, colon));
  if (node == nullptr) fail_on_missing(tensor);
  if (colon == std::string_view::npos) return {&frame, node, index};
  return {&frame, node, output_position(*node, name.substr(colon + 1)) + index};
}

Endpoint Frames::input(Endpoint at, size_t position) const {
  if (position >= at.node->inputs.size()) {
    fail_as_damaged(
        text("node \"{}\" ({}) lacks its input {}", at.node_name(), at.node->op, position));
  }
  return resolve(*at.frame, at.node->inputs[position]);
}

std::vector<Endpoint> Frames::inputs(Endpoint at) const {
  std::vector<Endpoint> all;
  for (const std::string_view tensor : at.node->inputs) all.push_back(resolve(*at.frame, tensor));
  return all;
}

Endpoint Frames::result(const Frame& frame, size_t position) const {
  if (position >= frame.body->results.size()) {
    fail_as_damaged(text("a function lacks its result {}", position));
  }
  return resolve(frame, frame.body->results[position]);
}

// Tools that prune a graph leave control inputs dangling.
std::vector<Endpoint> Frames::controls(Endpoint at) const {
  std::vector<Endpoint> all;
  for (const std::string_view name : at.node->controls) {
    if (const NodeDef* node = at.frame->body->find(name)) all.push_back({at.frame, node});
  }
  return all;
}

std::optional<Endpoint> Frames::forwarded(Endpoint at) {
  const Frame& frame = *at.frame;
  if (at.node->op == "IdentityN" || (at.index == 0 && at.node->is(kIdentityOps))) {
    return input(at, at.index);
  }
  if (at.node->op == kArgumentOp && frame.caller != nullptr) {
    return input({frame.caller, frame.call},
                 frame.first_argument + (at.node - frame.body->nodes.data()));
  }
  if (const Frame* inner = callee_of_plain_call(at)) return result(*inner, at.index);
  return std::nullopt;
}

Endpoint Frames::source(Endpoint at) {
  for (size_t steps = 0; steps < kMostModelNodes; ++steps) {
    const std::optional<Endpoint> next = forwarded(at);
    if (!next) return at;
    at = *next;
  }
  fail_as_damaged(text("node \"{}\" depends on itself", at.node_name()));
}

std::vector<Endpoint> Frames::ancestors(std::vector<Endpoint> ends, bool through_controls) const {
  std::set<Endpoint> seen;
  std::vector<Endpoint> found;
  while (!ends.empty()) {
    const Endpoint at = ends.back().output(0);
    ends.pop_back();
    if (!seen.insert(at).second) continue;
    found.push_back(at);
    for (const Endpoint& earlier : inputs(at)) ends.push_back(earlier);
    if (!through_controls) continue;
    for (const Endpoint& earlier : controls(at)) ends.push_back(earlier);
  }
  return found;
}

std::vector<Endpoint> Frames::with_callees(std::vector<Endpoint> nodes) {
  for (size_t i = 0; i < nodes.size(); ++i) {
    const Frame* inner = callee_of_plain_call(nodes[i]);
    if (inner == nullptr) continue;
    for (const Endpoint& node : nodes_of(*inner)) nodes.push_back(node);
    check_node_count(nodes.size());
  }
  return nodes;
}

std::vector<Endpoint> nodes_of(const Frame& frame) {
  std::vector<Endpoint> nodes;
  for (size_t i = frame.body->argument_count; i < frame.body->nodes.size(); ++i) {
    nodes.push_back({&frame, &frame.body->nodes[i]});
  }
  return nodes;
}

}  // namespace cuboid::importer::tensorflow
