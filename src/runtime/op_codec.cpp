#include "runtime/op_codec.hpp"

#include <array>
#include <bit>
#include <cstring>
#include <tuple>
#include <type_traits>
#include <utility>

#include "base/error.hpp"
#include "ir/op_traits.hpp"
#include "ir/plugin.hpp"

namespace cuboid {
namespace {

// Calls field(name, member) on what is stored of `op`, for writing and for reading.
template <typename T, typename Visitor>
void for_each_stored(T& op, Visitor field) {
  if constexpr (std::is_same_v<T, NormCoefficients> || std::is_same_v<T, RowNorm> ||
                std::is_same_v<T, Attention>) {
    fail("{} is made by the passes, and has no place in a stored graph", kFacts<T>.name);
  } else if constexpr (std::is_same_v<T, Plugin>) {
    const auto call = std::make_shared<PluginCall>(op.call ? *op.call : PluginCall{});
    auto& [name, version, library, attributes, inputs, outputs, launches, bind] = *call;
    field("name", name);
    field("version", version);
    field("library", library);
    field("attributes", attributes);
    field("inputs", inputs);
    field("outputs", outputs);
    field("launches", launches);
    op.call = call;
  } else {
    for_each_field(op, [&]<typename Member>(const char* name, Member& member) {
      if constexpr (std::is_same_v<Member, Expr>) {
        field(name, member.code);
      } else if constexpr (!std::is_same_v<Member, decltype(Scan::body)>) {
        field(name, member);
      }
    });
  }
}

// The records inside a field are stored by position, so their members cannot change.
auto members_of(WindowAxis& record) {
  auto& [size, stride, dilation, pad_before, pad_after] = record;
  return std::tie(size, stride, dilation, pad_before, pad_after);
}
auto members_of(Resize::Axis& record) {
  auto& [axis, extent, scale, roi_start, roi_end] = record;
  return std::tie(axis, extent, scale, roi_start, roi_end);
}
auto members_of(Slice::Range& record) {
  auto& [start, count, step] = record;
  return std::tie(start, count, step);
}
auto members_of(Instruction& record) {
  auto& [op, type, arguments, integer, real] = record;
  return std::tie(op, type, arguments[0], arguments[1], arguments[2], integer, real);
}
auto members_of(TensorType& record) {
  auto& [element, shape] = record;
  return std::tie(element, shape);
}
auto members_of(PluginAttribute& record) {
  auto& [name, integers, reals, texts] = record;
  return std::tie(name, integers, reals, texts);
}
auto members_of(PluginLaunch& record) {
  auto& [source, function, blocks, threads, shared_bytes, scalars] = record;
  return std::tie(source, function, blocks, threads, shared_bytes, scalars);
}

constexpr bool last_value(bool /*unused*/) { return true; }
constexpr auto last_value(DType /*unused*/) { return kLastType; }
constexpr auto last_value(ScalarOp /*unused*/) { return ScalarOp::kSelect; }
constexpr auto last_value(Pool::Kind /*unused*/) { return Pool::Kind::kSum; }
constexpr auto last_value(Interpolation /*unused*/) { return Interpolation::kCubic; }
constexpr auto last_value(Resize::Coordinates /*unused*/) {
  return Resize::Coordinates::kTfCropAndResize;
}
constexpr auto last_value(Resize::Rounding /*unused*/) { return Resize::Rounding::kCeil; }
constexpr auto last_value(GridSample::Border /*unused*/) { return GridSample::Border::kReflection; }
constexpr auto last_value(Reduce::Kind /*unused*/) { return Reduce::Kind::kProduct; }
constexpr auto last_value(Cumulate::Kind /*unused*/) { return Cumulate::Kind::kProduct; }
constexpr auto last_value(Pad::Mode /*unused*/) { return Pad::Mode::kSymmetric; }
constexpr auto last_value(Scatter::Combine /*unused*/) { return Scatter::Combine::kMin; }

template <typename T>
concept Choice = std::is_enum_v<T> || std::is_same_v<T, bool>;
template <typename T>
concept Record = requires(T& record) { members_of(record); };

// A number is one word (a double by its bits). A list or an optional is its length and its items;
// a dim is the list of its code; a tensor is its type, its extents and the index of its elements;
// a text is its length and its bytes, eight to a word.
struct WordWriter {
  std::vector<int64_t>& words;
  std::vector<Bytes>& weights;

