#pragma once

#include <map>
#include <string>

#include "base/tensor.hpp"
#include "import/common/zip_archive.hpp"
#include "import/pytorch/pickle.hpp"

namespace cuboid::importer::pytorch {

// Where a tensor's elements lie. The offset and the strides count elements.
struct StoredTensor {
  DType type = DType::kF32;
  std::string_view storage;
  int64_t offset = 0;
  Extents extents;
  Extents strides;

  StoredTensor with_axis_last(int axis) const;
};

using StateDictionary = std::map<std::string, StoredTensor, std::less<>>;

// What torch.save has written since PyTorch 1.6: a zip of a pickle, and of the tensors' storages.
class Checkpoint {
 public:
  explicit Checkpoint(const Bytes& content);

  const Object& root() const { return pickle_.root(); }
  Tensor read_floats(const StoredTensor& tensor);  // as float32

 private:
  ZipArchive archive_;
  ZipArchive::Member index_;  // the pickle
  Pickle pickle_;
  std::string folder_;
  int64_t unread_bytes_;
  // Small tensors may all be views of one storage.
  std::string_view last_key_;
  Bytes last_storage_;
};

// Fails unless `dictionary` holds tensors by name.
StateDictionary state_dictionary(const Object& dictionary);

}  // namespace cuboid::importer::pytorch
