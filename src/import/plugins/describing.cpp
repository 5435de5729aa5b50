#include "import/plugins/describing.hpp"

#include <algorithm>
#include <cmath>
#include <deque>
#include <exception>

#include "import/common/elementwise.hpp"
#include "import/plugins/calling.hpp"

namespace cuboid::importer {
namespace {

Dim combined(const Dim& left, cuboid_dim_op op, const Dim& right) {
  switch (op) {
    case CUBOID_DIM_ADD:
      return left + right;
    case CUBOID_DIM_SUBTRACT:
      return left - right;
    case CUBOID_DIM_MULTIPLY:
      return left * right;
    case CUBOID_DIM_FLOOR_DIVIDE:
      return floor_div(left, right);
    case CUBOID_DIM_CEIL_DIVIDE:
      return ceil_div(left, right);
    case CUBOID_DIM_MIN:
      return min(left, right);
    case CUBOID_DIM_MAX:
      return max(left, right);
  }
  fail("its plugin combines dims in an unknown way");
}

template <typename T>
const T* given(const T* pointer, std::string_view what) {
  if (pointer == nullptr) fail("its plugin gives null for {}", what);
  return pointer;
}

// The node that a plugin sees, and what the plugin says of it.
class Description : public cuboid_node {
 public:
  Description(GraphBuilder& builder, const std::vector<Value>& values, const AttributeReader& read)
      : cuboid_node{.attribute = callback<&Description::find_attribute>,
                    .constant = callback<&Description::constant_dim>,
                    .combine = callback<&Description::combine_dims>,
                    .is_constant = callback<&Description::read_constant>,
                    .require_equal = callback<&Description::require>,
                    .add_output = callback<&Description::note_output>,
                    .add_scratch = callback<&Description::note_scratch>,
                    .add_launch = callback<&Description::note_launch>},
        builder_(builder),
        read_(read) {
    for (const Value& value : values) {
      call_.inputs.push_back({value.type(), value.shape()});
      std::vector<cuboid_dim>& shape = shapes_.emplace_back();
      for (const Dim& extent : value.shape()) shape.push_back(handle_of(extent));
      tensors_.push_back({static_cast<cuboid_type>(value.type()), shape.size(), shape.data()});
    }
    input_count = tensors_.size();
    inputs = tensors_.data();
  }

  std::shared_ptr<PluginCall> ask(const PluginOperator& op) {
    const char* refusal = op.functions->describe(this);
    if (failure_) std::rethrow_exception(failure_);
    if (refusal != nullptr) {
      refuse(text("the plugin {} refuses it: {}", op.library, refusal),
             "change the model or the plugin");
    }
    if (call_.outputs.empty()) fail("its plugin gives it no outputs");
    auto call = std::make_shared<PluginCall>(call_);
    call->name = op.functions->name;
    call->version = op.functions->version;
    call->library = op.library;
    call->attributes.assign(attributes_.begin(), attributes_.end());
    call->outputs.insert(call->outputs.end(), scratch_.begin(), scratch_.end());
    attach_cpu_code(*op.functions, *call);
    return call;
  }

  size_t result_count() const { return call_.outputs.size(); }

 private:
  // No exception may pass through the plugin's frames, so the first waits until it has returned.
  template <auto kMethod, typename Result, typename... Arguments>
  static Result callback(cuboid_node* node, Arguments... arguments) {
    auto* self = static_cast<Description*>(node);
    try {
      return (self->*kMethod)(arguments...);
    } catch (...) {
      if (!self->failure_) self->failure_ = std::current_exception();
      return Result();
    }
  }

  // Handles count from 1, so that a zeroed one is caught.
  cuboid_dim handle_of(const Dim& dim) {
    dims_.push_back(dim);
    return {static_cast<int32_t>(dims_.size())};
  }

  Dim dim_of(cuboid_dim dim) const {
    if (dim.handle < 1 || dim.handle > std::ssize(dims_)) {
      fail("its plugin uses a dim that it did not get from this node");
    }
    return dims_[dim.handle - 1];
  }

  std::vector<Dim> dims_of(const cuboid_dim* first, size_t count) const {
    std::vector<Dim> dims;
    for (size_t i = 0; i < count; ++i) dims.push_back(dim_of(given(first, "its dims")[i]));
    return dims;
  }

