#include "raw_tensors.hpp"

#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <fstream>
#include <random>

namespace cuboid::cli {
namespace {

template <typename T>
double read(const char* element) {
  T value;
  std::memcpy(&value, element, sizeof(T));
  return static_cast<double>(value);
}

double read_half(const char* element) {
  const auto bits = static_cast<int>(read<uint16_t>(element));
  const int exponent = bits >> 10 & 31;
  const int fraction = bits & 1023;
  const double size = exponent == 31 ? (fraction == 0 ? INFINITY : NAN)
                                     : std::ldexp(exponent == 0 ? fraction : 1024 + fraction,
                                                  std::max(exponent, 1) - 25);
  return bits >> 15 != 0 ? -size : size;
}

double read_brain_float(const char* element) {
  return std::bit_cast<float>(static_cast<uint32_t>(read<uint16_t>(element)) << 16);
}

struct Type {
  const char* name;
  const char* numpy;
  size_t bytes;
  double (*read)(const char*);
};

// By cuboid_type.
constexpr auto kTypes = std::to_array<Type>({
    {"fp32", "f4", 4, read<float>},
    {"fp16", "f2", 2, read_half},
    {"bf16", "", 2, read_brain_float},
    {"fp64", "f8", 8, read<double>},
    {"int8", "i1", 1, read<int8_t>},
    {"uint8", "u1", 1, read<uint8_t>},
    {"int16", "i2", 2, read<int16_t>},
    {"uint16", "u2", 2, read<uint16_t>},
    {"int32", "i4", 4, read<int32_t>},
    {"uint32", "u4", 4, read<uint32_t>},
    {"int64", "i8", 8, read<int64_t>},
    {"uint64", "u8", 8, read<uint64_t>},
    {"bool", "b1", 1, read<uint8_t>},
});

}  // namespace

void RawTensor::load(const std::string& path) {
  std::ifstream file(path, std::ios::binary | std::ios::ate);
  if (!file) throw std::runtime_error("cannot read \"" + path + "\": " + std::strerror(errno));
  if (const int64_t size = file.tellg(); size != info.size_bytes) {
    throw std::runtime_error("\"" + path + "\" has " + std::to_string(size) +
                             " bytes, but input \"" + info.name + "\" is " + type_name() + " " +
                             dimensions("x") + ", which is " + std::to_string(info.size_bytes) +
                             "; write it with no header, as NumPy's tofile() does");
  }
  if (!file.seekg(0).read(bytes.data(), info.size_bytes))
    throw std::runtime_error("cannot read \"" + path + "\"");
}

// Floats lie within 1 of 0. Integers are 0 or 1, which suit indices too.
void RawTensor::randomise() {
  std::mt19937_64 random(1);  // NOLINT(bugprone-random-generator-seed): every run gets the same
  const Type& type = kTypes.at(info.type);
  for (size_t at = 0; at < bytes.size(); at += type.bytes) {
    uint64_t bits = random();
    if (info.type > CUBOID_FLOAT64) bits %= 2;
    if (info.type == CUBOID_FLOAT16) bits = (bits & 0x83ff) | 0x3800;
    if (info.type == CUBOID_BFLOAT16) bits = (bits & 0x807f) | 0x3f00;
    const double real = std::ldexp(static_cast<double>(static_cast<int64_t>(bits)), -63);
    if (info.type == CUBOID_FLOAT32) bits = std::bit_cast<uint32_t>(static_cast<float>(real));
    if (info.type == CUBOID_FLOAT64) bits = std::bit_cast<uint64_t>(real);
    std::memcpy(&bytes[at], &bits, type.bytes);
  }
}

std::vector<double> RawTensor::values() const {
  const Type& type = kTypes.at(info.type);
  std::vector<double> result;
  for (size_t at = 0; at < bytes.size(); at += type.bytes) result.push_back(type.read(&bytes[at]));
  return result;
}

std::string RawTensor::dimensions(const char* separator) const {
  std::string result;
  for (const int64_t extent : info.shape)
    result += (result.empty() ? "" : separator) + std::to_string(extent);
  return result;
}

std::string RawTensor::type_name() const { return kTypes.at(info.type).name; }

std::string RawTensor::as_npy() const {
  const bool widens = info.type == CUBOID_BFLOAT16;  // NumPy lacks it
  const std::string header = std::string("{'descr': '<") +
                             (widens ? "f4" : kTypes.at(info.type).numpy) +
                             "', 'fortran_order': False, 'shape': (" + dimensions(",") +
                             (info.shape.empty() ? ")}\n" : ",)}\n");
  std::string result = std::string("\x93NUMPY\1\0", 8) + static_cast<char>(header.size() % 256) +
                       static_cast<char>(header.size() / 256) + header;
  for (size_t at = 0; widens && at < bytes.size(); at += 2)
    result += std::string(2, '\0') + bytes.substr(at, 2);
  return widens ? result : result + bytes;
}

}  // namespace cuboid::cli