  void put(int64_t value) { words.push_back(value); }
  void put(int value) { words.push_back(value); }
  void put(double value) { put(std::bit_cast<int64_t>(value)); }
  void put(Choice auto value) {
    expect(value <= last_value(value), "the engine file knows every value of an enum");
    put(static_cast<int64_t>(value));
  }
  void put(const Dim& dim) { put(dim.encode()); }
  void put(const std::string& value) {
    put(std::ssize(value));
    const size_t first = words.size();
    words.resize(first + ((value.size() + 7) / 8));
    std::memcpy(words.data() + first, value.data(), value.size());
  }
  void put(const std::optional<int>& value) {
    put(value.has_value());
    if (value) put(*value);
  }
  void put(const Tensor& tensor) {
    put(tensor.type());
    put(tensor.extents());
    put(std::ssize(weights));
    weights.push_back(tensor.bytes());
  }
  void put(Record auto record) {
    std::apply([this](const auto&... members) { (this->put(members), ...); }, members_of(record));
  }
  template <typename T>
  void put(const std::vector<T>& items) {
    put(std::ssize(items));
    for (const T& item : items) put(item);
  }
};

struct WordReader {
  std::span<const int64_t> words;
  const std::vector<Bytes>& weights;
  int symbol_count;

  int64_t next(int64_t lowest = INT64_MIN, int64_t highest = INT64_MAX) {
    if (words.empty()) fail("an attribute ends early");
    const int64_t word = words.front();
    words = words.subspan(1);
    if (word < lowest || word > highest) {
      fail("an attribute holds {}, where {} to {} is expected", word, lowest, highest);
    }
    return word;
  }

  void get(int64_t& value) { value = next(); }
  void get(int& value) { value = static_cast<int>(next(INT32_MIN, INT32_MAX)); }
  void get(double& value) { value = std::bit_cast<double>(next()); }
  template <Choice T>
  void get(T& value) {
    value = static_cast<T>(next(0, static_cast<int64_t>(last_value(value))));
  }
  void get(Dim& dim) {
    std::vector<int64_t> code;
    get(code);
    dim = Dim::decode(code, symbol_count);
  }
  void get(std::string& value) {
    const int64_t size = next(0, (std::ssize(words) - 1) * 8);
    value.assign(reinterpret_cast<const char*>(words.data()), size);
    words = words.subspan((size + 7) / 8);
  }
  void get(std::optional<int>& value) {
    value.reset();
    if (next(0, 1) == 1) get(value.emplace());
  }
  void get(Tensor& tensor) {
    DType type = DType::kF32;
    Extents extents;
    get(type);
    get(extents);
    tensor = Tensor(type, extents, weights[next(0, std::ssize(weights) - 1)]);
  }
  void get(Record auto& record) {
    std::apply([this](auto&... members) { (this->get(members), ...); }, members_of(record));
  }
  template <typename T>
  void get(std::vector<T>& items) {
    items.resize(next(0, std::ssize(words)));
    for (T& item : items) get(item);
  }
};

template <size_t Index = 0>
Op default_op(std::string_view name) {
  if constexpr (Index == std::variant_size_v<Op>) {
    fail(ErrorKind::kUnsupported, "the op \"{}\" is unknown", name);
  } else {
    return kFacts<std::variant_alternative_t<Index, Op>>.name == name
               ? Op(std::in_place_index<Index>)
               : default_op<Index + 1>(name);
  }
}

}  // namespace

FlatOp flatten_op(const Op& op, std::vector<Bytes>& weights) {
  FlatOp flat{.name = std::string(name_of(op))};
  const auto write = [&](const char* name, const auto& member) {
    WordWriter{flat.attributes[name], weights}.put(member);
  };
  std::visit([&](auto copy) { for_each_stored(copy, write); }, op);
  return flat;
}

Op restore_op(FlatOp flat, const std::vector<Bytes>& weights, int symbol_count) {
  const auto read = [&](const char* name, auto& member) {
    const auto attribute = flat.attributes.extract(name);
    if (attribute.empty()) return;
    WordReader reader{attribute.mapped(), weights, symbol_count};
    reader.get(member);
    if (!reader.words.empty()) fail("the attribute \"{}\" of {} is too long", name, flat.name);
  };
  Op op = default_op(flat.name);
  std::visit([&](auto& alternative) { for_each_stored(alternative, read); }, op);
  if (!flat.attributes.empty()) {
    fail(ErrorKind::kUnsupported, "the attribute \"{}\" of {} is unknown",
         flat.attributes.begin()->first, flat.name);
  }
  return op;
}

}  // namespace cuboid
