#include "import/plugins/libraries.hpp"

#include <filesystem>

#include "base/error.hpp"
#include "base/os/libraries.hpp"
#include "import/plugins/calling.hpp"

namespace cuboid::importer {

Plugins::Plugins(const std::vector<std::string>& paths) {
  for (const std::string& path : paths) load(path);
}

void Plugins::load(const std::string& path) {
  // Given a bare name, the loader would search the system's folders and not this one.
  const std::string file = path.find('/') == std::string::npos ? "./" + path : path;
  const os::Library code(file);
  if (!code) fail(ErrorKind::kIo, "cannot load the plugin \"{}\": {}", path, code.failure());
  auto* get = code.find<decltype(cuboid_get_plugin)>("cuboid_get_plugin");
  const cuboid_plugin* plugin = get == nullptr ? nullptr : get();
  if (plugin == nullptr) {
    fail(
        "\"{}\" is not a plugin of cuboid's: it has no cuboid_get_plugin(). TensorRT's plugins "
        "must be ported to <cuboid/plugin.h>",
        path);
  }
  if (plugin->interface_version < 1 || plugin->interface_version > CUBOID_PLUGIN_INTERFACE) {
    fail(ErrorKind::kUnsupported,
         "the plugin \"{}\" is for interface {}, and this cuboid has interface {}; compile it with "
         "this release's headers",
         path, plugin->interface_version, CUBOID_PLUGIN_INTERFACE);
  }
  const std::string library = std::filesystem::path(path).filename();
  for (const cuboid_operator& op : std::span(plugin->operators, plugin->operator_count)) {
    if (op.name == nullptr || op.describe == nullptr) {
      fail("the plugin \"{}\" has an operator with no name or no `describe` function", path);
    }
    const PluginOperator& kept =
        operators_.try_emplace(op.name, PluginOperator{&op, library}).first->second;
    if (kept.functions != &op) {
      fail("{} and {} both give the operator {}; name only one", kept.library, library, op.name);
    }
  }
}

const PluginOperator* Plugins::find(std::string_view name) const {
  const auto found = operators_.find(name);
  return found == operators_.end() ? nullptr : &found->second;
}

void Plugins::attach_to(const Graph& graph) const {
  for (const PluginCall* call : plugin_calls(graph)) {
    const PluginOperator* op = find(call->name);
    if (op == nullptr) {
      fail(ErrorKind::kUnsupported,
           "on the CPU this engine needs the plugin that gives {}; add --plugin {}", call->name,
           call->library);
    }
    if (op->functions->version != call->version) {
      fail(ErrorKind::kUnsupported,
           "this engine was built with version {} of {}, but {} has version {}; build it again "
           "from the model",
           call->version, call->name, op->library, op->functions->version);
    }
    attach_cpu_code(*op->functions, *call);
  }
}

}  // namespace cuboid::importer
