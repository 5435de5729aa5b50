#include "runtime/op_codec.hpp"

#include <array>
#include <bit>
#include <cstring>
#include <tuple>
#include <type_traits>
#include <utility>

#include "base/error.hpp"
#include "ir/plugin.hpp"

namespace cuboid {
namespace {

// The stored names of the ops, in the variant's order. They never change.
constexpr std::array<std::string_view, std::variant_size_v<Op>> kOpNames = {
    "Input",      "Constant",      "DimValues", "Iota",
    "Conv",       "ConvTranspose", "Pool",      "PoolIndices",
    "Resize",     "GridSample",    "Map",       "MatMul",
    "Reduce",     "ArgReduce",     "Norm",      "NormCoefficients",
    "Softmax",    "Cumulate",      "TopK",      "Quantize",
    "Dequantize", "Reshape",       "Transpose", "Slice",
    "Concat",     "Pad",           "Expand",    "Gather",
    "Scatter",    "Scan",          "Plugin"};
static_assert(!kOpNames.back().empty(), "every op needs a stored name");

// Calls field(name, member) on each member of `op`, for writing and for reading. The structured
// bindings stop the build when an op gains a member that is not listed here.
template <typename T, typename Visitor>
void for_each_field(T& op, Visitor field) {
  const auto fields = [&](std::initializer_list<const char*> names, auto&... members) {
    const auto* name = names.begin();
    (field(*name++, members), ...);
  };
  if constexpr (std::is_same_v<T, Input>) {
    auto& [type, shape] = op;
    fields({"type", "shape"}, type, shape);
  } else if constexpr (std::is_same_v<T, Constant>) {
    auto& [value] = op;
    field("value", value);
  } else if constexpr (std::is_same_v<T, DimValues>) {
    auto& [extents, values] = op;
    fields({"extents", "values"}, extents, values);
  } else if constexpr (std::is_same_v<T, Iota>) {
    auto& [length] = op;
    field("length", length);
  } else if constexpr (std::is_same_v<T, Conv> || std::is_same_v<T, ConvTranspose>) {
    auto& [window, groups] = op;
    fields({"window", "groups"}, window, groups);
  } else if constexpr (std::is_same_v<T, Pool>) {
    auto& [kind, window, ceil_mode, zeros] = op;
    fields({"kind", "window", "ceil_mode", "pads_are_zeros"}, kind, window, ceil_mode, zeros);
  } else if constexpr (std::is_same_v<T, PoolIndices>) {
    auto& [window, ceil_mode] = op;
    fields({"window", "ceil_mode"}, window, ceil_mode);
  } else if constexpr (std::is_same_v<T, Resize>) {
    auto& [axes, interpolation, coordinates, rounding, antialias, exclude, cubic, outside] = op;
    fields({"axes", "interpolation", "coordinates"}, axes, interpolation, coordinates);
    fields({"rounding", "antialias", "exclude_outside"}, rounding, antialias, exclude);
    fields({"cubic_coefficient", "extrapolation_value"}, cubic, outside);
  } else if constexpr (std::is_same_v<T, GridSample>) {
    auto& [interpolation, border, align_corners] = op;
    fields({"interpolation", "border", "align_corners"}, interpolation, border, align_corners);
  } else if constexpr (std::is_same_v<T, Map>) {
    auto& [expr] = op;
    field("code", expr.code);
  } else if constexpr (std::is_same_v<T, Reduce>) {
    auto& [kind, axes] = op;
    fields({"kind", "axes"}, kind, axes);
  } else if constexpr (std::is_same_v<T, ArgReduce>) {
    auto& [axis, largest, last_of_ties] = op;
    fields({"axis", "largest", "last_of_ties"}, axis, largest, last_of_ties);
  } else if constexpr (std::is_same_v<T, Norm>) {
    auto& [axes, channel, group_size, epsilon] = op;
    fields({"axes", "channel_axis", "group_size", "epsilon"}, axes, channel, group_size, epsilon);
  } else if constexpr (std::is_same_v<T, NormCoefficients>) {
    fail("NormCoefficients is made by the passes, and has no place in a stored graph");
  } else if constexpr (std::is_same_v<T, Softmax>) {
    auto& [axis, logarithm] = op;
    fields({"axis", "logarithm"}, axis, logarithm);
  } else if constexpr (std::is_same_v<T, Cumulate>) {
    auto& [kind, axis, exclusive, reverse] = op;
    fields({"kind", "axis", "exclusive", "reverse"}, kind, axis, exclusive, reverse);
  } else if constexpr (std::is_same_v<T, TopK>) {
    auto& [axis, k, largest] = op;
    fields({"axis", "k", "largest"}, axis, k, largest);
  } else if constexpr (std::is_same_v<T, Quantize>) {
    auto& [type, lowest, highest] = op;
    fields({"type", "lowest", "highest"}, type, lowest, highest);
  } else if constexpr (std::is_same_v<T, Reshape> || std::is_same_v<T, Expand>) {
    auto& [shape] = op;
    field("shape", shape);
  } else if constexpr (std::is_same_v<T, Transpose>) {
    auto& [permutation] = op;
    field("permutation", permutation);
  } else if constexpr (std::is_same_v<T, Slice>) {
    auto& [ranges] = op;
    field("ranges", ranges);
  } else if constexpr (std::is_same_v<T, Concat> || std::is_same_v<T, Gather>) {
    auto& [axis] = op;
    field("axis", axis);
  } else if constexpr (std::is_same_v<T, Pad>) {
    auto& [mode, before, after] = op;
    fields({"mode", "before", "after"}, mode, before, after);
  } else if constexpr (std::is_same_v<T, Scatter>) {
    auto& [axis, combine] = op;
    fields({"axis", "combine"}, axis, combine);
  } else if constexpr (std::is_same_v<T, Scan>) {
    auto& [body, states, sequence_axes, output_axes, reverse] = op;
    fields({"states", "sequence_axes"}, states, sequence_axes);
    fields({"output_axes", "reverse"}, output_axes, reverse);
  } else if constexpr (std::is_same_v<T, Plugin>) {
    const auto call = std::make_shared<PluginCall>(op.call ? *op.call : PluginCall{});
    auto& [name, version, library, attributes, inputs, outputs, launches, bind] = *call;
    fields({"name", "version", "library", "attributes"}, name, version, library, attributes);
    fields({"inputs", "outputs", "launches"}, inputs, outputs, launches);
    op.call = call;
  } else {
    static_assert(std::is_empty_v<T>, "list this op's fields");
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
constexpr auto last_value(DType /*unused*/) { return DType::kBool; }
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
  if constexpr (Index == kOpNames.size()) {
    fail(ErrorKind::kUnsupported, "the op \"{}\" is unknown", name);
  } else {
    return kOpNames[Index] == name ? Op(std::in_place_index<Index>) : default_op<Index + 1>(name);
  }
}

}  // namespace

FlatOp flatten_op(const Op& op, std::vector<Bytes>& weights) {
  FlatOp flat{.name = std::string(kOpNames[op.index()])};
  const auto write = [&](const char* name, const auto& member) {
    WordWriter{flat.attributes[name], weights}.put(member);
  };
  std::visit([&](auto copy) { for_each_field(copy, write); }, op);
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
  std::visit([&](auto& alternative) { for_each_field(alternative, read); }, op);
  if (!flat.attributes.empty()) {
    fail(ErrorKind::kUnsupported, "the attribute \"{}\" of {} is unknown",
         flat.attributes.begin()->first, flat.name);
  }
  return op;
}

}  // namespace cuboid
