#include <algorithm>
#include <array>

#include "import/common/counts.hpp"
#include "import/common/elementwise.hpp"
#include "import/common/layout.hpp"
#include "import/onnx/op_table.hpp"

namespace cuboid::importer::onnx {
namespace {

constexpr int64_t kLongestSequence = 65536;

void import_identity(Call& call) { call.set_output(0, call.binding(0)); }

std::vector<Binding> import_branch(Call& call, const GraphProto& branch) {
  std::vector<Binding> results = call.services().import_subgraph(branch, {});
  if (std::ssize(results) != call.output_count()) {
    fail("it has {} outputs, but its branch has {}", call.output_count(), results.size());
  }
  return results;
}

Binding either_binding(Call& call, Value holds, Binding first, const Binding& second) {
  if (first.kind == Binding::Kind::kUnknown) return first;
  if (second.kind == Binding::Kind::kUnknown) return second;
  const auto is_alike = [](Value a, Value b) {
    return a.type() == b.type() && a.rank() == b.rank();
  };
  if (first.kind != second.kind || first.packed_bits != second.packed_bits ||
      !std::ranges::equal(first.values, second.values, is_alike)) {
    call.constant(0, text("its branches give {} and {}, so the condition", first.to_text(),
                          second.to_text()));
  }
  for (size_t i = 0; i < first.values.size(); ++i)
    first.values[i] = either(holds, first.values[i], second.values[i]);
  return first;
}

// On data, both branches are computed. On the input's shape, one of them seldom could be.
void import_if(Call& call) {
  const GraphProto& then_branch = call.graph("then_branch");
  const GraphProto& else_branch = call.graph("else_branch");
  const std::optional<Ratios> known = call.input(0).ratios();
  if (known && (known->size() != 1 || !is_counted(call.builder(), known->front().numerator))) {
    const bool holds = call.constant_integer(0, "the condition") != 0;
    const std::vector<Binding> results = import_branch(call, holds ? then_branch : else_branch);
    for (int i = 0; i < call.output_count(); ++i) call.set_output(i, results[i]);
    return;
  }
  const Value holds = reshape(cast(call.input(0), DType::kBool), {});
  std::vector<Binding> first;
  std::vector<Binding> second;
  add_branch(holds, [&] { first = import_branch(call, then_branch); });
  add_branch(unary(ScalarOp::kNot, holds), [&] { second = import_branch(call, else_branch); });
  for (int i = 0; i < call.output_count(); ++i)
    call.set_output(i, either_binding(call, holds, first[i], second[i]));
}

// Input `index` as a place in a sequence, which may be just past its end if `may_append`.
int64_t position_in(Call& call, int index, const std::vector<Value>& sequence, bool may_append) {
  const int64_t length = std::ssize(sequence);
  const int64_t last = may_append ? length : length - 1;
  const int64_t given = call.has_input(index) ? call.constant_integer(index, "the position") : last;
  if (given < -length || given > last) {
    fail("position {} is out of range for a sequence of {}", given, length);
  }
  return given < 0 ? given + length : given;
}

void import_sequence_empty(Call& call) {
  call.accept("dtype");  // the tensors put in it carry their own
  call.set_output(0, Binding::of(std::vector<Value>{}));
}

void import_sequence_construct(Call& call) { call.set_output(0, Binding::of(call.all_inputs())); }

void import_sequence_length(Call& call) {
  call.set_result(call.builder().dim_scalar(std::ssize(call.sequence(0))));
}

void import_sequence_at(Call& call) {
  const std::vector<Value> sequence = call.sequence(0);
  if (!call.has_input(1)) fail("its position is missing");
  call.set_result(sequence[position_in(call, 1, sequence, false)]);
}

void import_sequence_insert(Call& call) {
  std::vector<Value> sequence = call.sequence(0);
  sequence.insert(sequence.begin() + position_in(call, 2, sequence, true), call.input(1));
  call.set_output(0, Binding::of(sequence));
}

void import_sequence_erase(Call& call) {
  std::vector<Value> sequence = call.sequence(0);
  sequence.erase(sequence.begin() + position_in(call, 1, sequence, false));
  call.set_output(0, Binding::of(sequence));
}

void import_split_to_sequence(Call& call) {
  const Value x = call.input(0);
  const int axis = call.axis(0, x.rank());
  const bool keeps_axis = call.flag("keepdims", true) || call.has_input(1);
  Shape sizes;
  if (call.has_input(1) && call.input(1).rank() > 0) {
    sizes = call.dims(1, "the list of sizes");
  } else {
    const Dim chunk = call.has_input(1) ? call.dim(1, "the size of a part") : Dim(1);
    call.builder().require_at_least(chunk, 1, "the size of a part");
    const Dim count = ceil_div(x.extent(axis), chunk);
    if (!count.is_constant())
      refuse("the number of its parts depends on the input's shape", kPinShapes);
    if (count.value() > kLongestSequence) {
      refuse(text("it has {} parts, and the limit is {}", count.value(), kLongestSequence));
    }
    sizes.assign(count.value(), chunk);
    if (!sizes.empty()) sizes.back() = x.extent(axis) - (chunk * (count - 1));
  }
  std::vector<Value> parts = split(x, axis, sizes);
  if (!keeps_axis) {
    for (Value& part : parts) part = squeeze(part, {axis});
  }
  call.set_output(0, Binding::of(parts));
}

void import_concat_from_sequence(Call& call) {
  std::vector<Value> parts = call.sequence(0);
  if (parts.empty()) fail("its sequence is empty");
  const bool stacks = call.flag("new_axis");
  const int axis = call.axis(std::nullopt, parts.front().rank() + (stacks ? 1 : 0));
  if (stacks) {
    for (Value& part : parts) part = unsqueeze(part, {axis});
  }
  call.set_result(concat(parts, axis));
}

constexpr auto kOps = std::to_array<OpEntry>({
    {"ConcatFromSequence", 11, import_concat_from_sequence},
    {"Identity", 1, import_identity},
    {"If", 1, import_if},
    {"SequenceAt", 11, import_sequence_at},
    {"SequenceConstruct", 11, import_sequence_construct},
    {"SequenceEmpty", 11, import_sequence_empty},
    {"SequenceErase", 11, import_sequence_erase},
    {"SequenceInsert", 11, import_sequence_insert},
    {"SequenceLength", 11, import_sequence_length},
    {"SplitToSequence", 11, import_split_to_sequence},
});

}  // namespace

OpList control_ops() { return kOps; }

}  // namespace cuboid::importer::onnx
