#include "import/keras/activation.hpp"

#include <algorithm>
#include <array>

#include "import/common/activations.hpp"
#include "import/common/contraction.hpp"
#include "import/common/layout.hpp"

namespace cuboid::importer::keras {
namespace {

using enum ScalarOp;

// Rules a score out, and still fits in FP16.
constexpr double kVeryNegative = -30000;

struct Elementwise {
  std::string_view name;
  Scalar (*formula)(Scalar);
};

// "early_hard_sigmoid" and "gelu_by_tanh" are our own names.
constexpr auto kElementwise = std::to_array<Elementwise>({
    {"linear", [](Scalar x) { return x; }},
    {"relu", relu},
    {"relu6", [](Scalar x) { return clamp(x, 0, 6); }},
    {"leaky_relu", [](Scalar x) { return leaky_relu(x, x.number(0.2)); }},
    {"elu", [](Scalar x) { return elu(x, 1); }},
    {"celu", [](Scalar x) { return elu(x, 1); }},
    {"selu", [](Scalar x) { return elu(x, 1.6732632423543772) * 1.0507009873554805; }},
    {"gelu", gelu},
    {"gelu_by_tanh", gelu_by_tanh},
    {"sigmoid", [](Scalar x) { return x.apply(kSigmoid); }},
    {"hard_sigmoid", [](Scalar x) { return hard_sigmoid(x, 1.0 / 6, 0.5); }},
    {"early_hard_sigmoid", [](Scalar x) { return hard_sigmoid(x, 0.2, 0.5); }},
    {"sparse_sigmoid", [](Scalar x) { return hard_sigmoid(x, 0.5, 0.5); }},
    {"log_sigmoid", [](Scalar x) { return -(-x).apply(kSoftplus); }},
    {"silu", [](Scalar x) { return swish(x, 1); }},
    {"swish", [](Scalar x) { return swish(x, 1); }},
    {"hard_silu", hard_swish},
    {"hard_swish", hard_swish},
    {"mish", mish},
    {"tanh", [](Scalar x) { return x.apply(kTanh); }},
    {"hard_tanh", [](Scalar x) { return clamp(x, -1, 1); }},
    {"tanh_shrink", [](Scalar x) { return x - x.apply(kTanh); }},
    {"softplus", [](Scalar x) { return x.apply(kSoftplus); }},
    {"softsign", softsign},
    {"sparse_plus", [](Scalar x) { return (x < 1).select(power(relu(x + 1), 2) * 0.25, x); }},
    {"exponential", [](Scalar x) { return x.apply(kExp); }},
});

struct Composite {
  std::string_view name;
  Value (*apply)(Value);
};

constexpr auto kComposites = std::to_array<Composite>({
    {"softmax", [](Value x) { return softmax_over(x, {checked_axis(-1, x.rank())}); }},
    {"log_softmax", [](Value x) { return softmax_over(x, {checked_axis(-1, x.rank())}, true); }},
    {"glu", [](Value x) { return gated_linear(x, -1); }},
    {"soft_shrink", [](Value x) { return soft_shrink(x, 0.5); }},
    {"hard_shrink", [](Value x) { return hard_shrink(x, 0.5); }},
    {"squareplus", [](Value x) { return square_plus(x, 4); }},
});

// In a Keras 2 file, any other name is that of the author's own function.
constexpr std::string_view kOfKeras2 =
    "linear relu relu6 leaky_relu elu selu gelu sigmoid hard_sigmoid silu swish mish tanh softplus "
    "softsign exponential softmax log_softmax";

[[noreturn]] void refuse_custom(const Data& name) {
  refuse(text("its activation {} is a custom function, whose code is not in the file, or one that "
              "cuboid lacks",
              name.is_text() ? name.describe() : "lambda"),
         "write the model as a SavedModel with model.export(), and give that folder");
}

// The name in the tables above, of a setting that is a name or a function.
std::string name_of_activation(const Data& setting, Dialect dialect) {
  const Data& given = setting.is_dict() ? setting["config"] : setting;
  if (!given.is_text()) refuse_custom(given);
  const std::string& name = given.text();
  if (dialect != Dialect::kKeras3) {
    if (std::ranges::count(split_text(kOfKeras2, ' '), name) == 0) refuse_custom(given);
    return name == "hard_sigmoid" ? "early_hard_sigmoid" : name;
  }
  if (setting.is_dict()) {
    const std::string module = setting["module"].is_text() ? setting["module"].text() : "";
    if (!module.starts_with("keras.")) refuse_custom(given);
    if (name == "gelu" && module.starts_with("keras.ops")) return "gelu_by_tanh";
  }
  if (std::ranges::count(kElementwise, name, &Elementwise::name) == 0 &&
      std::ranges::count(kComposites, name, &Composite::name) == 0) {
    refuse_custom(given);
  }
  return name;
}

}  // namespace

Value activate_by_name(std::string_view name, Value x) {
  for (const Elementwise& activation : kElementwise) {
    if (activation.name == name) return map(x, activation.formula);
  }
  const auto composite = std::ranges::find(kComposites, name, &Composite::name);
  expect(composite != kComposites.end(), "the activation is in a table");
  return composite->apply(x);
}

Value activate(Call& call, Value x, std::string_view key, std::string_view fallback) {
  if (const Layer* layer = call.layer().child(key)) {
    return call.services().run_child(*layer, plain_invocation(1), {{x}}).front().value;
  }
  if (call.has(key)) return activate_by_name(name_of_activation(call[key], call.dialect()), x);
  return call.layer().config.has(key) ? x : activate_by_name(fallback, x);
}

void check_activations(const Layer& layer, Dialect dialect) {
  for (const std::string_view key : {"activation", "recurrent_activation"}) {
    if (!layer.config[key].is_none()) name_of_activation(layer.config[key], dialect);
  }
}

Value general_relu(Call& call, Value x) {
  const double slope = call.real("negative_slope", 0);
  const double threshold = call.real("threshold", 0);
  const Data& limit = call["max_value"];
  return map(x, [&](Scalar v) {
    if (slope != 0 && threshold == 0 && limit.is_none()) return leaky_relu(v, v.number(slope));
    Scalar y = threshold == 0 ? relu(v) : thresholded_relu(v, threshold);
    if (!limit.is_none())
      y = threshold < 0 ? clamp(y, 0, limit.real()) : y.apply(kMin, limit.real());
    return slope == 0 ? y : y - (relu(v.number(threshold) - v) * slope);
  });
}

Value softmax_over(Value x, std::vector<int> axes, bool logarithm) {
  if (axes.size() == 1) return x.builder().add(Softmax{axes.front(), logarithm}, {x});
  const Value shifted = x - reduce(x, Reduce::Kind::kMax, axes);
  const Value powers = unary(kExp, shifted);
  const Value total = reduce(powers, Reduce::Kind::kSum, std::move(axes));
  return logarithm ? shifted - unary(kLog, total) : powers / total;
}

Value masked_softmax(Value x, const std::optional<Value>& mask, const std::vector<int>& axes) {
  if (!mask) return softmax_over(x, axes);
  const auto rule_out = [](Scalar counts, Scalar v) {
    return counts.select(v, v.number(kVeryNegative));
  };
  return softmax_over(map(*mask, x, rule_out), axes);
}

Value gated_linear(Value x, int64_t axis) {
  const int along = checked_axis(axis, x.rank());
  const Dim half = floor_div(x.extent(along), 2);
  const std::vector<Value> halves = split(x, along, {half, half});
  return halves[0] * unary(kSigmoid, halves[1]);
}

Value soft_shrink(Value x, double threshold) {
  return map(x, [&](Scalar v) { return v - clamp(v, -threshold, threshold); });
}

Value hard_shrink(Value x, double threshold) {
  return map(x, [&](Scalar v) { return (abs(v) > threshold).select(v, v.number(0)); });
}

Value square_plus(Value x, double b) {
  return map(x, [&](Scalar v) { return (v + sqrt((v * v) + b)) * 0.5; });
}

}  // namespace cuboid::importer::keras
