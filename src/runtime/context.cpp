#include "runtime/context.hpp"

#include <algorithm>
#include <utility>

#include "base/checked.hpp"

namespace cuboid {
namespace {

constexpr int64_t kStagingAlignmentBytes = 256;

template <typename Pointer>
void check_pointers(const char* role, const std::vector<Port>& ports,
                    const std::vector<int64_t>& sizes_bytes, std::span<Pointer> pointers) {
  if (pointers.size() != ports.size()) {
    fail("the engine has {} {}s, but {} were given", ports.size(), role, pointers.size());
  }
  for (size_t i = 0; i < ports.size(); ++i) {
    if (sizes_bytes[i] == 0) continue;
    if (pointers[i] == nullptr) fail("the pointer for {} \"{}\" is null", role, ports[i].name);
    if (reinterpret_cast<uintptr_t>(pointers[i]) % size_bytes(ports[i].type.element) != 0) {
      fail("the pointer for {} \"{}\" is not aligned for {}", role, ports[i].name,
           name_of(ports[i].type.element));
    }
  }
}

}  // namespace

Context::Context(std::shared_ptr<const Engine> engine)
    : engine_(std::move(engine)),
      executor_(engine_->program->create_executor()),
      states_(*engine_),
      counts_(*engine_) {}

Context::Side Context::side_of(const std::vector<Port>& ports, std::span<const int64_t> symbols) {
  Side side;
  for (const Port& port : ports) {
    side.extents.push_back(evaluate(port.type.shape, symbols));
    side.sizes_bytes.push_back(
        checked_multiply(element_count(side.extents.back()), size_bytes(port.type.element)));
  }
  return side;
}

void Context::bind(std::span<const Extents> inputs) {
  if (is_bound_ && std::ranges::equal(inputs, inputs_.extents)) return;
  const Signature& signature = engine_->signature;
  if (inputs.size() != signature.inputs.size()) {
    fail("the engine has {} inputs, but {} were given", signature.inputs.size(), inputs.size());
  }
  const std::vector<int64_t> symbols = bind_symbols(signature, inputs);
  Side new_inputs = side_of(signature.inputs, symbols);
  Side new_outputs = side_of(signature.outputs, symbols);
  states_.check_shapes(symbols);

  is_bound_ = false;
  staging_.reset();
  executor_->bind(symbols);
  states_.bind(symbols);
  inputs_ = std::move(new_inputs);
  outputs_ = std::move(new_outputs);
  results_ = outputs_.extents;
  is_bound_ = true;
}

const std::vector<Extents>& Context::input_extents() const {
  require_bound();
  return inputs_.extents;
}

const std::vector<Extents>& Context::output_extents() const {
  require_bound();
  return outputs_.extents;
}

const std::vector<Extents>& Context::result_extents() const {
  require_bound();
  return results_;
}

void Context::enqueue(const Bindings& device_memory, Stream stream) {
  check(device_memory);
  executor_->run(states_.appended_to(counts_.appended_to(device_memory), stream), stream);
  states_.advance();
  if (!engine_->signature.counts.empty() && engine_->runs_on_host()) counts_.check();
}

void Context::finish(Stream stream) {
  try {
    executor_->finish(stream);
  } catch (const Error& error) {
    // A GPU only flags a failed check, as it does a bad index. The counts may say which.
    if (error.kind() == ErrorKind::kInvalid) counts_.check();
    throw;
  }
  if (engine_->signature.counts.axes.empty()) return;
  results_ = outputs_.extents;
  if (is_bound_) counts_.cut(results_);
}

void Context::run(const Bindings& host_memory) {
  enqueue(upload(host_memory), nullptr);
  finish(nullptr);
  download(host_memory);
}

std::vector<Tensor> Context::run(std::span<const Tensor> inputs) {
  HostTensors host = prepare(inputs);
  run(host.bindings());
  for (size_t i = 0; i < results_.size(); ++i)
    host.outputs[i] = with_extents(host.outputs[i], results_[i]);
  return std::move(host.outputs);
}

HostTensors Context::prepare(std::span<const Tensor> inputs) {
  std::vector<Extents> extents;
  for (const Tensor& input : inputs) extents.push_back(input.extents());
  bind(extents);

  const Signature& signature = engine_->signature;
  HostTensors host;
  for (size_t i = 0; i < inputs.size(); ++i) {
    expect(inputs[i].type() == signature.inputs[i].type.element, "an input has its port's type");
    host.input_pointers.push_back(inputs[i].bytes().data());
  }
  for (size_t i = 0; i < signature.outputs.size(); ++i) {
    host.outputs.emplace_back(signature.outputs[i].type.element, outputs_.extents[i]);
    host.output_pointers.push_back(host.outputs.back().mutable_data<std::byte>());
  }
  return host;
}

Bindings Context::upload(const Bindings& host_memory) {
  check(host_memory);
  if (engine_->runs_on_host()) return host_memory;
  if (!staging_) allocate_staging();
  for (size_t i = 0; i < inputs_.staging.size(); ++i) {
    if (inputs_.sizes_bytes[i] == 0) continue;
    engine_->device->upload(inputs_.staging[i], host_memory.inputs[i], inputs_.sizes_bytes[i]);
  }
  return {{inputs_.staging.data(), inputs_.staging.size()}, outputs_.staging};
}

void Context::download(const Bindings& host_memory) {
  for (size_t i = 0; i < outputs_.staging.size(); ++i) {
    const int64_t bytes =
        element_count(results_[i]) * size_bytes(engine_->signature.outputs[i].type.element);
    if (bytes > 0) engine_->device->download(host_memory.outputs[i], outputs_.staging[i], bytes);
  }
}

std::vector<LayerReport> Context::profile(const Bindings& device_memory) {
  check(device_memory);
  return executor_->profile(states_.appended_to(counts_.appended_to(device_memory), nullptr));
}

int64_t Context::activation_bytes() const {
  require_bound();
  return executor_->activation_bytes() + states_.bytes();
}

int64_t Context::input_and_output_bytes() const {
  int64_t total = 0;
  for (const Side* side : {&inputs_, &outputs_}) {
    for (const int64_t size : side->sizes_bytes) total = checked_add(total, size);
  }
  return total;
}

void Context::require_bound() const {
  if (!is_bound_) fail("the context has no shapes yet; bind the inputs' shapes first");
}

void Context::check(const Bindings& bindings) const {
  require_bound();
  check_pointers("input", engine_->signature.inputs, inputs_.sizes_bytes, bindings.inputs);
  check_pointers("output", engine_->signature.outputs, outputs_.sizes_bytes, bindings.outputs);
}

void Context::allocate_staging() {
  const int64_t count = std::ssize(inputs_.extents) + std::ssize(outputs_.extents);
  staging_ = engine_->device->allocate(
      checked_add(input_and_output_bytes(), (count + 1) * kStagingAlignmentBytes));
  auto* next = static_cast<std::byte*>(staging_.get());
  for (Side* side : {&inputs_, &outputs_}) {
    for (const int64_t size : side->sizes_bytes) {
      side->staging.push_back(next);
      next += round_up(size, kStagingAlignmentBytes);
    }
  }
}

}  // namespace cuboid
