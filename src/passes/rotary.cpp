// Rotary positions make each feature of a head from itself and one partner. Models spell that with
// up to twenty slices, joins and products; here it is one Gather of the partners, and a Map.
//
// The spelling is linear, so running it on features that are 0 or 1 gives the Map's two tables.
#include <algorithm>
#include <map>
#include <set>

#include "ir/op_traits.hpp"
#include "passes/rules.hpp"

namespace cuboid::passes {
namespace {

constexpr int kMostDepth = 16;
constexpr int64_t kMostFeatures = 4096;

// A value's first axes are its rows, and the others its features. For each of those, in order, the
// features of the source that it is made from.
using Reads = std::vector<std::set<int64_t>>;

// A value whose rows are each a linear function of one row of a source.
struct Mixture {
  ValueId source = 0;  // without its Reshapes
  Shape source_rows;
  int64_t source_width = 0;
  Shape first_row;
  Reads reads;
  std::vector<ValueId> mixed;  // its node's inputs that are mixtures too; none for a source

  bool has_rows_of(const Mixture& other) const {
    return source == other.source && source_rows == other.source_rows &&
           first_row == other.first_row;
  }
};

// Whether the result is a sum of the chosen operands, each times something that is none of them.
bool is_linear(const Expr& expr, const std::vector<bool>& is_chosen) {
  using enum ScalarOp;
  std::vector<bool> varies;
  for (const Instruction& step : expr.code) {
    const auto arguments = std::span(step.arguments).first(arity(step.op));
    const auto count = std::ranges::count_if(arguments, [&](int each) { return varies[each]; });
    const bool stays_linear = step.op == kNeg || (step.op == kMul && count == 1) ||
                              ((step.op == kAdd || step.op == kSub) && count == 2) ||
                              (step.op == kCast && is_float(step.type));
    if (count > 0 && !stays_linear) return false;
    varies.push_back(count > 0 || (step.op == kOperand && is_chosen[step.integer]));
  }
  return varies.back();
}

// Adds to `all`, of extents `to`, what each feature reads at start + position * step of `part`.
void add_reads(Reads& all, const Extents& to, const Reads& part, const Extents& from,
               const Extents& starts, const Extents& steps) {
  for (int64_t feature = 0; feature < std::ssize(all); ++feature) {
    int64_t rest = feature;
    int64_t at = 0;
    int64_t stride = 1;
    bool is_inside = true;
    for (size_t axis = to.size(); axis-- > 0;) {
      const int64_t position = starts[axis] + (rest % to[axis] * steps[axis]);
      is_inside = is_inside && position >= 0 && position < from[axis];
      at += position * stride;
      stride *= from[axis];
      rest /= to[axis];
    }
    if (is_inside) all[feature].insert(part[at].begin(), part[at].end());
  }
}

class Rotation {
 public:
  Rotation(Rewriter& edit, int row_rank)
      : edit_(edit), row_rank_(row_rank), tables_vary_(row_rank, false) {}

  std::optional<ValueId> rewritten(ValueId value) {
    const Mixture* whole = mixture_of(value, 0);
    if (whole == nullptr || whole->mixed.empty()) return std::nullopt;
    int64_t first = whole->source_width;
    for (const std::set<int64_t>& reads : whole->reads) first = std::min(first, *reads.begin());
    const std::optional<Extents> partners = partners_of(*whole, first);
    if (!partners) return std::nullopt;

    Slice own;
    for (int axis = 0; axis < row_rank_; ++axis)
      own.ranges.push_back({whole->first_row[axis], edit_.shape(value)[axis]});
    own.ranges.push_back({first, std::ssize(*partners)});
    const std::vector<ValueId> tables = {probed(value, *whole, first, *partners, false),
                                         probed(value, *whole, first, *partners, true)};
    const ValueId source =
        edit_.reshape(whole->source, with_features(whole->source_rows, whole->source_width));
    const ValueId x = edit_.add(own, {source}, origin_);
    return edit_.reshape(add_products(x, *partners, tables), edit_.shape(value), origin_);
  }

 private:
  Shape rows_of(ValueId value) const {
    return {edit_.shape(value).begin(), edit_.shape(value).begin() + row_rank_};
  }
  Shape features_of(ValueId value) const {
    return {edit_.shape(value).begin() + row_rank_, edit_.shape(value).end()};
  }
  Extents extents_of(ValueId value) const { return evaluate(features_of(value), {}); }
  static Shape with_features(Shape rows, int64_t width) {
    rows.emplace_back(width);
    return rows;
  }
  // Of a value that is the same in every row.
  Extents one_row(int64_t width) const {
    Extents extents(row_rank_, 1);
    extents.push_back(width);
    return extents;
  }

  // ---- What is made from what ----

