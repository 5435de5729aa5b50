#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

#include "base/tensor.hpp"
#include "import/onnx/model.hpp"

namespace cuboid::importer::onnx {

struct Float8;

// An ONNX element type. The 2- and 4-bit integers of quantised models are held a byte each, and
// their 8-bit floats in float32.
struct ElementType {
  DType type = DType::kF32;
  int packed_bits = 0;  // 0 unless narrower than `type`
  const Float8* float8 = nullptr;
};

// Both refuse a type that cuboid lacks, by name; dtype_of() also refuses the packed ones.
ElementType element_type_of(int64_t data_type);
DType dtype_of(int64_t data_type);
int64_t onnx_type(DType type);

// Reads tensors out of the model's file, or out of files in its folder.
class TensorLoader {
 public:
  TensorLoader(Bytes model, const std::string& model_path);

  // A function or a loop meets a tensor many times, and gets the same memory each time.
  Tensor load(const TensorProto& proto);

 private:
  Tensor decode(const TensorProto& proto);
  Bytes external_bytes(const TensorProto& proto, int64_t wanted_size);
  const Bytes& external_file(std::string_view location);

  Bytes model_;
  std::string model_path_;
  std::string folder_;
  std::map<std::string, Bytes, std::less<>> files_;
  std::map<const TensorProto*, Tensor> loaded_;
};

}  // namespace cuboid::importer::onnx
