#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "import/common/builder.hpp"
#include "import/tensorflow/wire.hpp"

namespace cuboid::importer::tensorflow {

// Both take a number of TensorFlow's DataType. The second refuses a type that cuboid lacks.
std::optional<DType> find_dtype(int64_t data_type);
DType dtype_of(int64_t data_type);

// Empty when the rank is unknown. An open extent is negative.
using PartialShape = std::optional<Extents>;
PartialShape read_shape(const Message& shape);

// Over elements as TensorFlow stores them. `what` names the tensor, should their size be wrong.
Tensor stored_tensor(DType type, const PartialShape& shape, const Bytes& elements,
                     std::string_view what);

// `tensor` is a TensorProto that lies inside `file`.
Value read_constant(GraphBuilder& builder, const Message& tensor, const Bytes& file,
                    std::string_view name);

}  // namespace cuboid::importer::tensorflow
