#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "import/common/ports.hpp"
#include "import/tensorflow/frames.hpp"
#include "import/tensorflow/saved_model.hpp"

namespace cuboid::importer::tensorflow {

struct Port {
  std::string name;
  Endpoint tensor;
  int64_t data_type = 0;  // 0 when the file does not say
  PartialShape shape;
};

// A frozen graph, or one signature of a SavedModel, and the names of its tensors.
class Model {
 public:
  Model(Bytes content, const std::string& path, bool is_saved_model, std::string_view signature);
  Model(const Model&) = delete;
  Model& operator=(const Model&) = delete;

  const Bytes& content() const { return content_; }
  Frames& frames() { return frames_; }
  std::string format() const;
  // Up to version 21, a placeholder of unknown rank was written as a scalar.
  bool scalars_may_have_any_rank() const { return graph_.producer <= 21; }

  const std::vector<Port>& signature_inputs() const { return signature_inputs_; }
  // The signature's outputs, or else the ends of the graph that depend on a placeholder.
  std::vector<Port> own_outputs();
  // By a name of the signature or of any node, also one inside a function.
  Port find_tensor(const std::string& name);

  Tensor value_of_variable(Endpoint variable);

 private:
  std::vector<Port> ends_of_graph();

  Bytes content_;
  std::optional<SavedModel> saved_;
  GraphDef graph_;
  Frames frames_;
  std::optional<Variables> variables_;
  std::vector<Port> signature_inputs_;
  std::vector<Port> signature_outputs_;
};

std::string names_of(const std::vector<Port>& ports);  // for a message

// With the type and shape that the node's attributes declare for that output.
Port declared_port(Endpoint tensor);

}  // namespace cuboid::importer::tensorflow
