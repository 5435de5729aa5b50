#include "import/common/builder.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "import/common/run_facts.hpp"
#include "import/common/symbolic.hpp"
#include "ir/op_traits.hpp"
#include "reference/evaluate.hpp"

namespace cuboid::importer {
namespace {

constexpr double kLargestTensorBytes = 0x1p40;

// Within the FoldBudget, a fold may make something this small, or no larger than its inputs. Beyond
// that it may grow to kLargestGrownElements, until all folds together have used up the budget.
constexpr int64_t kSmallElements = 4096;
constexpr int64_t kLargestGrownElements = int64_t{1} << 21;
constexpr int64_t kLargestIndexGrid = int64_t{1} << 16;
constexpr size_t kGrowthBudgetBytes = size_t{1} << 29;

void refuse_huge(const GraphBuilder& builder, const TensorType& type) {
  auto bytes = static_cast<double>(size_bytes(type.element));
  for (const Dim& extent : type.shape) {
    if (extent.is_constant()) bytes *= static_cast<double>(extent.value());
  }
  if (bytes > kLargestTensorBytes) {
    refuse(text("its result {} would take {}, and the limit is {}", builder.describe(type.shape),
                byte_size_text(bytes), byte_size_text(kLargestTensorBytes)),
           "check the sizes that the model gives this node");
  }
}

}  // namespace

DType Value::type() const { return builder_->graph().type(id_).element; }
Shape Value::shape() const { return builder_->graph().shape(id_); }
int Value::rank() const { return builder_->graph().type(id_).rank(); }
std::optional<Ratios> Value::ratios() const { return builder_->ratios(id_); }

Dim Value::extent(int axis) const {
  const int position = axis < 0 ? axis + rank() : axis;
  if (position < 0 || position >= rank()) fail("{} has too few axes", to_text());
  return builder_->graph().shape(id_)[position];
}

std::optional<Tensor> Value::constant() const {
  const Tensor* tensor = builder_->graph().constant(id_);
  return tensor != nullptr ? std::optional(*tensor) : std::nullopt;
}

std::string Value::to_text() const {
  return text("{}{}", name_of(type()), builder_->describe(shape()));
}

GraphBuilder::GraphBuilder() : run_facts_(std::make_shared<RunFacts>()) {}

std::string GraphBuilder::describe(const Dim& dim) const {
  return dim.to_text(graph_.signature().symbols);
}

std::string GraphBuilder::describe(const Shape& shape) const {
  return to_text(shape, graph_.signature().symbols);
}

void GraphBuilder::set_origin(std::string node, std::string op) {
  node_ = std::move(node);
  op_ = std::move(op);
  precision_.reset();
}

std::string GraphBuilder::origin_text() const { return text("node \"{}\" ({})", node_, op_); }

Value GraphBuilder::add(Op op, const std::vector<Value>& inputs) {
  return add_with_all_outputs(std::move(op), inputs).front();
}

std::vector<Value> GraphBuilder::add_with_all_outputs(Op op, const std::vector<Value>& inputs) {
  std::vector<ValueId> ids;
  for (const Value& input : inputs) ids.push_back(input.id());
  const ValueId first = graph_.add(std::move(op), std::move(ids), {{node_}, precision_});
  refuse_huge(*this, graph_.type(first));
  const Node node = graph_.producer(first);

  std::vector<Value> results;
  if (should_fold(node)) {
    std::vector<Tensor> operands;
    for (const Value& input : inputs) operands.push_back(*input.constant());
    for (Tensor& result : reference::evaluate_node(graph_, node, operands)) {
      folds_.spend(result.bytes());
      results.push_back(constant(std::move(result)));
    }
    return results;
  }
  for (const ValueId output : node.outputs) results.emplace_back(*this, output);
  const auto is_symbolic = [&](ValueId input) { return ratios_.contains(input); };
  if (std::any_of(node.inputs.begin(), node.inputs.end(), is_symbolic)) {
    if (const auto ratios = evaluate_symbolically(*this, node)) {
      results.front() = from_ratios(*ratios, results.front());
    }
  }
  return results;
}

bool GraphBuilder::should_fold(const Node& node) const {
  if (node.as<Quantize>() != nullptr || node.as<Dequantize>() != nullptr) return false;
  if (!has_constant_attributes(node.op) || node.as<Plugin>() != nullptr) return false;
  int64_t input_elements = 0;
  for (const ValueId input : node.inputs) {
    const Tensor* tensor = graph_.constant(input);
    if (tensor == nullptr) return false;
    input_elements += tensor->count();
  }
  const Shape& shape = graph_.shape(node.outputs.front());
  if (!is_static(shape)) return false;
  const int64_t elements = element_count(shape).value();
  if (!folds_.allows(elements)) return false;
  if (has_role(node, kHeavy)) return std::max(elements, input_elements) <= kSmallElements;
  if (elements <= kSmallElements) return true;
  // A grid of indices mostly stands for a slice, and is then never needed.
  if (graph_.type(node.outputs.front()).element == DType::kI64 && elements > kLargestIndexGrid &&
      elements > input_elements)
    return false;
  // Weights are always rearranged; a Concat that repeats its input is growth.
  if (elements <= input_elements && node.as<Concat>() == nullptr) return true;
  return elements <= kLargestGrownElements && folds_.spent_bytes() < kGrowthBudgetBytes;
}

Value GraphBuilder::from_ratios(const Ratios& ratios, Value computed) {
  const DType type = computed.type();
  const Extents extents = evaluate(computed.shape(), {});
  if (std::all_of(ratios.begin(), ratios.end(), [](const Ratio& r) { return r.is_constant(); })) {
    Tensor tensor(type, extents);
    for (int64_t i = 0; i < tensor.count(); ++i) {
      if (ratios[i].is_whole()) {
        tensor.set_integer(i, ratios[i].numerator.value());
      } else {
        tensor.set_real(i, ratios[i].real());
      }
    }
    return constant(std::move(tensor));
  }
  if (type == DType::kI64) {
    std::vector<Dim> values;
    for (const Ratio& ratio : ratios) values.push_back(ratio.numerator);
    return dim_values(values, extents);
  }
  ratios_[computed.id()] = ratios;
  return computed;
}

Value GraphBuilder::constant(Tensor tensor) {
  folds_.add_weight(tensor.bytes());
  return {*this, graph_.add_constant(std::move(tensor))};
}

Value GraphBuilder::scalar(double value, DType type) {
  return constant(Tensor::of_reals(type, {}, std::array{value}));
}

Value GraphBuilder::dim_values(const std::vector<Dim>& values, Extents extents) {
  if (is_static(values)) {
    return constant(Tensor::of_integers(DType::kI64, std::move(extents), evaluate(values, {})));
  }
  const ValueId id = graph_.add(DimValues{std::move(extents), values}, {}, {.names = {node_}});
  Ratios& ratios = ratios_[id];
  for (const Dim& value : values) ratios.push_back({value});
  return {*this, id};
}

std::optional<Ratios> GraphBuilder::ratios(ValueId value) const {
  if (const auto found = ratios_.find(value); found != ratios_.end()) return found->second;
  const Tensor* tensor = graph_.constant(value);
  if (tensor == nullptr || tensor->count() > kSmallElements) return std::nullopt;
  Ratios ratios;
  for (int64_t i = 0; i < tensor->count(); ++i) {
    const auto ratio = is_float(tensor->type()) ? plainest_ratio(tensor->real(i), tensor->type())
                                                : Ratio{tensor->integer(i)};
    if (!ratio) return std::nullopt;
    ratios.push_back(*ratio);
  }
  return ratios;
}

void GraphBuilder::require_equal(const Dim& left, const Dim& right, std::string_view what) {
  if (left == right) return;
  if ((left - right).is_constant()) {
    fail("{} must be equal, but are {} and {}", what, describe(left), describe(right));
  }
  graph_.require({left, Requirement::Relation::kEqual, right,
                  text("{}: {} must be equal", origin_text(), what)});
}

void GraphBuilder::require_at_least(const Dim& left, const Dim& right, std::string_view what) {
  if (is_known_at_least(left, right)) return;
  if (const auto most = (left - right).upper_bound(); most && *most < 0) {
    fail("{} is {}, but must be at least {}", what, describe(left), describe(right));
  }
  graph_.require({left, Requirement::Relation::kAtLeast, right,
                  text("{}: {} is too small", origin_text(), what)});
}

bool GraphBuilder::is_known_at_least(const Dim& left, const Dim& right) const {
  if (left.is_constant() && right.is_constant()) return left.value() >= right.value();
  const auto is_never_negative = [](const Dim& dim) { return dim.lower_bound().value_or(-1) >= 0; };
  const Dim excess = left - right;
  if (is_never_negative(excess)) return true;
  if (run_facts_->is_counted(excess)) return false;  // a fact may hold in one branch only
  // Only the latest are tried, so that import takes time in step with the node count.
  constexpr ptrdiff_t kMostTried = 64;
  const std::vector<Requirement>& known = graph_.signature().requirements;
  return std::any_of(known.end() - std::min(kMostTried, std::ssize(known)), known.end(),
                     [&](const Requirement& fact) {
                       return is_never_negative(excess - (fact.left - fact.right));
                     });
}

Dim GraphBuilder::smaller(const Dim& a, const Dim& b) const {
  if (is_known_at_least(b, a)) return a;
  return is_known_at_least(a, b) ? b : min(a, b);
}

Dim GraphBuilder::larger(const Dim& a, const Dim& b) const {
  if (is_known_at_least(a, b)) return a;
  return is_known_at_least(b, a) ? b : max(a, b);
}

bool GraphBuilder::assume_at_least(const Dim& dim, int64_t bound) {
  if (is_known_at_least(dim, bound)) return true;
  if (dim.is_constant() || run_facts_->is_counted(dim)) return false;

  // Round and odd sizes, first the same for every symbol and then mixed.
  constexpr std::array<int64_t, 7> kOrdinary = {64, 97, 224, 131, 420, 75, 256};
  std::vector<int64_t> symbols(graph_.signature().symbols.size());
  for (size_t stride = 0; stride < 3; ++stride) {
    for (size_t first = 0; first < kOrdinary.size(); ++first) {
      for (size_t i = 0; i < symbols.size(); ++i) {
        symbols[i] = kOrdinary[(first + (i * stride)) % kOrdinary.size()];
      }
      try {
        if (dim.evaluate(symbols) < bound) return false;
      } catch (const Error&) {
        return false;  // a division by zero or an overflow says nothing of the sign
      }
    }
  }
  require_at_least(dim, bound, "a size computed from the input's shape");
  return true;
}

}  // namespace cuboid::importer
