// Ops that trade space for batch or depth.
#include <algorithm>
#include <array>

#include "import/common/layout.hpp"
#include "import/tensorflow/op_table.hpp"

namespace cuboid::importer::tensorflow {
namespace {

Extents checked_sizes(Extents sizes) {
  for (const int64_t size : sizes) {
    if (size < 1 || size > INT32_MAX) fail("a block size is {}, but must be at least 1", size);
  }
  return sizes;
}

// Reads the block sizes, and the pads or crops.
SpaceBlocks read_blocks(Call& call) {
  const Value x = call.input(0);
  const bool is_general = call.node().op.ends_with("ND");
  const Extents sizes = checked_sizes(is_general ? call.constant_integers(1, "the block's shape")
                                                 : Extents(2, call.integer("block_size")));
  const Shape amounts = call.dims(is_general ? 2 : 1, "the list of pads or crops");
  if (std::ssize(sizes) >= x.rank() || amounts.size() != 2 * sizes.size()) {
    fail("its block's shape and its pads or crops do not fit {}", x.to_text());
  }
  SpaceBlocks blocks{x, Extents(x.rank(), 1), Shape(x.rank(), 0), Shape(x.rank(), 0)};
  for (size_t i = 0; i < sizes.size(); ++i) {
    blocks.sizes[i + 1] = sizes[i];
    blocks.before[i + 1] = amounts[2 * i];
    blocks.after[i + 1] = amounts[(2 * i) + 1];
  }
  return blocks;
}

Shape minus(Shape a, const Shape& b) {
  for (size_t i = 0; i < a.size(); ++i) a[i] = a[i] - b[i];
  return a;
}

Value cropped(Value x, const SpaceBlocks& crops) {
  const Shape zeros(x.rank(), 0);
  return pad(x, Pad::Mode::kConstant, minus(zeros, crops.before), minus(zeros, crops.after));
}

// One axis at a time, the last first, which keeps the rank low.
void import_space_to_batch(Call& call) {
  const SpaceBlocks blocks = read_blocks(call);
  Value x = pad(blocks.x, Pad::Mode::kConstant, blocks.before, blocks.after);
  for (int axis = x.rank() - 1; axis >= 1; --axis) {
    const int64_t size = blocks.sizes[axis];
    if (size == 1) continue;
    Shape shape = x.shape();
    shape[axis] = floor_div(shape[axis], size);
    Shape split = shape;
    split.insert(split.begin() + axis + 1, size);
    shape[0] = shape[0] * size;
    x = reshape(move_axis(reshape(x, split), axis + 1, 0), shape);
  }
  // An idle Slice marks the result, which a Reshape that follows would else look through.
  x = call.builder().add(Slice{whole_ranges(x.shape())}, {x});
  call.services().space_blocks.emplace(x.id(), blocks);
  call.add_result(x);
}

// A tensor in two forms: as blocks in the batch, and with those blocks back in space.
struct Unblocked {
  Value dense;
  Extents sizes;           // of the block, on each axis
  std::vector<int> roots;  // for each axis, the one of the SpaceToBatchND that it is, or -1
};

bool dilate(Window& window, const Extents& sizes) {
  if (sizes.back() != 1 || has_padding(window)) return false;
  for (size_t i = 0; i < window.size(); ++i) {
    if (window[i].stride != 1 || window[i].dilation != 1) return false;
    window[i].dilation = sizes[i + 1];
  }
  return true;
}

// Follows a Reshape that only adds or removes axes of extent 1, as a 1-D convolution does.
bool follow_reshape(Unblocked& state, const Shape& from, const Shape& to) {
  Unblocked next{state.dense, Extents(to.size(), 1), std::vector<int>(to.size(), -1)};
  Shape shape(to.size(), 1);
  size_t target = 0;
  for (size_t axis = 0; axis < from.size(); ++axis) {
    if (from[axis] == Dim(1)) {
      if (state.sizes[axis] != 1) return false;
      continue;
    }
    while (axis > 0 && target < to.size() && to[target] == Dim(1)) ++target;
    if (target == to.size() || to[target] != from[axis]) return false;
    shape[target] = state.dense.extent(static_cast<int>(axis));
    next.sizes[target] = state.sizes[axis];
    next.roots[target++] = state.roots[axis];
  }
  next.dense = reshape(state.dense, shape);
  state = std::move(next);
  return true;
}

// Does to the dense form what `node` does to the blocks. False when the two would differ.
bool follow(Unblocked& state, Node node) {
  GraphBuilder& builder = state.dense.builder();
  std::vector<Value> inputs = {state.dense};
  for (size_t i = 1; i < node.inputs.size(); ++i) inputs.emplace_back(builder, node.inputs[i]);
  if (const auto* op = node.as<Reshape>()) {
    return follow_reshape(state, Value(builder, node.inputs[0]).shape(), op->shape);
  }
  if (auto* conv = std::get_if<Conv>(&node.op)) {
    if (!dilate(conv->window, state.sizes)) return false;
  } else if (auto* transposed = std::get_if<ConvTranspose>(&node.op)) {
    if (!dilate(transposed->window, state.sizes)) return false;
  } else if (auto* pool = std::get_if<Pool>(&node.op)) {
    if (!dilate(pool->window, state.sizes)) return false;
  } else if (const auto* op = node.as<Transpose>()) {
    if (op->permutation.front() != 0) return false;
    const Unblocked before = state;
    for (size_t axis = 0; axis < op->permutation.size(); ++axis) {
      state.sizes[axis] = before.sizes[op->permutation[axis]];
      state.roots[axis] = before.roots[op->permutation[axis]];
    }
  } else {
    const Shape shape = Value(builder, node.inputs[0]).shape();
    if (node.as<Map>() == nullptr || shape != builder.graph().shape(node.outputs[0])) return false;
    for (size_t i = 1; i < inputs.size(); ++i) {
      for (int axis = 0; axis < std::ssize(shape); ++axis) {
        const bool is_blocked = axis == 0 || state.sizes[axis] != 1;
        if (is_blocked && inputs[i].extent(axis) != Dim(1)) return false;
      }
    }
  }
  state.dense = builder.add(node.op, inputs);
  return true;
}

// batch_to_space(window(space_to_batch(x))) == the dilated window(x). The crops come off the pads.
std::optional<Value> as_dilated(Call& call, const SpaceBlocks& end) {
  constexpr size_t kLongestChain = 16;
  const auto& starts = call.services().space_blocks;
  std::vector<Node> chain;
  ValueId at = end.x.id();
  while (!starts.contains(at)) {
    chain.push_back(call.builder().graph().producer(at));
    if (chain.back().inputs.empty() || chain.size() > kLongestChain) return std::nullopt;
    at = chain.back().inputs.front();
  }
  const SpaceBlocks& start = starts.at(at);
  if (start.sizes != end.sizes || std::ranges::max(end.sizes) == 1) return std::nullopt;
  for (int axis = 0; axis < end.x.rank(); ++axis) {
    const bool crops = end.before[axis] != Dim(0) || end.after[axis] != Dim(0);
    if (crops && end.sizes[axis] == 1) return std::nullopt;
  }

  // A transposed convolution spreads its input, so what is cropped there is still needed.
  const bool crops_last =
      std::ranges::any_of(chain, [](const Node& n) { return n.as<ConvTranspose>() != nullptr; });
  const Value padded = pad(start.x, Pad::Mode::kConstant,
                           crops_last ? start.before : minus(start.before, end.before),
                           crops_last ? start.after : minus(start.after, end.after));
  Unblocked state{padded, start.sizes, axis_range(0, start.x.rank())};
  for (auto node = chain.rbegin(); node != chain.rend(); ++node) {
    if (!node->origin.names.empty()) {
      call.builder().set_origin(node->origin.names.front(), std::string(name_of(node->op)));
    }
    if (!follow(state, *node)) return std::nullopt;
  }
  for (int axis = 0; axis < end.x.rank(); ++axis) {
    if (end.sizes[axis] != 1 && state.roots[axis] != axis) return std::nullopt;
  }
  return crops_last ? cropped(state.dense, end) : state.dense;
}

void import_batch_to_space(Call& call) {
  const SpaceBlocks blocks = read_blocks(call);
  if (const std::optional<Value> dilated = as_dilated(call, blocks)) {
    call.add_result(*dilated);
    return;
  }
  Value x = blocks.x;
  for (int axis = 1; axis < x.rank(); ++axis) {
    const int64_t size = blocks.sizes[axis];
    if (size == 1) continue;
    Shape shape = x.shape();
    shape[0] = floor_div(shape[0], size);
    const Value moved = move_axis(reshape(x, joined({size}, shape)), 0, axis + 1);
    shape[axis] = shape[axis] * size;
    x = reshape(moved, shape);
  }
  call.add_result(cropped(x, blocks));
}

void import_depth_and_space(Call& call) {
  const std::string_view format = call.string("data_format", "NHWC");
  if (format != "NHWC" && format != "NCHW") call.refuse_attribute("data_format", format);
  if (call.input(0).rank() != 4) fail("it needs an input of rank 4");
  const Dim size = checked_sizes({call.integer("block_size")}).front();
  const Value x = format == "NCHW" ? to_channels_last(call.input(0)) : call.input(0);
  const Shape in = x.shape();
  Shape split = {in[0], in[1], in[2], size, size, floor_div(in[3], size * size)};
  Shape shape = {in[0], in[1] * size, in[2] * size, split[5]};
  if (call.is("SpaceToDepth")) {
    split = {in[0], floor_div(in[1], size), size, floor_div(in[2], size), size, in[3]};
    shape = {in[0], split[1], split[3], in[3] * size * size};
  }
  const Value y = reshape(transpose(reshape(x, split), {0, 1, 3, 2, 4, 5}), shape);
  call.add_result(format == "NCHW" ? to_channels_first(y) : y);
}

constexpr auto kOps = std::to_array<OpEntry>({
    {"BatchToSpace BatchToSpaceND", import_batch_to_space},
    {"DepthToSpace SpaceToDepth", import_depth_and_space},
    {"SpaceToBatch SpaceToBatchND", import_space_to_batch},
});

}  // namespace

OpList block_ops() { return kOps; }

}  // namespace cuboid::importer::tensorflow
