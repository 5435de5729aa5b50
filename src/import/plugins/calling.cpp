#include "import/plugins/calling.hpp"

#include <algorithm>
#include <deque>

#include "base/error.hpp"

namespace cuboid::importer {
namespace {

template <typename T>
const T* data_or_null(const std::vector<T>& items) {
  return items.empty() ? nullptr : items.data();
}

// One node at one shape, ready to be handed to the plugin.
class BoundCall {
 public:
  BoundCall(const cuboid_operator& op, const PluginCall& call, std::span<const int64_t> symbols,
            int threads)
      : op_(op), threads_(threads) {
    for (const TensorType& type : call.inputs) inputs_.push_back(tensor(type, symbols));
    for (const TensorType& type : call.outputs) outputs_.push_back(tensor(type, symbols));
    for (const PluginAttribute& attribute : call.attributes) {
      attributes_.push_back(views_.emplace_back(attribute).get());
    }
  }

  void run(std::span<const void* const> inputs, std::span<void* const> outputs) {
    for (size_t i = 0; i < inputs_.size(); ++i) inputs_[i].data = const_cast<void*>(inputs[i]);
    for (size_t i = 0; i < outputs_.size(); ++i) outputs_[i].data = outputs[i];
    const cuboid_call call{inputs_.size(),     inputs_.data(),     outputs_.size(), outputs_.data(),
                           attributes_.size(), attributes_.data(), threads_};
    if (const char* message = op_.run(&call)) fail("the plugin {} says: {}", op_.name, message);
  }

 private:
  cuboid_call_tensor tensor(const TensorType& type, std::span<const int64_t> symbols) {
    const Extents& extents = extents_.emplace_back(evaluate(type.shape, symbols));
    return {static_cast<cuboid_type>(type.element), {extents.data(), extents.size()}, nullptr};
  }

  const cuboid_operator& op_;
  int threads_;
  std::deque<Extents> extents_;
  std::deque<AttributeView> views_;
  std::vector<cuboid_call_tensor> inputs_;
  std::vector<cuboid_call_tensor> outputs_;
  std::vector<cuboid_attribute> attributes_;
};

}  // namespace

AttributeView::AttributeView(const PluginAttribute& attribute) {
  for (const std::string& item : attribute.texts) texts_.push_back(item.c_str());
  plain_ = {.name = attribute.name.c_str(),
            .count = std::max(attribute.reals.size(), texts_.size()),
            .integers = data_or_null(attribute.integers),
            .reals = data_or_null(attribute.reals),
            .texts = data_or_null(texts_)};
}

void attach_cpu_code(const cuboid_operator& op, const PluginCall& call) {
  if (op.run == nullptr) return;
  call.bind = [&op](const PluginCall& own, std::span<const int64_t> symbols, int threads) {
    return [bound = std::make_shared<BoundCall>(op, own, symbols, threads)](
               std::span<const void* const> inputs, std::span<void* const> outputs) {
      bound->run(inputs, outputs);
    };
  };
}

}  // namespace cuboid::importer
