#include "fuzz/graphs.hpp"
#include "fuzz/protobuf_mutator.hpp"
#include "import/file_kind.hpp"
#include "import/onnx/import_onnx.hpp"

namespace cuboid::fuzz {

void read(const Bytes& input) {
  static const std::string external_data = scratch_file("weights.bin", std::string(256, '\1'));
  is_refused([&] { importer::kind_of_file(input.chars()); });
  use_import(importer::onnx::import_onnx(input, external_data + ".onnx", {}));
}

bool mutate(std::string& input, Random& random) { return mutate_protobuf(input, random); }

}  // namespace cuboid::fuzz
