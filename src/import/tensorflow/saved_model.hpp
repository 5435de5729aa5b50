#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "import/tensorflow/checkpoint.hpp"
#include "import/tensorflow/frames.hpp"

namespace cuboid::importer::tensorflow {

struct SignaturePort {
  std::string_view name;
  std::string_view tensor;
  int64_t data_type = 0;
  PartialShape shape;
};

// One signature of the graph that a SavedModel serves.
struct SavedModel {
  std::string_view graph_def;
  std::string_view tensorflow_version;
  std::string_view restore_op;  // empty when there are no variables
  std::string_view signature;
  std::vector<SignaturePort> inputs;  // these two are sorted by name
  std::vector<SignaturePort> outputs;
};

// An empty `signature` means serving_default, or else the only one.
SavedModel read_saved_model(std::string_view encoded, std::string_view signature);

// The values that the model's restore op would give to its variables.
class Variables {
 public:
  Variables(Frames& frames, std::string_view restore_op, std::string folder);

  Tensor value_of(const NodeDef& variable);

 private:
  struct Stored {
    std::string_view key;
    bool is_slice = false;
    std::optional<Tensor> value;
  };

  std::string folder_;
  std::map<std::string_view, Stored> by_resource_;
  std::optional<Checkpoint> checkpoint_;
};

}  // namespace cuboid::importer::tensorflow
