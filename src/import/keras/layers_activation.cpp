#include <array>

#include "import/common/activations.hpp"
#include "import/common/layout.hpp"
#include "import/keras/activation.hpp"
#include "import/keras/arrays.hpp"
#include "import/keras/layer_table.hpp"

namespace cuboid::importer::keras {
namespace {

void import_activation(Call& call) { call.add_output(activate(call, call.float_input())); }

void import_relu(Call& call) { call.add_output(general_relu(call, call.float_input())); }

void import_leaky_relu(Call& call) {
  const double slope = call.real("negative_slope", call.real("alpha", 0.3));
  call.add_output(
      map(call.float_input(), [&](Scalar x) { return leaky_relu(x, x.number(slope)); }));
}

void import_prelu(Call& call) {
  call.ignore("shared_axes");
  const Value x = call.float_input();
  const Value slopes = call.weight("alpha", Extents(std::max(x.rank() - 1, 0), kAnyExtent));
  call.add_output(map(x, slopes, leaky_relu));
}

void import_elu(Call& call) {
  const double alpha = call.real("alpha", 1);
  call.add_output(map(call.float_input(), [&](Scalar x) { return elu(x, alpha); }));
}

void import_thresholded_relu(Call& call) {
  const double theta = call.real("theta", 1);
  call.add_output(map(call.float_input(), [&](Scalar x) { return thresholded_relu(x, theta); }));
}

void import_softmax(Call& call) {
  call.ignore("robust_masking");
  const Value x = call.float_input();
  // An axis of None is all of them in Keras 3, and the last in Keras 2.
  const bool names_axes = call.has("axis") || (call.is_keras3() && call.layer().config.has("axis"));
  const auto axes =
      names_axes ? axes_of(call, "axis", x.rank()) : std::vector{checked_axis(-1, x.rank())};
  const std::optional<Value> mask = call.mask();
  const Value y = masked_softmax(x, mask, axes);
  call.add_output(mask && call.is_keras3() ? y * cast(*mask, y.type()) : y);
}

constexpr auto kLayers = std::to_array<LayerEntry>({
    {"Activation", import_activation, nullptr, Masks::kKept},
    {"ELU", import_elu, nullptr, Masks::kKept},
    {"LeakyReLU", import_leaky_relu, nullptr, Masks::kKept},
    {"PReLU", import_prelu, [](const Data&) { return Slots{{"alpha"}}; }, Masks::kKept},
    {"ReLU", import_relu, nullptr, Masks::kKept},
    {"Softmax", import_softmax, nullptr, Masks::kKept, "inputs mask"},
    {"ThresholdedReLU", import_thresholded_relu, nullptr, Masks::kKept},
});

}  // namespace

LayerList activation_layers() { return kLayers; }

}  // namespace cuboid::importer::keras