  TensorType type_of(const cuboid_node_tensor* tensor) const {
    const auto type = static_cast<unsigned>(given(tensor, "a tensor")->type);
    if (type > CUBOID_BOOL || tensor->rank > kMaxRank) {
      fail("its plugin gives a tensor of an unknown type, or with more than {} axes", kMaxRank);
    }
    return {static_cast<DType>(type), dims_of(tensor->shape, tensor->rank)};
  }

  const cuboid_attribute* find_attribute(const char* name) {
    const std::string wanted = given(name, "an attribute's name");
    for (const AttributeView& view : views_) {
      if (view.get().name == wanted) return &view.get();
    }
    std::optional<PluginAttribute> found = read_(wanted);
    if (!found) return nullptr;
    return &views_.emplace_back(attributes_.emplace_back(*std::move(found))).get();
  }

  cuboid_dim constant_dim(int64_t value) { return handle_of(value); }

  cuboid_dim combine_dims(cuboid_dim left, cuboid_dim_op op, cuboid_dim right) {
    return handle_of(combined(dim_of(left), op, dim_of(right)));
  }

  int read_constant(cuboid_dim handle, int64_t* value) const {
    const Dim dim = dim_of(handle);
    if (dim.is_constant() && value != nullptr) *value = dim.value();
    return dim.is_constant() ? 1 : 0;
  }

  void require(cuboid_dim left, cuboid_dim right, const char* what) {
    builder_.require_equal(dim_of(left), dim_of(right), given(what, "a requirement's text"));
  }

  void note_output(const cuboid_node_tensor* tensor) { call_.outputs.push_back(type_of(tensor)); }
  void note_scratch(const cuboid_node_tensor* tensor) { scratch_.push_back(type_of(tensor)); }

  void note_launch(const cuboid_launch* launch) {
    call_.launches.push_back({.source = given(given(launch, "a launch")->source, "its source"),
                              .function = given(launch->function, "its function"),
                              .blocks = dim_of(launch->blocks),
                              .threads = launch->threads,
                              .shared_bytes = launch->shared_bytes,
                              .scalars = dims_of(launch->scalars, launch->scalar_count)});
  }

  GraphBuilder& builder_;
  const AttributeReader& read_;
  PluginCall call_;
  std::vector<TensorType> scratch_;
  std::vector<Dim> dims_;
  std::deque<std::vector<cuboid_dim>> shapes_;
  std::vector<cuboid_node_tensor> tensors_;
  std::deque<PluginAttribute> attributes_;
  std::deque<AttributeView> views_;
  std::exception_ptr failure_;
};

}  // namespace

std::vector<Value> add_plugin_node(GraphBuilder& builder, const PluginOperator& op,
                                   std::vector<Value> inputs, const AttributeReader& read) {
  // In a 16-bit model, float results take the type of the first float input.
  std::optional<DType> model_type;
  for (Value& input : inputs) {
    if (!model_type && is_float(input.type())) model_type = input.type();
    if (is_half(input.type())) input = cast(input, DType::kF32);
  }
  Description description(builder, inputs, read);
  std::vector<Value> results = builder.add_with_all_outputs(Plugin{description.ask(op)}, inputs);
  results.erase(results.begin() + static_cast<int64_t>(description.result_count()), results.end());
  for (Value& result : results) {
    if (model_type && is_half(*model_type) && result.type() == DType::kF32) {
      result = cast(result, *model_type);
    }
  }
  return results;
}

PluginAttribute numbers_attribute(std::string name, std::vector<double> reals) {
  const auto is_whole = [](double x) { return x == std::trunc(x) && std::abs(x) < 0x1p63; };
  PluginAttribute attribute{.name = std::move(name), .reals = std::move(reals)};
  if (std::ranges::all_of(attribute.reals, is_whole)) {
    attribute.integers.assign(attribute.reals.begin(), attribute.reals.end());
  }
  return attribute;
}

PluginAttribute numbers_attribute(std::string name, std::vector<int64_t> integers) {
  std::vector<double> reals(integers.begin(), integers.end());
  return {.name = std::move(name), .integers = std::move(integers), .reals = std::move(reals)};
}

}  // namespace cuboid::importer
