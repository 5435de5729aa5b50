#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/files.hpp"
#include "base/outputs.hpp"
#include "ir/signature.hpp"
#include "runtime/backend.hpp"
#include "runtime/stored_graph.hpp"

namespace cuboid {

constexpr uint32_t kEngineFormatVersion = 2;

// An operator that came from a plugin. Only running it on the CPU needs the library.
struct StoredPlugin {
  std::string op;
  int64_t version = 0;
  std::string library;  // the file's name, for messages; it is never opened
};

// What was asked for. Without a name, each device has its default.
struct PrecisionChoice {
  std::optional<Precision> named;
  bool allows_tf32 = true;  // in that default
};

struct EngineFile {
  uint32_t format = kEngineFormatVersion;  // of the file that was read; a write gives the latest
  std::string producer;                    // "cuboid 0.1.0"
  std::string device_kind;                 // what it was built for: "cpu" or "cuda"
  PrecisionChoice precision;
  Signature signature;
  std::vector<int64_t> tuning_symbols;  // empty when no size was named
  std::optional<StoredGraph> graph;     // as imported; absent when stripped
  std::vector<StoredPlan> plans;
  std::vector<StoredPlugin> plugins;
  std::string recipe;               // for segment and classify; empty when there is none
  std::vector<EngineFile> further;  // the recipe's networks from 1 on
  std::string metadata;             // any text of its builder's
};

extern const OutputKind kEngineOutput;

// An engine holds code, so it must not pass for a model, which anyone may open.
void check_engine_name(const std::string& path);

// By content. False for a folder, since some models are folders.
bool is_engine_file(const std::string& path, const MemoryFiles& held = {});

// Checks every byte. Fails, naming the path, on a damaged file or one of a newer format.
// Nothing in the result depends on the file, which may then be replaced.
EngineFile read_engine_file(const std::string& path, const MemoryFiles& held = {});

// Reads only the start of the file, and gives no graph or plans.
EngineFile read_engine_description(const std::string& path);

// The stored graph of `file`, which has one. `path` is for messages.
Graph restore_graph(const EngineFile& file, const std::string& path);

void write_engine_file(const EngineFile& file, const std::string& path);
// Gives the same bytes to `write`, in order, after their count to `start`.
void write_engine_file(const EngineFile& file, const std::function<void(size_t)>& start,
                       const std::function<void(std::span<const std::byte>)>& write);

}  // namespace cuboid
