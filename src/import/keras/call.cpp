#include "import/keras/call.hpp"

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>

#include "import/common/elementwise.hpp"
#include "import/common/layout.hpp"

namespace cuboid::importer::keras {
namespace {

// Settings that matter only in training or to Keras itself, or that the weights show.
constexpr std::string_view kWithoutEffect =
    "name trainable dtype autocast dynamic batch_input_shape batch_shape input_shape input_dim "
    "input_length mask training seed use_bias lora_rank lora_alpha";

bool has_no_effect(std::string_view name) {
  static const std::vector<std::string_view> names = split_text(kWithoutEffect, ' ');
  return name.ends_with("_initializer") || name.ends_with("_regularizer") ||
         name.ends_with("_constraint") || std::ranges::count(names, name) != 0;
}

// A layer's dtype is a name, or a policy object that holds one.
std::string policy_of(const Layer& layer) {
  const Data& dtype = layer.config["dtype"];
  if (!dtype.is_dict()) return dtype.is_text() ? dtype.text() : "float32";
  const Data& config = dtype["config"];
  if (config["mode"].is_text()) return config["mode"].text() + "_from_float";
  return config["name"].is_text() ? config["name"].text() : "float32";
}

// Bools, integers, floats: a later kind holds the earlier ones.
int kind_order(DType type) { return type == DType::kBool ? 0 : is_float(type) ? 2 : 1; }

DType promoted(DType a, DType b) {
  if (kind_order(a) != kind_order(b)) return kind_order(a) > kind_order(b) ? a : b;
  if (a == b) return a;
  const DType wider = size_bytes(a) > size_bytes(b) ? a : b;
  if (is_float(a)) return size_bytes(a) == size_bytes(b) ? DType::kF32 : wider;
  if (is_signed_integer(a) == is_signed_integer(b)) return wider;
  return size_bytes(wider) < 4 ? DType::kI32 : DType::kI64;
}

bool holds_tensors(const Data& data) {
  return std::ranges::any_of(data.leaves(), [](const Data* leaf) { return leaf->is_tensor(); });
}

DType type_of_numbers(const Data& data) {
  DType type = DType::kBool;
  for (const Data* leaf : data.leaves()) {
    if (leaf->is(Data::Kind::kReal)) return DType::kF32;
    if (!leaf->is(Data::Kind::kBool)) type = DType::kI32;
  }
  return type;
}

void check_extents(const Data& data, std::span<const int64_t> extents) {
  if (data.is_dict() || data.is_list() == extents.empty() ||
      (data.is_list() && std::ssize(data.items()) != extents.front())) {
    fail("a constant's rows differ in length");
  }
  if (extents.empty()) return;
  for (const Data& item : data.items()) check_extents(item, extents.subspan(1));
}

Tensor tensor_of(const Data& data, DType type) {
  Extents extents;
  for (const Data* row = &data; row->is_list(); row = &row->at(0)) {
    extents.push_back(std::ssize(row->items()));
    if (row->items().empty()) break;
  }
  check_extents(data, extents);
  Tensor tensor(type, extents);
  int64_t index = 0;
  for (const Data* leaf : data.leaves()) {
    if (is_float(type)) {
      tensor.set_real(index++, leaf->real());
    } else {
      tensor.set_integer(index++, leaf->integer());
    }
  }
  return tensor;
}

Shape whole_numbers(Value value) {
  const std::optional<Ratios> ratios = value.ratios();
  if (!ratios || !std::ranges::all_of(*ratios, &Ratio::is_whole)) {
    refuse("a size or an index depends on the data, not only on shapes");
  }
  Shape dims;
  for (const Ratio& ratio : *ratios) dims.push_back(ratio.numerator);
  return dims;
}

// Whether the file says that Keras 3 saved it, in a release before 3.`minor`.
bool is_keras3_before(const Version& version, int minor) {
  const std::string& number = version.number;
  if (!number.starts_with("3.")) return false;
  int own = 0;
  std::from_chars(number.data() + 2, number.data() + number.size(), own);
  return own < minor;
}

}  // namespace

Call::Call(const Layer& layer, const Invocation& invocation, Operands tensors,
           std::string_view parameters, const Services& services, bool is_training)
    : layer_(layer),
      tensors_(std::move(tensors)),
      services_(services),
      // Before Keras 3.16, predict() overrules the training=True of a call inside the model.
      is_training_(is_training && !is_keras3_before(services.version, 16)) {
  std::vector<std::string_view> positions;
  for (const std::string_view parameter : split_text(parameters, ' ')) {
    const std::vector<std::string_view> spellings = split_text(parameter, '|');
    positions.push_back(spellings.front());
    for (const std::string_view spelling : spellings)
      first_spellings_[spelling] = spellings.front();
  }
  first_parameter_ = positions.front();
  for (const Data* dict : {&layer.config, &invocation.keywords}) {
    for (size_t i = 0; i < dict->keys().size(); ++i) bind(dict->keys()[i], dict->at(i));
  }
  const bool takes_rest = positions.back().starts_with('*');
  if (takes_rest) {
    given_[positions.back()] = &rest_;
    positions.pop_back();
  }
  const std::vector<Data>& arguments = invocation.arguments.items();
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (i < positions.size()) {
      bind(positions[i], arguments[i]);
    } else if (takes_rest) {
      rest_.append(arguments[i]);
    } else {
      refuse(text("it has {} arguments, and cuboid knows {}", arguments.size(), positions.size()));
    }
  }