  const Mixture* mixture_of(ValueId value, int depth) {
    if (const auto found = mixtures_.find(value); found != mixtures_.end()) return &found->second;
    if (edit_.element(value) != DType::kF32 || std::ssize(edit_.shape(value)) < row_rank_ ||
        !is_static(features_of(value)))
      return nullptr;
    const int64_t width = element_count(features_of(value)).value();
    if (width == 0 || width > kMostFeatures) return nullptr;
    std::optional<Mixture> mixture = depth < kMostDepth ? made(value, width, depth) : std::nullopt;
    if (!mixture) {
      mixture = {value, rows_of(value), width, Shape(row_rank_, 0)};
      while (const auto reshape = edit_.producer<Reshape>(mixture->source))
        mixture->source = reshape->inputs[0];
      for (int64_t feature = 0; feature < width; ++feature) mixture->reads.push_back({feature});
    }
    return &(mixtures_[value] = *mixture);
  }

  // The inputs that are no tables.
  std::vector<ValueId> mixed_inputs(const Node& node) const {
    if (node.as<Slice>() != nullptr || node.as<Concat>() != nullptr) return node.inputs;
    if (node.as<Map>() == nullptr && node.as<Reshape>() == nullptr) return {};
    std::vector<ValueId> mixed;
    std::vector<bool> is_mixed;
    for (const ValueId input : node.inputs) {
      is_mixed.push_back(edit_.constant(input) == nullptr &&
                         std::ssize(edit_.shape(input)) >= row_rank_ &&
                         rows_of(input) == rows_of(node.outputs[0]));
      if (is_mixed.back()) mixed.push_back(input);
    }
    if (node.as<Map>() != nullptr && !is_linear(node.as<Map>()->expr, is_mixed)) return {};
    return mixed;
  }

  std::optional<Mixture> made(ValueId value, int64_t width, int depth) {
    const Node& node = edit_.graph().producer(value);
    const std::vector<ValueId> mixed = mixed_inputs(node);
    const Extents extents = extents_of(value);
    std::optional<Mixture> whole;
    Dim joined = 0;  // of a Concat's axis
    for (const ValueId input : mixed) {
      const Mixture* found = mixture_of(input, depth + 1);
      if (found == nullptr) return std::nullopt;
      Mixture part = *found;
      const Extents from = node.as<Reshape>() != nullptr ? extents : extents_of(input);
      Extents starts(from.size(), 0);
      Extents steps(from.size(), 1);
      if (const auto* slice = node.as<Slice>()) {
        if (!follow(*slice, part.first_row, starts, steps)) return std::nullopt;
      } else if (const auto* concat = node.as<Concat>()) {
        if (concat->axis < row_rank_) {
          part.first_row[concat->axis] = part.first_row[concat->axis] - joined;
        } else {
          starts[concat->axis - row_rank_] = -joined.value();
        }
        joined = joined + edit_.shape(input)[concat->axis];
      } else {
        std::ranges::transform(from, steps.begin(), [](int64_t n) { return n == 1 ? 0 : 1; });
      }
      if (!whole) {
        whole = part;
        whole->reads = Reads(width);
        whole->mixed = mixed;
      }
      if (!whole->has_rows_of(part)) return std::nullopt;
      add_reads(whole->reads, extents, part.reads, from, starts, steps);
    }
    const auto is_wide = [](const std::set<int64_t>& reads) { return reads.size() > 2; };
    if (!whole || std::ranges::any_of(whole->reads, is_wide)) return std::nullopt;
    note_what_varies(node, mixed);
    return whole;
  }

  bool follow(const Slice& slice, Shape& first_row, Extents& starts, Extents& steps) const {
    for (int axis = 0; axis < std::ssize(slice.ranges); ++axis) {
      const Slice::Range& range = slice.ranges[axis];
      if (axis < row_rank_ ? range.step != 1 : !range.start.is_constant()) return false;
      if (axis < row_rank_) {
        first_row[axis] = first_row[axis] + range.start;
      } else {
        starts[axis - row_rank_] = range.start.value();
        steps[axis - row_rank_] = range.step;
      }
    }
    return true;
  }

  void note_what_varies(const Node& node, const std::vector<ValueId>& mixed) {
    if (const auto* concat = node.as<Concat>(); concat != nullptr && concat->axis < row_rank_)
      tables_vary_[concat->axis] = true;
    for (const ValueId input : node.inputs) {
      if (std::ranges::count(mixed, input) > 0) continue;
      for (int axis = 0; axis < row_rank_; ++axis)
        tables_vary_[axis] = tables_vary_[axis] || edit_.shape(input)[axis] != 1;
    }
  }

  // For each feature, the other one of its pair, or itself. Both count from `first`.
  static std::optional<Extents> partners_of(const Mixture& whole, int64_t first) {
    const int64_t width = std::ssize(whole.reads);
    if (first + width > whole.source_width) return std::nullopt;
    Extents partners;
    bool has_pairs = false;
    for (std::set<int64_t> others : whole.reads) {
      const int64_t own = std::ssize(partners);
      others.erase(first + own);
      partners.push_back(others.empty() ? own : *others.begin() - first);
      if (others.size() > 1 || partners.back() >= width) return std::nullopt;
      has_pairs = has_pairs || !others.empty();
    }
    for (int64_t own = 0; own < width; ++own) {
      if (partners[partners[own]] != own) return std::nullopt;
    }
    return has_pairs ? std::optional(partners) : std::nullopt;
  }

  // ---- The tables ----

