#include "import/onnx/tensors.hpp"

#include <array>
#include <bit>
#include <charconv>
#include <cstdlib>
#include <cstring>
#include <memory>

#include "base/checked.hpp"
#include "base/files.hpp"
#include "base/os/paths.hpp"
#include "import/onnx/float8.hpp"

namespace cuboid::importer::onnx {
namespace {

static_assert(std::endian::native == std::endian::little, "ONNX stores tensors little-endian");

struct TypeEntry {
  std::string_view name;
  std::optional<ElementType> element;
};

constexpr Float8 kE4M3 = {3, 7, 448};
constexpr Float8 kE4M3UnsignedZero = {3, 8, 240, false, false};
constexpr Float8 kE5M2 = {2, 15, 57344, true};
constexpr Float8 kE5M2UnsignedZero = {2, 16, 57344, false, false};

// Indexed by TensorProto.DataType.
constexpr std::array<TypeEntry, 29> kTypes = {{
    {"undefined"},
    {"float32", ElementType{DType::kF32}},
    {"uint8", ElementType{DType::kU8}},
    {"int8", ElementType{DType::kI8}},
    {"uint16", ElementType{DType::kU16}},
    {"int16", ElementType{DType::kI16}},
    {"int32", ElementType{DType::kI32}},
    {"int64", ElementType{DType::kI64}},
    {"string"},
    {"bool", ElementType{DType::kBool}},
    {"float16", ElementType{DType::kF16}},
    {"float64", ElementType{DType::kF64}},
    {"uint32", ElementType{DType::kU32}},
    {"uint64", ElementType{DType::kU64}},
    {"complex64"},
    {"complex128"},
    {"bfloat16", ElementType{DType::kBF16}},
    {"float8e4m3fn", ElementType{DType::kF32, 8, &kE4M3}},
    {"float8e4m3fnuz", ElementType{DType::kF32, 8, &kE4M3UnsignedZero}},
    {"float8e5m2", ElementType{DType::kF32, 8, &kE5M2}},
    {"float8e5m2fnuz", ElementType{DType::kF32, 8, &kE5M2UnsignedZero}},
    {"uint4", ElementType{DType::kU8, 4}},
    {"int4", ElementType{DType::kI8, 4}},
    {"float4e2m1"},
    {"float8e8m0"},
    {"uint2", ElementType{DType::kU8, 2}},
    {"int2", ElementType{DType::kI8, 2}},
    {"float6e2m3"},
    {"float6e3m2"},
}};

[[noreturn]] void refuse_type(int64_t data_type) {
  const bool is_known = data_type >= 0 && data_type < std::ssize(kTypes);
  refuse(text("the element type {} is not supported",
              is_known ? std::string(kTypes[data_type].name) : std::to_string(data_type)),
         "export the model with ordinary floats or integers");
}

Tensor unpacked(ElementType element, const Extents& extents, const Bytes& bytes) {
  Tensor tensor(element.type, extents);
  const int bits = element.packed_bits;
  for (int64_t i = 0; i < tensor.count(); ++i) {
    const int byte = std::to_integer<int>(bytes.data()[i * bits / 8]);
    if (element.float8 != nullptr) {
      tensor.set_real(i, element.float8->decode(byte));
      continue;
    }
    const int field = (byte >> (i * bits % 8)) & ((1 << bits) - 1);
    const bool is_negative = element.type == DType::kI8 && field >= 1 << (bits - 1);
    tensor.set_integer(i, is_negative ? field - (1 << bits) : field);
  }
  return tensor;
}

// A bool in the file may be any byte, but must be 0 or 1 in a Tensor.
Tensor booleans(const Extents& extents, const Bytes& bytes) {
  Tensor tensor(DType::kBool, extents);
  for (int64_t i = 0; i < tensor.count(); ++i) {
    tensor.set_integer(i, std::to_integer<int>(bytes.data()[i]));
  }
  return tensor;
}

Bytes typed_bytes(const TensorProto& proto, size_t element_bytes) {
  const std::vector<uint64_t> values = read_typed_values(proto);
  std::vector<std::byte> bytes(values.size() * element_bytes);
  for (size_t i = 0; i < values.size(); ++i) {
    std::memcpy(&bytes[i * element_bytes], &values[i], element_bytes);
  }
  return Bytes(std::move(bytes));
}

std::string folder_of(const std::string& path) {
  const size_t slash = path.rfind('/');
  return slash == std::string::npos ? "./" : path.substr(0, slash + 1);
}

bool is_inside(const std::string& file, const std::string& folder) {
  return !folder.empty() && file.starts_with(folder.ends_with('/') ? folder : folder + "/");
}

uint64_t parse_size(std::string_view key, std::string_view digits) {
  uint64_t value = 0;
  const auto result = std::from_chars(digits.data(), digits.data() + digits.size(), value);
  if (result.ec != std::errc() || result.ptr != digits.data() + digits.size()) {
    fail("its external data has the {} \"{}\", which is not a size", key, digits);
  }
  return value;
}

}  // namespace

ElementType element_type_of(int64_t data_type) {
  if (data_type < 0 || data_type >= std::ssize(kTypes) || !kTypes[data_type].element) {
    refuse_type(data_type);
  }
  return *kTypes[data_type].element;
}

int64_t onnx_type(DType type) {
  constexpr std::array kNumbers = {1, 10, 16, 11, 3, 2, 5, 4, 6, 12, 7, 13, 9};
  return kNumbers.at(static_cast<size_t>(type));
}

DType dtype_of(int64_t data_type) {
  const ElementType element = element_type_of(data_type);
  if (element.packed_bits != 0) refuse_type(data_type);
  return element.type;
}

TensorLoader::TensorLoader(Bytes model, const std::string& model_path)
    : model_(std::move(model)), model_path_(model_path), folder_(folder_of(model_path)) {}

Tensor TensorLoader::load(const TensorProto& proto) {
  const auto found = loaded_.find(&proto);
  return found != loaded_.end() ? found->second : loaded_[&proto] = decode(proto);
}

Tensor TensorLoader::decode(const TensorProto& proto) {
  if (proto.is_sparse) refuse("sparse tensors are not supported", "store the weights densely");
  const ElementType element = element_type_of(proto.data_type);
  if (proto.dims.size() > kMaxRank) {
    refuse(
        text("\"{}\" has rank {}, and the limit is {}", proto.name, proto.dims.size(), kMaxRank));
  }
  try {
    const int64_t count = element_count(proto.dims);
    const int64_t size = element.packed_bits != 0
                             ? ceil_div(count, int64_t{8} / element.packed_bits)
                             : checked_multiply(count, size_bytes(element.type));
    Bytes bytes;
    if (proto.is_external) {
      bytes = external_bytes(proto, size);
    } else if (proto.raw_data && !proto.raw_data->empty()) {
      bytes = model_.slice(proto.raw_data->data() - model_.chars().data(), proto.raw_data->size());
    } else {
      bytes = typed_bytes(proto, element.packed_bits != 0 ? 1 : size_bytes(element.type));
    }
    if (static_cast<int64_t>(bytes.size()) != size) {
      fail("it has {} bytes, but {}{} takes {}; download or export the model again", bytes.size(),
           kTypes[proto.data_type].name, to_text(proto.dims), size);
    }
    if (element.packed_bits != 0) return unpacked(element, proto.dims, bytes);
    if (element.type == DType::kBool) return booleans(proto.dims, bytes);
    return {element.type, proto.dims, bytes};
  } catch (const Error& error) {
    fail(error.kind(), "tensor \"{}\": {}", proto.name, error.what());
  }
}

Bytes TensorLoader::external_bytes(const TensorProto& proto, int64_t wanted_size) {
  std::string_view location;
  uint64_t offset = 0;
  auto length = static_cast<uint64_t>(wanted_size);
  for (const auto& [key, value] : proto.external_data) {
    if (key == "location") location = value;
    if (key == "offset") offset = parse_size(key, value);
    if (key == "length") length = parse_size(key, value);
  }
  const Bytes& file = external_file(location);
  if (offset > file.size() || length > file.size() - offset) {
    fail("it takes {} bytes from offset {} of \"{}\", which has only {}; copy that file again",
         length, offset, location, file.size());
  }
  return file.slice(offset, length);
}

const Bytes& TensorLoader::external_file(std::string_view location) {
  if (const auto found = files_.find(location); found != files_.end()) return found->second;
  const std::string path = folder_ + std::string(location);
  const std::string file = os::resolved(path);
  const bool climbs = location.starts_with('/') || location.find('\0') != std::string_view::npos ||
                      text("/{}/", location).find("/../") != std::string::npos;
  if (!climbs && file.empty()) {
    fail(ErrorKind::kIo,
         "its values are in the file \"{}\", which is missing; copy it into the model's folder",
         location);
  }
  // Download caches make both the model and its data links into one other folder.
  if (climbs || !(is_inside(file, os::resolved(folder_)) ||
                  is_inside(file, folder_of(os::resolved(model_path_))))) {
    fail(
        "its values are in \"{}\", outside the model's folder, where cuboid does not read; save "
        "the model with its data beside it",
        location);
  }
  return files_.emplace(location, map_file(path)).first->second;
}

}  // namespace cuboid::importer::onnx
