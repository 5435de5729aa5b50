#include "runtime/counts.hpp"

#include <algorithm>

#include "base/error.hpp"

namespace cuboid {
namespace {

void check_values(const Counts& counts, std::span<const int64_t> values) {
  for (size_t i = 0; i < counts.checks.size(); ++i) {
    if (values[counts.axes.size() + i] == 0)
      fail("the model cannot take this data: {}", counts.checks[i]);
  }
}

void cut_extents(const Counts& counts, std::span<const int64_t> values,
                 std::vector<Extents>& outputs) {
  for (size_t i = 0; i < counts.axes.size(); ++i) {
    int64_t& extent = outputs[counts.axes[i].output][counts.axes[i].axis];
    extent = std::clamp<int64_t>(values[i], 0, extent);
  }
}

int64_t bytes_of(const Counts& counts) {
  return static_cast<int64_t>(counts.size() * sizeof(int64_t));
}

}  // namespace

bool is_counted(const Signature& signature, int output) {
  return std::ranges::count(signature.counts.axes, output, &Counts::Axis::output) > 0;
}

void verify_counts(const Signature& signature) {
  const Counts& counts = signature.counts;
  if (counts.empty()) return;
  const int64_t own = std::ssize(signature.outputs) - signature.state_count - 1;
  const auto exists = [&](const Counts::Axis& counted) {
    return counted.output >= 0 && counted.output < own && counted.axis >= 0 &&
           counted.axis < signature.outputs[counted.output].type.rank();
  };
  if (own < 0 ||
      signature.outputs[own].type !=
          TensorType{DType::kI64, {static_cast<int64_t>(counts.size())}} ||
      !std::ranges::all_of(counts.axes, exists))
    fail("its counts do not agree with its outputs");
}

Tensor with_extents(const Tensor& bounded, const Extents& extents) {
  if (extents == bounded.extents()) return bounded;
  Tensor result(bounded.type(), extents);
  std::copy_n(bounded.bytes().data(), result.bytes().size(), result.mutable_data<std::byte>());
  return result;
}

std::vector<Tensor> cut_to_counts(const Counts& counts, std::vector<Tensor> outputs) {
  if (counts.empty()) return outputs;
  const Tensor list = outputs.back();
  outputs.pop_back();
  const std::span values(list.data<int64_t>(), counts.size());
  check_values(counts, values);
  std::vector<Extents> extents;
  for (const Tensor& output : outputs) extents.push_back(output.extents());
  cut_extents(counts, values, extents);
  for (size_t i = 0; i < outputs.size(); ++i) outputs[i] = with_extents(outputs[i], extents[i]);
  return outputs;
}

CountBuffer::CountBuffer(const Engine& engine) : engine_(&engine) {
  const Counts& counts = engine.signature.counts;
  if (counts.empty()) return;
  outputs_.reserve(engine.signature.outputs.size() + 1);
  memory_ = engine.device->allocate(bytes_of(counts));
  std::vector<int64_t> untouched(counts.axes.size(), 0);
  untouched.resize(counts.size(), 1);
  engine.device->upload(memory_.get(), untouched.data(), bytes_of(counts));
}

Bindings CountBuffer::appended_to(const Bindings& bindings) {
  if (!memory_) return bindings;
  outputs_.assign(bindings.outputs.begin(), bindings.outputs.end());
  outputs_.push_back(memory_.get());
  return {bindings.inputs, outputs_};
}

std::vector<int64_t> CountBuffer::read() const {
  const Counts& counts = engine_->signature.counts;
  std::vector<int64_t> values(counts.size());
  engine_->device->download(values.data(), memory_.get(), bytes_of(counts));
  return values;
}

void CountBuffer::check() const {
  const Counts& counts = engine_->signature.counts;
  if (!counts.checks.empty()) check_values(counts, read());
}

void CountBuffer::cut(std::vector<Extents>& outputs) const {
  const Counts& counts = engine_->signature.counts;
  if (!counts.axes.empty()) cut_extents(counts, read(), outputs);
}

}  // namespace cuboid