  // With one row along each axis where all rows are treated alike.
  Shape narrowed(Shape shape) const {
    for (int axis = 0; axis < row_rank_; ++axis) {
      if (!tables_vary_[axis]) shape[axis] = 1;
    }
    return shape;
  }

  // What `value` is when the later, or else the earlier, feature of each pair is 1 and the other 0.
  ValueId probed(ValueId value, const Mixture& whole, int64_t first, const Extents& partners,
                 bool is_later) {
    Tensor ones(DType::kF32, one_row(whole.source_width));
    for (int64_t own = 0; own < std::ssize(partners); ++own)
      ones.mutable_data<float>()[first + own] = (own > partners[own]) == is_later ? 1 : 0;
    const Expand rows{narrowed(with_features(whole.source_rows, whole.source_width))};
    std::map<ValueId, ValueId> repeats;
    const ValueId table = repeated(value, edit_.add(rows, {edit_.add_constant(ones)}), repeats);
    return edit_.reshape(table, narrowed(with_features(rows_of(value), std::ssize(partners))));
  }

  ValueId repeated(ValueId value, ValueId probe, std::map<ValueId, ValueId>& repeats) {
    if (const auto found = repeats.find(value); found != repeats.end()) return found->second;
    const std::vector<ValueId>& mixed = mixtures_.at(value).mixed;
    const Shape shape = narrowed(edit_.shape(value));
    if (mixed.empty()) return edit_.reshape(probe, shape);
    Node node = edit_.graph().producer(value);
    for (ValueId& input : node.inputs) {
      if (std::ranges::count(mixed, input) > 0) input = repeated(input, probe, repeats);
    }
    origin_.merge(node.origin);
    if (auto* reshape = std::get_if<Reshape>(&node.op)) reshape->shape = shape;
    if (auto* slice = std::get_if<Slice>(&node.op)) {
      for (int axis = 0; axis < row_rank_; ++axis) {
        if (!tables_vary_[axis]) slice->ranges[axis] = {0, 1};
      }
    }
    return repeats[value] = edit_.add(node.op, node.inputs, node.origin);
  }

  // partner * its weight + x * its own. A table holds a feature's own weight where it was 1.
  ValueId add_products(ValueId x, const Extents& partners, const std::vector<ValueId>& tables) {
    using enum ScalarOp;
    const Extents row = one_row(std::ssize(partners));
    Tensor is_later(DType::kBool, row);
    for (int64_t own = 0; own < std::ssize(partners); ++own)
      is_later.set_integer(own, own > partners[own] ? 1 : 0);
    Expr choice;
    const int condition = choice.operand(0, DType::kBool);
    const int chosen = choice.operand(1, DType::kF32);
    choice.apply(kSelect, condition, chosen, choice.operand(2, DType::kF32));
    const ValueId later = edit_.add_constant(is_later);
    const ValueId own = edit_.add(Map{choice}, {later, tables[1], tables[0]}, origin_);
    const ValueId other = edit_.add(Map{choice}, {later, tables[0], tables[1]}, origin_);

    const ValueId indices = edit_.add_constant(Tensor::of_integers(DType::kI32, row, partners));
    const ValueId partner = edit_.add(Gather{row_rank_}, {x, indices}, origin_);
    Expr sum;
    const auto product = [&](int index) {
      const int feature = sum.operand(index, DType::kF32);
      return sum.apply(kMul, feature, sum.operand(index + 1, DType::kF32));
    };
    const int partners_part = product(0);
    sum.apply(kAdd, partners_part, product(2));
    return edit_.add(Map{sum}, {partner, other, x, own}, origin_);
  }

  Rewriter& edit_;
  int row_rank_;
  std::vector<bool> tables_vary_;  // along each axis of the rows
  std::map<ValueId, Mixture> mixtures_;
  Origin origin_;
};

// An attention's queries or keys, through the views that lie after their rotation.
std::optional<ValueId> with_one_rotation(Rewriter& edit, ValueId value, const Dim& head_size) {
  if (edit.uses(value) != 1) return std::nullopt;
  const Node node = edit.graph().producer(value);
  if (has_role(node, kView)) {
    const std::optional<ValueId> input = with_one_rotation(edit, node.inputs[0], head_size);
    return input ? std::optional(edit.add(node.op, {*input}, node.origin)) : std::nullopt;
  }
  const Shape& shape = edit.shape(value);
  Dim features = 1;
  for (int axis = static_cast<int>(shape.size()); axis-- > 0;) {
    features = features * shape[axis];
    if (features == head_size) return Rotation(edit, axis).rewritten(value);
  }
  return std::nullopt;
}

}  // namespace

Replacement recognise_rotations(Rewriter& edit, const Node& node) {
  if (node.as<Attention>() == nullptr) return {};
  const Dim head_size = edit.shape(node.inputs[0]).back();
  std::vector<ValueId> inputs = node.inputs;
  for (ValueId& input : std::span(inputs).first(2))
    input = with_one_rotation(edit, input, head_size).value_or(input);
  if (inputs == node.inputs) return {};
  return {edit.add(node.op, inputs, node.origin)};
}

}  // namespace cuboid::passes
