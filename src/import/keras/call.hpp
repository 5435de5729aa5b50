#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "import/common/builder.hpp"
#include "import/keras/model.hpp"

namespace cuboid::importer::keras {

// A tensor, with the mask that Keras carries along with it: bool, and false for padding.
struct Operand {
  Value value;
  std::optional<Value> mask;
};

using Operands = std::vector<Operand>;

struct Services {
  GraphBuilder& builder;
  const Version& version;
  std::function<void(const std::string&)> warn;
  std::function<void(Value)> use_up_mask;  // later readers of the tensor see none
  std::function<Operands(const Layer&, const Invocation&, const Operands&)> run_child;
  // Inputs for what the layer's last run left, like `zeros`; and then the values to leave.
  std::function<std::vector<Value>(const std::vector<Value>& zeros)> read_states;
  std::function<void(std::span<const Value>)> write_states;
};

constexpr int64_t kAnyExtent = -1;

// One call of a layer or an operation. Its settings and arguments are found alike, by name, and
// finish() refuses any that nothing has read.
class Call {
 public:
  // `parameters` names the positional arguments, and gives other spellings after the first of a
  // name: "x|input axis|dim". A last one with a star, "*operands", takes all the rest.
  Call(const Layer& layer, const Invocation& invocation, Operands tensors,
       std::string_view parameters, const Services& services, bool is_training);

  const Layer& layer() const { return layer_; }
  const Services& services() const { return services_; }
  GraphBuilder& builder() const { return services_.builder; }
  Dialect dialect() const { return services_.version.dialect; }
  bool is_keras3() const { return dialect() == Dialect::kKeras3; }
  // Whether Keras 3.`minor` or a later one saved the model. Refuses if the file does not say.
  bool is_since_keras3(int minor) const;
  bool is_training() const { return is_training_; }  // the model asks for it in this call
  DType compute_type() const;                        // float32 for every 16-bit policy
  int spatial_rank() const;                          // 3 for Conv3DTranspose

  const Data& operator[](std::string_view name);  // None when absent
  bool has(std::string_view name) { return !(*this)[name].is_none(); }
  bool flag(std::string_view name, bool fallback = false);
  int64_t integer(std::string_view name, std::optional<int64_t> fallback = {});
  double real(std::string_view name, std::optional<double> fallback = {});
  std::string word(std::string_view name, std::string_view fallback);  // in lower case
  // `count` integers, for which one may stand.
  std::vector<int64_t> integers(std::string_view name, int count,
                                std::optional<int64_t> fallback = {});
  bool is_channels_first();
  void ignore(std::string_view names);  // with spaces between them
  void ignore_all() { ignores_all_ = true; }

  // Plain numbers take the type `like` where that holds them, and lists are stacked.
  Value value_of(const Data& data, std::optional<DType> like = {}) const;
  Value value(std::string_view name, std::optional<DType> like = {});
  std::vector<Value> in_common_type(const std::vector<const Data*>& operands) const;
  Dim dim_of(const Data& data) const;  // a number, or a tensor computed from shapes
  Shape dims_of(const Data& data) const;

  Value input() { return value(first_parameter_); }
  Value float_input();                       // integers are converted
  Operands operands(std::string_view name);  // of a tensor or a list of them
  Operands inputs();                         // of the first argument, with the masks of `mask`
  std::optional<Value> mask() { return inputs().at(0).mask; }

  // In the compute type. Fails unless the weight has these extents.
  Value weight(const std::string& key, const Extents& extents);
  std::optional<Value> optional_weight(const std::string& key, const Extents& extents);
  Extents stored_extents(const std::string& key) const;  // for a weight that may have any

  void add_output(Value value, std::optional<Value> mask = {}) {
    outputs_.push_back({value, mask});
  }
  Operands finish();

 private:
  void bind(std::string_view name, const Data& data);

  const Layer& layer_;
  Operands tensors_;
  const Services& services_;
  bool is_training_;
  std::map<std::string_view, std::string_view> first_spellings_;
  std::string_view first_parameter_;
  Data rest_{Data::Kind::kList};
  std::map<std::string_view, const Data*> given_;
  std::set<std::string, std::less<>> read_;
  bool ignores_all_ = false;
  Operands outputs_;
};

DType dtype_named(std::string_view name);  // NumPy's, or TensorFlow's "DT_FLOAT"

[[noreturn]] void refuse_setting(std::string_view name, const Data& value);

}  // namespace cuboid::importer::keras
