#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "ir/graph.hpp"

// What a plugin said of one node. All of it is data, and is stored, but for the CPU code.
namespace cuboid {

// Numbers are in `reals`, and also in `integers` when all are whole.
struct PluginAttribute {
  std::string name;
  std::vector<int64_t> integers;
  std::vector<double> reals;
  std::vector<std::string> texts;
};

// Calls the device function `function` of `source` with a pointer to each input and each output,
// and then the scalars.
struct PluginLaunch {
  std::string source;
  std::string function;
  Dim blocks;
  int threads = 0;
  int shared_bytes = 0;
  std::vector<Dim> scalars;
};

using PluginRunner =
    std::function<void(std::span<const void* const> inputs, std::span<void* const> outputs)>;

struct PluginCall {
  std::string name;  // "com.example::Shift"
  int64_t version = 0;
  std::string library;  // the file's name, for messages only
  std::vector<PluginAttribute> attributes;
  std::vector<TensorType> inputs;
  std::vector<TensorType> outputs;     // the results, then any scratch memory; never 16-bit floats
  std::vector<PluginLaunch> launches;  // none when the plugin has no CUDA code

  // Readies the CPU code for one shape. Empty until a library that has such code is attached.
  mutable std::function<PluginRunner(const PluginCall&, std::span<const int64_t> symbols,
                                     int threads)>
      bind;
};

// Of all its nodes, those in the bodies of Scans too.
std::vector<const PluginCall*> plugin_calls(const Graph& graph);

// Fails, saying what to do, when the call has no CPU code.
PluginRunner bind_plugin(const PluginCall& call, std::span<const int64_t> symbols, int threads);

// Equal only for calls that compute the same.
std::string to_text(const PluginCall& call);

}  // namespace cuboid
