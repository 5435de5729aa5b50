#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "import/common/builder.hpp"
#include "import/import.hpp"

namespace cuboid::importer {

// TensorFlow calls a node's first output "name:0". Users see "name", and may write either.
std::string_view plain_name(std::string_view name);
// The plain form of each name, unless two would then be the same.
std::vector<std::string> port_names(const std::vector<std::string_view>& names);

struct DeclaredExtent {
  std::optional<int64_t> size;  // empty when the file leaves it open
  std::string name;
};

struct DeclaredInput {
  std::string name;
  DType type = DType::kF32;
  std::optional<std::vector<DeclaredExtent>> shape;  // empty when even the rank is unknown
};

// Turns declared inputs into the graph's. Every open extent gets a symbol of its own, since
// exporters reuse names carelessly; only what the graph requires ties them together.
class InputShapes {
 public:
  explicit InputShapes(const ImportOptions& options) : options_(options) {}

  // Fails when the options name something that is not an input.
  void check_names(const std::vector<std::string>& inputs) const;
  // Fails on shapes that contradict the file, and refuses an input of unknown rank.
  Value add_input(GraphBuilder& builder, const DeclaredInput& input);

  // Takes note of the symbols that `graph` requires to be a number or another symbol. When it
  // returns true, import again into a new graph: those symbols will be gone.
  bool learn_from(const Graph& graph);

  // Empty unless the options override an extent that the file fixes. Then they are the same
  // options, with the file's own extents.
  const std::optional<ImportOptions>& as_exported() const { return as_exported_; }

 private:
  using Place = std::pair<std::string, int>;  // an input and an axis

  void note_overrides(const DeclaredInput& input, const Extents& given);
  Dim open_extent(GraphBuilder& builder, Place place, const std::string& declared_name);

  const ImportOptions& options_;
  std::optional<ImportOptions> as_exported_;
  std::map<Place, int> symbols_;  // of the graph being built, as are the names
  std::set<std::string> symbol_names_;
  std::map<Place, int64_t> fixed_;
  std::map<Place, Place> same_as_;  // an earlier place
};

}  // namespace cuboid::importer
