#pragma once

#include <string>
#include <vector>

#include "base/files.hpp"
#include "base/outputs.hpp"
#include "base/tensor.hpp"

namespace cuboid {

struct NamedArray {
  std::string name;  // empty for the array of a .npy file
  Tensor value;
};

// Reads a .npy or a .npz file, known by its content.
std::vector<NamedArray> read_arrays(const std::string& path);

extern const OutputKind kArraysOutput;  // any .npz file, but no user's .npy, which may be a scan
extern const OutputKind kDumpOutput;    // one with what a job gave its model

// The first leaves the commit to its caller.
void write_npy(AtomicFile& file, const Tensor& tensor);
void write_npy(const std::string& path, const Tensor& tensor);
void write_npz(const std::string& path, const std::vector<NamedArray>& arrays);

}  // namespace cuboid
