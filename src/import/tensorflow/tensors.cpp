#include "import/tensorflow/tensors.hpp"

#include <algorithm>
#include <array>
#include <cstring>

#include "import/common/layout.hpp"

namespace cuboid::importer::tensorflow {
namespace {

constexpr int64_t kReferenceOffset = 100;  // DT_FLOAT_REF is DT_FLOAT + 100
constexpr int64_t kString = 7;
constexpr int64_t kMostRepeatsPerValue = 1024;

struct TypeEntry {
  int64_t number;
  DType type;
  uint32_t list_tag;  // the field of TensorProto that lists values of this type
};

constexpr auto kTypes = std::to_array<TypeEntry>({
    {1, DType::kF32, 5},
    {2, DType::kF64, 6},
    {3, DType::kI32, 7},
    {4, DType::kU8, 7},
    {5, DType::kI16, 7},
    {6, DType::kI8, 7},
    {9, DType::kI64, 10},
    {10, DType::kBool, 11},
    {14, DType::kBF16, 13},
    {17, DType::kU16, 7},
    {19, DType::kF16, 13},
    {22, DType::kU32, 16},
    {23, DType::kU64, 17},
});

// The 16-bit floats are listed as their bits, so narrowing an integer serves every varint type.
std::string listed_elements(const Message& tensor, DType type) {
  const uint32_t tag = std::ranges::find(kTypes, type, &TypeEntry::type)->list_tag;
  if (type == DType::kF32 || type == DType::kF64) return tensor.fixed_width_values(tag);
  std::string elements;
  for (const int64_t value : tensor.integers(tag)) {
    elements.append(reinterpret_cast<const char*>(&value), size_bytes(type));
  }
  return elements;
}

double size_in_bytes(DType type, const PartialShape& shape, std::string_view what) {
  if (!shape || std::ranges::any_of(*shape, [](int64_t extent) { return extent < 0; })) {
    fail_as_damaged(text("{} has no fixed shape", what));
  }
  auto size = static_cast<double>(size_bytes(type));
  for (const int64_t extent : *shape) size *= static_cast<double>(extent);
  return size;
}

}  // namespace

std::optional<DType> find_dtype(int64_t data_type) {
  const auto* found = std::ranges::find(kTypes, data_type % kReferenceOffset, &TypeEntry::number);
  return found == kTypes.end() ? std::nullopt : std::optional(found->type);
}

DType dtype_of(int64_t data_type) {
  if (const auto type = find_dtype(data_type)) return *type;
  if (data_type == kString) {
    refuse("strings are not supported",
           "decode the data in your own code, and name the first numeric tensor with --cut");
  }
  refuse(text("TensorFlow's element type {} is not supported, only real numbers, integers and bool",
              data_type));
}

PartialShape read_shape(const Message& shape) {
  if (shape.integer(3) != 0) return std::nullopt;
  Extents extents;
  for (const std::string_view dim : shape.all_bytes(2)) extents.push_back(Message(dim).integer(1));
  return extents;
}

Tensor stored_tensor(DType type, const PartialShape& shape, const Bytes& elements,
                     std::string_view what) {
  if (size_in_bytes(type, shape, what) != static_cast<double>(elements.size())) {
    fail_as_damaged(text("{} is {}{}, but has {} bytes", what, name_of(type), to_text(*shape),
                         elements.size()));
  }
  if (type != DType::kBool) return {type, *shape, elements};
  Tensor flags(type, *shape);
  for (int64_t i = 0; i < flags.count(); ++i) flags.set_integer(i, elements.chars()[i] != 0);
  return flags;
}

Value read_constant(GraphBuilder& builder, const Message& tensor, const Bytes& file,
                    std::string_view name) {
  const std::string what = text("the constant \"{}\"", name);
  const DType type = dtype_of(tensor.integer(1));
  const PartialShape shape = read_shape(tensor.message(2));
  if (const std::string_view content = tensor.bytes(4); !content.empty()) {
    const Bytes elements = file.slice(content.data() - file.chars().data(), content.size());
    return builder.constant(stored_tensor(type, shape, elements, what));
  }

  // A list that is too short repeats its last value, and an empty one stands for zeros.
  const double size = size_in_bytes(type, shape, what);
  const auto width = static_cast<size_t>(size_bytes(type));
  std::string elements = listed_elements(tensor, type);
  const auto constant_of = [&](const Extents& extents) {
    const Bytes copy = Bytes::copy_of(elements.data(), elements.size());
    return builder.constant(stored_tensor(type, extents, copy, what));
  };
  if (size == 0) return constant_of(*shape);
  if (elements.empty()) elements.assign(width, '\0');
  if (elements.size() == width) return expand(constant_of({}), to_shape(*shape));
  constexpr double kLargestBytes = 0x1p31;  // protobuf's limit, which TensorFlow keeps to
  if (size > kLargestBytes || elements.size() % width != 0) return constant_of(*shape);
  const std::string last = elements.substr(elements.size() - width);
  const auto listed = static_cast<int64_t>(elements.size() / width);
  const int64_t missing = element_count(*shape) - listed;
  // The builder decides whether a few bytes of the file may take much memory.
  if (missing > kMostRepeatsPerValue * listed) {
    const Value head = constant_of({listed});
    const Value tail = expand(slice_axis(head, 0, listed - 1, 1), {missing});
    return reshape(concat({head, tail}, 0), to_shape(*shape));
  }
  for (int64_t i = 0; i < missing; ++i) elements += last;
  return constant_of(*shape);
}

}  // namespace cuboid::importer::tensorflow
