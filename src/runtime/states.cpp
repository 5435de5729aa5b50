#include "runtime/states.hpp"

#include <algorithm>
#include <utility>

#include "base/checked.hpp"

namespace cuboid {
namespace {

constexpr int64_t kAlignmentBytes = 256;

std::shared_ptr<void> allocate_zeros(Device& device, int64_t bytes) {
  constexpr int64_t kPieceBytes = 4 << 20;
  std::shared_ptr<void> memory = device.allocate(bytes);
  const std::vector<std::byte> piece(std::min(bytes, kPieceBytes));
  for (int64_t done = 0; done < bytes; done += kPieceBytes) {
    device.upload(static_cast<std::byte*>(memory.get()) + done, piece.data(),
                  std::min(kPieceBytes, bytes - done));
  }
  return memory;
}

}  // namespace

StateSize size_in(DType type, const State& state) {
  return {element_count(state.read.type.shape) * size_bytes(type),
          element_count(state.written.type.shape) * size_bytes(type)};
}

States::States(const Engine& engine)
    : engine_(engine),
      support_(dynamic_cast<const StateSupport*>(engine.program.get())),
      kept_(engine.states.size()) {
  expect(kept_.empty() || support_ != nullptr, "the back end keeps states");
  inputs_.reserve(engine.signature.inputs.size() + kept_.size());
  outputs_.reserve(engine.signature.outputs.size() + kept_.size());
}

void States::check_shapes(std::span<const int64_t> symbols) const {
  for (size_t i = 0; has_past_ && i < kept_.size(); ++i) {
    const Port& port = engine_.states[i].read;
    const Extents extents = evaluate(port.type.shape, symbols);
    if (extents == kept_[i].extents) continue;
    fail(
        "the state \"{}\" holds a past of shape {}, but these inputs need {}; reset the context "
        "to start a new stream, or use another context",
        port.name, to_text(kept_[i].extents), to_text(extents));
  }
}

void States::bind(std::span<const int64_t> symbols) {
  if (kept_.empty()) return;
  const std::vector<StateSize> sizes = support_->state_sizes();
  int64_t largest = kAlignmentBytes;
  for (size_t i = 0; i < kept_.size(); ++i) {
    Kept& kept = kept_[i];
    const int64_t read = sizes.at(i).read_bytes.evaluate(symbols);
    const int64_t written = sizes[i].written_bytes.evaluate(symbols);
    if (read < 0 || written < read) fail("the engine's states are damaged; build it again");
    const int64_t half = round_up(std::max<int64_t>(written, 1), kAlignmentBytes);
    if (half > kept.half_bytes) {
      std::shared_ptr<void> larger = engine_.device->allocate(checked_multiply(half, 2));
      if (has_past_ && !kept.outgrown) kept.outgrown = kept.buffer;
      kept.buffer = std::move(larger);
      kept.half_bytes = half;
    }
    kept.extents = evaluate(engine_.states[i].read.type.shape, symbols);
    kept.is_history = sizes[i].written_bytes != sizes[i].read_bytes;
    kept.read_bytes = read;
    kept.written_bytes = written;
    largest = std::max(largest, read);
  }
  if (largest <= zero_bytes_) return;
  zeros_ = allocate_zeros(*engine_.device, largest);
  zero_bytes_ = largest;
}

// Sets where the state is written, and returns where it is read.
const void* States::place(Kept& kept, Stream stream) {
  auto* start = static_cast<std::byte*>(kept.buffer.get());
  const void* past = has_past_ ? kept.past : zeros_.get();
  if (!kept.is_history) {
    kept.next = past == start ? start + kept.half_bytes : start;
    return past;
  }
  const bool fits =
      has_past_ && !kept.outgrown && kept.past - start + kept.written_bytes <= 2 * kept.half_bytes;
  if (!fits) {
    support_->copy(start, past, kept.read_bytes, stream);
    kept.past = start;
    kept.outgrown.reset();  // freeing waits for the copy
  }
  return kept.next = kept.past;
}

Bindings States::appended_to(const Bindings& callers, Stream stream) {
  if (kept_.empty()) return callers;
  inputs_.assign(callers.inputs.begin(), callers.inputs.end());
  outputs_.assign(callers.outputs.begin(), callers.outputs.end());
  for (Kept& kept : kept_) {
    inputs_.push_back(place(kept, stream));
    outputs_.push_back(kept.next);
  }
  return {inputs_, outputs_};
}

void States::advance() {
  for (Kept& kept : kept_) {
    kept.past = kept.next + (kept.written_bytes - kept.read_bytes);
    kept.outgrown.reset();
  }
  has_past_ = true;
}

int64_t States::bytes() const {
  int64_t total = zero_bytes_;
  for (const Kept& kept : kept_) total += 2 * kept.half_bytes;
  return total;
}

}  // namespace cuboid
