#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace cuboid::importer::keras {

// A Python value from a model's configuration. Tuples and arrays are lists, and a slice is a dict
// of "start", "stop" and "step". The accessors fail on a value of another kind.
class Data {
 public:
  enum class Kind : uint8_t {
    kNone,
    kBool,
    kInteger,
    kReal,
    kText,
    kList,
    kDict,
    kEllipsis,
    kTensor,  // stands for one of the tensors that a call reads
  };

  Data() = default;
  explicit Data(Kind kind) : kind_(kind) {}
  static Data of_flag(bool value) { return {Kind::kBool, value ? 1 : 0}; }
  static Data of_integer(int64_t value) { return {Kind::kInteger, value}; }
  static Data of_tensor(size_t index) { return {Kind::kTensor, static_cast<int64_t>(index)}; }
  static Data of_real(double value);
  static Data of_text(std::string value);
  static Data of_list(std::vector<Data> items);

  bool is(Kind kind) const { return kind_ == kind; }
  bool is_none() const { return is(Kind::kNone); }
  bool is_list() const { return is(Kind::kList); }
  bool is_dict() const { return is(Kind::kDict); }
  bool is_text() const { return is(Kind::kText); }
  bool is_tensor() const { return is(Kind::kTensor); }
  bool is_truthy() const;  // as in Python

  int64_t integer() const;  // also of a bool, or a whole real
  double real() const;
  const std::string& text() const;
  size_t tensor_index() const;
  const std::vector<Data>& items() const;  // of a list, or a dict's values
  const std::vector<std::string>& keys() const { return keys_; }
  std::vector<int64_t> integers() const;  // of a list, or of one integer
  // What lies inside all lists and dicts. Keras orders a dict's by key.
  std::vector<const Data*> leaves() const;
  std::string describe() const;  // short, for messages

  bool has(std::string_view key) const;
  const Data& operator[](std::string_view key) const;  // None unless this is a dict that has it
  const Data& at(size_t index) const;

  void append(Data item);                 // to a list
  void set(std::string key, Data value);  // in a dict
  void add(std::string key, Data value);  // the same, for a key that is known to be new

 private:
  Data(Kind kind, int64_t integer) : kind_(kind), integer_(integer) {}
  [[noreturn]] void fail_as_not(std::string_view wanted) const;

  Kind kind_ = Kind::kNone;
  int64_t integer_ = 0;
  double real_ = 0;
  std::string text_;
  std::vector<Data> items_;
  std::vector<std::string> keys_;
};

// Python's JSON, which also has NaN and Infinity.
Data data_of_json(std::string_view json);
void check_json_size(uint64_t bytes);

// Keras's own rule: "Conv3DTranspose" is "conv3d_transpose", and "LeakyReLU" is "leaky_re_lu".
std::string snake_case(std::string_view class_name);

std::vector<std::string_view> split_text(std::string_view text, char separator);  // none empty

}  // namespace cuboid::importer::keras
