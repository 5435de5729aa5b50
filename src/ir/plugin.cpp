#include "ir/plugin.hpp"

#include "base/hash.hpp"
#include "ir/infer.hpp"
#include "ir/node_checks.hpp"

namespace cuboid {
namespace {

constexpr size_t kLongestValueShown = 40;
// CUDA's limit for a block, and the shared memory that every GPU gives one.
constexpr int kMostThreads = 1024;
constexpr int kMostSharedBytes = 48 * 1024;

std::string value_text(const PluginAttribute& attribute) {
  std::vector<std::string> items;
  for (const std::string& item : attribute.texts) items.push_back(json_string(item));
  for (const int64_t item : attribute.integers) items.push_back(std::to_string(item));
  if (attribute.integers.empty()) {
    for (const double item : attribute.reals) items.push_back(text("{}", item));
  }
  const std::string all = items.size() == 1 ? items[0] : text("[{}]", join(items, ","));
  return all.size() <= kLongestValueShown ? all : "#" + digest(all);
}

class PluginInference : NodeChecks {
 public:
  PluginInference(const Graph& graph, const Node& node) : NodeChecks(graph, node) {}

  Inferred run(const PluginCall& call) {
    if (!node_.epilogue.expr.empty()) fail("cannot have an epilogue");
    takes(call.inputs.size());
    for (size_t i = 0; i < call.inputs.size(); ++i) match(input(i), call.inputs[i]);
    if (call.outputs.empty()) fail("its plugin gives no outputs");
    for (const TensorType& type : call.outputs) {
      check_size(type);
      checked(type.shape);
      if (is_half(type.element)) {
        fail("its plugin gives {}, but must give float32 for 16-bit floats", name_of(type.element));
      }
    }
    for (const PluginLaunch& launch : call.launches) check(launch);
    return {call.outputs, std::move(requirements_)};
  }

 private:
  void match(const TensorType& given, const TensorType& taken) {
    if (given.element != taken.element || given.rank() != taken.rank()) {
      fail("its plugin takes {}{}, but gets {}", name_of(taken.element), text_of(taken.shape),
           inputs_text());
    }
    for (int axis = 0; axis < given.rank(); ++axis) {
      equal(given.shape[axis], taken.shape[axis], "the plugin must get the shapes that it takes");
    }
  }

  void check(const PluginLaunch& launch) {
    if (launch.threads < 1 || launch.threads > kMostThreads || launch.shared_bytes < 0 ||
        launch.shared_bytes > kMostSharedBytes) {
      fail(
          "its plugin launches {} threads a block with {} bytes of shared memory, but may launch "
          "1 to {} with up to {}",
          launch.threads, launch.shared_bytes, kMostThreads, kMostSharedBytes);
    }
    at_least(launch.blocks, 0, "the plugin's number of blocks must not be negative");
  }
};

}  // namespace

Inferred infer_plugin(const Graph& graph, const Node& node) {
  const std::shared_ptr<const PluginCall>& call = node.as<Plugin>()->call;
  if (call == nullptr) fail("names no plugin");
  return PluginInference(graph, node).run(*call);
}

std::vector<const PluginCall*> plugin_calls(const Graph& graph) {
  std::vector<const PluginCall*> calls;
  for (const Node& node : graph.nodes()) {
    if (const auto* plugin = node.as<Plugin>()) calls.push_back(plugin->call.get());
    if (const auto* scan = node.as<Scan>()) {
      for (const PluginCall* call : plugin_calls(*scan->body)) calls.push_back(call);
    }
  }
  return calls;
}

PluginRunner bind_plugin(const PluginCall& call, std::span<const int64_t> symbols, int threads) {
  if (!call.bind) {
    fail(ErrorKind::kUnsupported,
         "the plugin {} has no CPU code for {}; run on a GPU with --device cuda, or give the "
         "operator a `run` function",
         call.library, call.name);
  }
  return call.bind(call, symbols, threads);
}

std::string to_text(const PluginCall& call) {
  std::string result = call.name;
  for (const PluginAttribute& attribute : call.attributes) {
    result += text(" {}={}", attribute.name, value_text(attribute));
  }
  return result;
}

}  // namespace cuboid