  if (layer.family != Layer::Family::kLayer) return;
  if (const std::string policy = policy_of(layer); policy.find("_from_") != std::string::npos) {
    refuse(text("its weights are quantised to {}", policy.substr(0, policy.find("_from_"))),
           "save the model before model.quantize()");
  }
  for (Operand& tensor : tensors_) {
    if (is_float(tensor.value.type())) tensor.value = cast(tensor.value, compute_type());
  }
}

void Call::bind(std::string_view name, const Data& data) {
  const auto spelling = first_spellings_.find(name);
  if (!data.is_none()) given_[spelling == first_spellings_.end() ? name : spelling->second] = &data;
}

bool Call::is_since_keras3(int minor) const {
  if (!is_keras3()) return false;
  if (services_.version.number.empty()) {
    refuse(
        "what it does with a mask or with training=True depends on the version of Keras, which "
        "the JSON does not give",
        "save the whole model as .keras");
  }
  return !is_keras3_before(services_.version, minor);
}

DType Call::compute_type() const {
  return policy_of(layer_) == "float64" ? DType::kF64 : DType::kF32;
}

int Call::spatial_rank() const {
  const size_t digit = layer_.op.find_first_of("123");
  expect(digit != std::string::npos, "the layer's class names its rank");
  return layer_.op[digit] - '0';
}

const Data& Call::operator[](std::string_view name) {
  static const Data none;
  read_.emplace(name);
  const auto found = given_.find(name);
  return found == given_.end() ? none : *found->second;
}

bool Call::flag(std::string_view name, bool fallback) {
  if ((*this)[name].is_tensor()) refuse_setting(name, (*this)[name]);
  return has(name) ? (*this)[name].is_truthy() : fallback;
}

int64_t Call::integer(std::string_view name, std::optional<int64_t> fallback) {
  return integers(name, 1, fallback).front();
}

double Call::real(std::string_view name, std::optional<double> fallback) {
  if ((*this)[name].is_tensor()) refuse_setting(name, (*this)[name]);
  if (has(name)) return (*this)[name].real();
  if (!fallback) fail("it has no {}", name);
  return *fallback;
}

std::string Call::word(std::string_view name, std::string_view fallback) {
  std::string lower = has(name) ? (*this)[name].text() : std::string(fallback);
  for (char& c : lower) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return lower;
}

std::vector<int64_t> Call::integers(std::string_view name, int count,
                                    std::optional<int64_t> fallback) {
  if (!has(name) && !fallback) fail("it has no {}", name);
  const Shape given = has(name) ? dims_of((*this)[name]) : Shape{*fallback};
  if (!is_static(given)) refuse(text("its {} depends on the input's shape", name), kPinShapes);
  std::vector<int64_t> values = evaluate(given, {});
  if (values.size() == 1) values.resize(count, values.front());
  if (std::ssize(values) != count) {
    fail("its {} is {}, but must be {} integers", name, to_text(values), count);
  }
  return values;
}

bool Call::is_channels_first() {
  // "TkNIVw==" is "NCHW" in a graph op.
  const std::string format = word("data_format", "channels_last");
  if (format == "channels_first" || format.starts_with("nc") || format == "tknivw==") return true;
  if (format == "channels_last" || format.ends_with('c') || format == "tkhxqw==") return false;
  refuse_setting("data_format", (*this)["data_format"]);
}

void Call::ignore(std::string_view names) {
  for (const std::string_view name : split_text(names, ' ')) read_.emplace(name);
}

Value Call::value_of(const Data& data, std::optional<DType> like) const {
  if (data.is_tensor()) return tensors_.at(data.tensor_index()).value;
  if (!holds_tensors(data)) {
    const DType own = type_of_numbers(data);
    const bool fits = like && kind_order(*like) >= kind_order(own);
    return builder().constant(tensor_of(data, fits ? *like : own));
  }
  std::vector<const Data*> items;
  for (const Data& item : data.items()) items.push_back(&item);
  std::vector<Value> rows = in_common_type(items);
  for (Value& row : rows) row = unsqueeze(row, {0});
  return concat(rows, 0);
}

Value Call::value(std::string_view name, std::optional<DType> like) {
  if (!has(name)) fail("its argument {} is missing", name);
  return value_of((*this)[name], like);
}

