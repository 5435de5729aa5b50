#include "base/npy.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <cstring>

#include "base/checked.hpp"
#include "base/convert.hpp"

namespace cuboid {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";

constexpr std::array<std::pair<std::string_view, DType>, 12> kTypeCodes = {{{"f2", DType::kF16},
                                                                            {"f4", DType::kF32},
                                                                            {"f8", DType::kF64},
                                                                            {"i1", DType::kI8},
                                                                            {"i2", DType::kI16},
                                                                            {"i4", DType::kI32},
                                                                            {"i8", DType::kI64},
                                                                            {"u1", DType::kU8},
                                                                            {"u2", DType::kU16},
                                                                            {"u4", DType::kU32},
                                                                            {"u8", DType::kU64},
                                                                            {"b1", DType::kBool}}};

[[noreturn]] void fail_header() { fail("its header is damaged; save it again with numpy.save"); }

std::string_view skip(std::string_view rest, std::string_view characters) {
  return rest.substr(std::min(rest.find_first_not_of(characters), rest.size()));
}

// What follows a key in the header, which is a Python dictionary.
std::string_view value_of(std::string_view header, std::string_view key) {
  for (const char quote : {'\'', '"'}) {
    const std::string quoted = text("{0}{1}{0}", quote, key);
    const size_t start = header.find(quoted);
    if (start != std::string_view::npos) return skip(header.substr(start + quoted.size()), ": ");
  }
  fail_header();
}

// Such as "<f4".
std::string_view type_code(std::string_view value) {
  if (value.starts_with('[')) fail("it holds records with named fields; save a plain array");
  const size_t end = value.empty() ? std::string_view::npos : value.find(value[0], 1);
  if (end == std::string_view::npos) fail_header();
  return value.substr(1, end - 1);
}

DType parse_type(std::string_view code) {
  const std::string_view bare = skip(code, "<>|=");
  for (const auto& [known, type] : kTypeCodes) {
    if (bare == known) return type;
  }
  if (bare.starts_with('O')) {
    fail("it holds pickled Python objects, which are never loaded; save an array of numbers");
  }
  fail(ErrorKind::kUnsupported,
       "its element type is \"{}\", not a real number or bool; convert it with astype()", code);
}

Extents parse_shape(std::string_view value) {
  if (!value.starts_with('(')) fail_header();
  constexpr size_t kMostAxes = 64;  // NumPy's own limit
  Extents extents;
  // Python 2 wrote an L after each number.
  for (value = skip(value.substr(1), " "); !value.starts_with(')'); value = skip(value, "L, ")) {
    if (extents.size() == kMostAxes) fail("it has more than the limit of {} axes", kMostAxes);
    const auto [end, error] =
        std::from_chars(value.data(), value.data() + value.size(), extents.emplace_back());
    if (error != std::errc()) fail_header();
    value.remove_prefix(end - value.data());
  }
  return extents;
}

// `reversed` holds the elements of a column-major array under its reversed shape.
Tensor from_column_major(const Tensor& reversed) {
  Tensor result(reversed.type(), {reversed.extents().rbegin(), reversed.extents().rend()});
  const Extents strides = row_major_strides(result.extents());
  const int64_t size = size_bytes(result.type());
  Extents position(result.rank(), 0);
  int64_t target = 0;
  for (int64_t source = 0; source < result.count(); ++source) {
    std::memcpy(result.mutable_data<std::byte>() + (target * size),
                reversed.bytes().data() + (source * size), size);
    for (int axis = 0; axis < result.rank(); ++axis) {
      target += strides[axis];
      if (++position[axis] < result.extents()[axis]) break;
      target -= position[axis] * strides[axis];
      position[axis] = 0;
    }
  }
  return result;
}

}  // namespace

bool is_npy(const Bytes& bytes) { return bytes.chars().starts_with(kMagic); }

Tensor decode_npy(const Bytes& bytes) {
  if (!is_npy(bytes)) fail("it is not a NumPy array");
  if (bytes.size() < 12) fail_header();
  const auto version = static_cast<int>(bytes.data()[6]);
  if (version < 1 || version > 3) {
    fail(ErrorKind::kUnsupported, "it has .npy version {}, and only 1 to 3 are known", version);
  }
  const size_t header_start = version == 1 ? 10 : 12;
  uint32_t header_size = 0;
  std::memcpy(&header_size, bytes.data() + 8, header_start - 8);
  if (header_size > bytes.size() - header_start) fail_header();
  const std::string_view header = bytes.chars().substr(header_start, header_size);

  const std::string_view code = type_code(value_of(header, "descr"));
  const DType type = parse_type(code);
  const std::string_view order = value_of(header, "fortran_order");
  const bool column_major = order.starts_with("True");
  if (!column_major && !order.starts_with("False")) fail_header();
  Extents extents = parse_shape(value_of(header, "shape"));

  const size_t start = header_start + header_size;
  const auto size = static_cast<size_t>(checked_multiply(element_count(extents), size_bytes(type)));
  if (size > bytes.size() - start) {
    fail("it is cut short: {}{} needs {} bytes, but {} follow the header", name_of(type),
         to_text(extents), size, bytes.size() - start);
  }
  if (column_major) std::ranges::reverse(extents);
  Tensor tensor(type, extents, bytes.slice(start, size));
  if (code.starts_with('>')) tensor = with_bytes_swapped(tensor);
  // NumPy reads any other byte than 0 as true, and kernels rely on 1.
  if (type == DType::kBool) tensor = converted(converted(tensor, DType::kU8), DType::kBool);
  return column_major ? from_column_major(tensor) : tensor;
}

std::string npy_header(DType type, const Extents& extents) {
  const auto* code = std::ranges::find(kTypeCodes, type, [](auto c) { return c.second; });
  expect(code != kTypeCodes.end(), "a saved tensor has one of NumPy's types");
  std::string shape;
  for (const int64_t extent : extents) shape += text("{},", extent);
  std::string header =
      text("{{'descr': '<{}', 'fortran_order': False, 'shape': ({}), }}", code->first, shape);
  // With the ten bytes before it and its newline, it fills whole blocks of 64 bytes.
  header.resize(round_up(std::ssize(header) + 11, 64) - 11, ' ');
  header += '\n';
  const std::string preamble = {'\1', '\0', static_cast<char>(header.size() % 256),
                                static_cast<char>(header.size() / 256)};
  return std::string(kMagic) + preamble + header;
}

std::optional<Tensor> as_written_by_cuboid(const Bytes& bytes) {
  if (!is_npy(bytes)) return std::nullopt;
  const Tensor array = decode_npy(bytes);
  return bytes.chars().starts_with(npy_header(array.type(), array.extents())) ? std::optional(array)
                                                                              : std::nullopt;
}

}  // namespace cuboid
