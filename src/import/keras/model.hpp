#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "base/tensor.hpp"
#include "import/keras/data.hpp"

// A Keras model as a tree of layers, in one form for all versions of the file.
namespace cuboid::importer::keras {

// The three lines of Keras, which give some configurations different meanings.
enum class Dialect : uint8_t {
  kEarly,  // standalone Keras up to 2.3, and the tf.keras of TensorFlow up to 1.12
  kKeras2,
  kKeras3,
};

struct Version {
  std::string number;  // empty when the file does not say
  Dialect dialect = Dialect::kKeras2;
};

// An output of one call of a layer in the same model.
struct Source {
  static constexpr int64_t kAllOutputs = -1;  // how a Sequential's layers hand on their results

  size_t layer = 0;
  int64_t call = 0;
  int64_t output = 0;
};

// The arguments of one call. A tensor among them is an index into `reads`.
struct Invocation {
  Data arguments{Data::Kind::kList};
  Data keywords{Data::Kind::kDict};
  std::vector<Source> reads;
};

struct Port {
  std::string name;
  Source source;
};

struct Layer {
  enum class Family : uint8_t {
    kInput,
    kModel,
    kLayer,
    kOperation,  // of keras.ops
    kFunction,   // of TensorFlow, in a TFOpLambda
    kGraphOp,    // of TensorFlow, in a TensorFlowOpLayer
    kCustom,     // the file names a module that is not Keras's
  };

  Family family = Family::kLayer;
  std::string name;
  std::string class_name;
  std::string op;  // the class, or the function or graph op inside it
  std::string module;
  Data config{Data::Kind::kDict};
  bool is_trainable = true;
  std::vector<Invocation> calls;

  std::vector<Layer> children;  // a model's layers, or what a wrapper holds
  std::string attribute;        // where a wrapper holds this: "layer", "cell", "forward_layer"
  std::vector<Port> inputs;     // of a model, as are the outputs
  std::vector<Port> outputs;

  std::map<std::string, Tensor> weights;  // by Slot::key, or "0", "1", ... if cuboid lacks it
  std::string weights_fault;              // why it has none

  const Layer* child(std::string_view wanted_attribute) const;
};

struct Model {
  Layer root;
  Version version;
};

Model read_model(const Data& architecture, std::string version);

// One call that reads one tensor, or a list of several.
Invocation plain_invocation(size_t tensor_count);

}  // namespace cuboid::importer::keras