std::vector<Value> Call::in_common_type(const std::vector<const Data*>& operands) const {
  std::vector<std::optional<Value>> tensors;
  DType type = DType::kBool;
  for (const Data* operand : operands) {
    tensors.push_back(holds_tensors(*operand) ? std::optional(value_of(*operand)) : std::nullopt);
    if (tensors.back()) type = promoted(type, tensors.back()->type());
  }
  for (size_t i = 0; i < operands.size(); ++i) {
    const DType own = tensors[i] ? type : type_of_numbers(*operands[i]);
    if (kind_order(own) > kind_order(type)) type = own;
  }
  std::vector<Value> values;
  for (size_t i = 0; i < operands.size(); ++i) {
    values.push_back(tensors[i] ? cast(*tensors[i], type) : value_of(*operands[i], type));
  }
  return values;
}

Dim Call::dim_of(const Data& data) const {
  const Shape dims = dims_of(data);
  if (dims.size() != 1) fail("it has {} numbers where one belongs", dims.size());
  return dims.front();
}

Shape Call::dims_of(const Data& data) const {
  Shape dims;
  for (const Data* leaf : data.leaves()) {
    dims =
        joined(dims, leaf->is_tensor() ? whole_numbers(value_of(*leaf)) : Shape{leaf->integer()});
  }
  return dims;
}

Value Call::float_input() {
  const Value x = input();
  return is_float(x.type()) ? x : cast(x, compute_type());
}

Operands Call::operands(std::string_view name) {
  Operands all;
  for (const Data* leaf : (*this)[name].leaves()) {
    if (!leaf->is_none()) {
      all.push_back(leaf->is_tensor() ? tensors_.at(leaf->tensor_index())
                                      : Operand{value_of(*leaf, compute_type())});
    }
  }
  return all;
}

Operands Call::inputs() {
  Operands all;
  const Data& given = (*this)[first_parameter_];
  if (given.is_list()) {  // an item may be a constant array
    for (const Data& item : given.items()) {
      all.push_back(item.is_tensor() ? tensors_.at(item.tensor_index())
                                     : Operand{value_of(item, compute_type())});
    }
  } else {
    all = operands(first_parameter_);
  }
  if (all.empty()) fail("it has no input");
  const std::vector<const Data*> masks = (*this)["mask"].leaves();
  for (size_t i = 0; i < std::min(all.size(), masks.size()); ++i) {
    if (!masks[i]->is_none()) all[i].mask = cast(value_of(*masks[i]), DType::kBool);
  }
  return all;
}

std::optional<Value> Call::optional_weight(const std::string& key, const Extents& extents) {
  if (!layer_.weights_fault.empty()) fail("{}", layer_.weights_fault);
  const auto found = layer_.weights.find(key);
  if (found == layer_.weights.end()) return std::nullopt;
  const Tensor& tensor = found->second;
  const auto fits = [](int64_t wanted, int64_t own) {
    return wanted == kAnyExtent || wanted == own;
  };
  if (!std::ranges::equal(extents, tensor.extents(), fits)) {
    std::vector<std::string> wanted;
    for (const int64_t extent : extents) {
      wanted.push_back(extent == kAnyExtent ? "?" : std::to_string(extent));
    }
    fail("its {} has shape {} in the file, but must be [{}]", key, to_text(tensor.extents()),
         join(wanted, ","));
  }
  return cast(builder().constant(tensor), compute_type());
}

Value Call::weight(const std::string& key, const Extents& extents) {
  const std::optional<Value> found = optional_weight(key, extents);
  if (!found) fail("it has no {}", key);
  return *found;
}

Extents Call::stored_extents(const std::string& key) const {
  const auto found = layer_.weights.find(key);
  return found == layer_.weights.end() ? Extents{} : found->second.extents();
}

Operands Call::finish() {
  for (const auto& [name, data] : given_) {
    const bool is_heeded = ignores_all_ || read_.contains(name) || has_no_effect(name);
    if (!is_heeded && data->is_truthy()) refuse_setting(name, *data);
  }
  return std::move(outputs_);
}

DType dtype_named(std::string_view name) {
  using enum DType;
  constexpr std::array<std::pair<std::string_view, DType>, 10> kOtherNames = {{
      {"DT_FLOAT", kF32},
      {"DT_HALF", kF16},
      {"DT_DOUBLE", kF64},
      {"DT_UINT8", kU8},
      {"DT_INT32", kI32},
      {"DT_INT64", kI64},
      {"DT_BOOL", kBool},
      {"float", kF32},
      {"double", kF64},
      {"int", kI64},
  }};
  for (const auto& [other, type] : kOtherNames) {
    if (name == other) return type;
  }
  for (const DType type :
       {kF32, kF16, kBF16, kF64, kI8, kU8, kI16, kU16, kI32, kU32, kI64, kU64, kBool}) {
    if (name == name_of(type)) return type;
  }
  refuse(text("cuboid has no tensors of type {}", name));
}

void refuse_setting(std::string_view name, const Data& value) {
  refuse(text("cuboid does not support {} = {}", name, value.describe()));
}

}  // namespace cuboid::importer::keras
