#pragma once

#include <optional>
#include <string>

#include "base/tensor.hpp"

// NumPy's format for one array, versions 1 to 3.
namespace cuboid {

bool is_npy(const Bytes& bytes);

// The result is row-major and little-endian, whatever the file is. Leaves the file's name to the
// caller's message.
Tensor decode_npy(const Bytes& bytes);

// What goes before the tensor's bytes in a file. NumPy has no bfloat16.
std::string npy_header(DType type, const Extents& extents);

// The array, if its header is spelled as ours are. NumPy puts spaces between the extents, and that
// alone tells a label map of ours from a user's scan of the same type.
std::optional<Tensor> as_written_by_cuboid(const Bytes& bytes);

}  // namespace cuboid
