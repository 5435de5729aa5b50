#include <algorithm>
#include <array>

#include "import/common/contraction.hpp"
#include "import/common/elementwise.hpp"
#include "import/common/indexing.hpp"
#include "import/common/layout.hpp"
#include "import/keras/activation.hpp"
#include "import/keras/arrays.hpp"
#include "import/keras/layer_table.hpp"

namespace cuboid::importer::keras {
namespace {

void import_dense(Call& call) {
  const int64_t units = call.integer("units");
  const Value kernel = call.weight("kernel", {kAnyExtent, units});
  const Value x = with_extent(call.float_input(), -1, kernel.extent(0),
                              "the input's features and those that the weights expect");
  call.add_output(
      activate(call, plus_bias(matmul(x, kernel), call.optional_weight("bias", {units}))));
}

void import_einsum_dense(Call& call) {
  call.ignore("output_shape bias_axes");  // the weights' shapes show them
  const Value kernel = call.weight("kernel", call.stored_extents("kernel"));
  const Value y = einsum(call["equation"].text(), {call.float_input(), kernel});
  call.add_output(
      activate(call, plus_bias(y, call.optional_weight("bias", call.stored_extents("bias")))));
}

Slots einsum_dense_slots(const Data& config) {
  return config["bias_axes"].is_none() ? Slots{{"kernel"}} : Slots{{"kernel"}, {"bias"}};
}

Value differs_from(Value x, double value) {
  return map(x, [&](Scalar v) { return v.apply(ScalarOp::kEqual, value).apply(ScalarOp::kNot); });
}

void import_embedding(Call& call) {
  call.ignore("sparse");
  const Value table =
      call.weight("embeddings", {call.integer("input_dim"), call.integer("output_dim")});
  const Value x = call.input();
  const Value indices = x.type() == DType::kI64 ? x : cast(x, DType::kI32);
  call.add_output(take(table, indices, 0),
                  call.flag("mask_zero") ? std::optional(differs_from(x, 0)) : std::nullopt);
}

void import_masking(Call& call) {
  const Value x = call.float_input();
  const int last = checked_axis(-1, x.rank());
  const Value counts =
      reduce(differs_from(x, call.real("mask_value", 0)), Reduce::Kind::kMax, {last});
  call.add_output(choose(counts, x, call.builder().scalar(0, x.type())), squeeze(counts, {last}));
}

void import_identity(Call& call) {
  call.ignore_all();
  for (const Operand& x : call.inputs()) call.add_output(x.value);
}

void import_noise(Call& call) {
  if (call.real("rate", call.real("stddev", 1)) != 0) refuse_if_training(call);
  import_identity(call);
}

void import_layer_scale(Call& call) {
  call.ignore("init_values");
  call.add_output(call.float_input() * call.weight("gamma", {call.integer("projection_dim")}));
}

const Layer& wrapped_layer(Call& call) {
  const Layer* inner = call.layer().child("layer");
  if (inner == nullptr) fail("it wraps no layer");
  return *inner;
}

// Training has already divided the stored kernel by its norm.
void import_spectral_norm(Call& call) {
  call.ignore("power_iterations");
  const Operands y =
      call.services().run_child(wrapped_layer(call), plain_invocation(1), {{call.input()}});
  call.add_output(y.front().value);
}

void import_time_distributed(Call& call) {
  const Operands inputs = call.inputs();
  const Shape batch = subshape(inputs.front().value.shape(), 0, 2);
  Operands frames;
  for (const Operand& x : inputs) {
    for (const int axis : {0, 1}) {
      call.builder().require_equal(x.value.extent(axis), batch[axis],
                                   "the inputs' batches and frames");
    }
    frames.push_back({joined_batch(x.value, 2)});
    if (x.mask) frames.back().mask = joined_batch(*x.mask, 2);
  }
  const std::optional<Value> given_mask = inputs.front().mask;
  for (const Operand& y :
       call.services().run_child(wrapped_layer(call), plain_invocation(frames.size()), frames)) {
    std::optional<Value> mask = mask_after_steps(call, given_mask);
    if (y.mask && !call.is_keras3()) {
      mask = parted_batch(*y.mask, batch);
    } else if (mask && !call.is_keras3()) {
      mask = reduce(*mask, Reduce::Kind::kMax, axis_range(2, mask->rank()), false);
    }
    call.add_output(parted_batch(y.value, batch), mask);
  }
}

constexpr auto kLayers = std::to_array<LayerEntry>({
    {"Dense", import_dense, [](const Data& config) { return with_bias({{"kernel"}}, config); },
     Masks::kKept},
    {"EinsumDense", import_einsum_dense, einsum_dense_slots},
    {"Embedding", import_embedding, [](const Data&) { return Slots{{"embeddings"}}; }},
    {"Masking", import_masking},
    {"Identity ActivityRegularization Layer", import_identity, nullptr, Masks::kKept},
    {"Dropout SpatialDropout1D SpatialDropout2D SpatialDropout3D AlphaDropout GaussianDropout "
     "GaussianNoise StochasticDepth",
     import_noise, nullptr, Masks::kKept},
    {"LayerScale", import_layer_scale, [](const Data&) { return Slots{{"gamma"}}; }},
    {"SpectralNormalization", import_spectral_norm},
    {"TimeDistributed", import_time_distributed},
});

}  // namespace

LayerList core_layers() { return kLayers; }

}  // namespace cuboid::importer::keras
