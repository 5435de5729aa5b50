#include "fuzz/graphs.hpp"
#include "fuzz/protobuf_mutator.hpp"
#include "import/tensorflow/import_tensorflow.hpp"

namespace cuboid::fuzz {

void read(const Bytes& input) {
  use_import(importer::tensorflow::import_tensorflow(input, "model.pb", false, {}));
}

bool mutate(std::string& input, Random& random) { return mutate_protobuf(input, random); }

}  // namespace cuboid::fuzz
