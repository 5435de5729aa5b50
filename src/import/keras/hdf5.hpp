#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/bytes.hpp"
#include "base/tensor.hpp"

namespace cuboid::importer::keras {

// A group or a dataset.
struct Hdf5Object {
  std::map<std::string, std::vector<std::string>> attributes;  // those that are strings
  std::optional<Tensor> tensor;
  std::string why_unread;  // for a dataset with no tensor
};

// By path: "" is the root, and "a/b" lies in "a". It has nothing that lives in other files.
using Hdf5File = std::map<std::string, Hdf5Object>;

// Tensors share `content` where they lie in it as they are.
Hdf5File read_hdf5(const Bytes& content);

}  // namespace cuboid::importer::keras
