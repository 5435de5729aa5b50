#include "import/tensorflow/patterns.hpp"

#include <algorithm>

#include "import/common/layout.hpp"

namespace cuboid::importer::tensorflow {
namespace {

// Repeats each element along `axis`, in the same Resize that did so along earlier axes.
Value upsampled(Value x, int axis, int64_t factor) {
  Resize resize{.interpolation = Interpolation::kNearest,
                .coordinates = Resize::Coordinates::kAsymmetric,
                .rounding = Resize::Rounding::kFloor};
  const Dim extent = x.extent(axis) * factor;
  const Node node = producer_of(x);
  if (const auto* earlier = node.as<Resize>();
      earlier != nullptr && earlier->interpolation == resize.interpolation &&
      earlier->coordinates == resize.coordinates && earlier->rounding == resize.rounding &&
      earlier->axes.back().axis < axis) {
    resize = *earlier;
    x = *x.source_through<Resize>();
  }
  resize.axes.push_back({axis, extent});
  return x.builder().add(resize, {x});
}

Value before_spreading(Value x) {
  while (true) {
    auto source = x.source_through<Expand>();
    if (!source) source = x.source_through<Reshape>();
    if (!source) return x;
    x = *source;
  }
}

}  // namespace

Node producer_of(Value x) { return x.builder().graph().producer(x.id()); }

std::optional<Value> fill_of(Value x) {
  if (x.rank() == 0) return std::nullopt;
  x = before_spreading(x);
  const std::optional<Tensor> tensor = x.constant();
  if (!tensor || tensor->count() == 0) return std::nullopt;
  const std::string_view bytes = tensor->bytes().chars();
  const auto width = static_cast<size_t>(size_bytes(x.type()));
  if (bytes.substr(width) != bytes.substr(0, bytes.size() - width)) return std::nullopt;
  return x.builder().constant(Tensor(x.type(), {}, Bytes::copy_of(bytes.data(), width)));
}

bool is_filled_with_dim(Value x, const Dim& value) {
  const std::optional<Ratios> ratios = before_spreading(x).ratios();
  return ratios && std::ranges::all_of(*ratios, [&](const Ratio& ratio) {
           return ratio.is_whole() && ratio.numerator == value;
         });
}

std::optional<Value> transpose_as_stack(Value x, const std::vector<int>& permutation) {
  const Node node = producer_of(x);
  const auto* op = node.as<Concat>();
  if (op == nullptr) return std::nullopt;
  const auto target =
      static_cast<int>(std::ranges::find(permutation, op->axis) - permutation.begin());
  std::vector<int> others = permutation;
  others.erase(others.begin() + target);
  if (!std::ranges::is_sorted(others)) return std::nullopt;
  std::vector<Value> parts;
  for (const ValueId input : node.inputs) {
    const Value part(x.builder(), input);
    if (part.extent(op->axis) != Dim(1)) return std::nullopt;
    parts.push_back(unsqueeze(squeeze(part, {op->axis}), {target}));
  }
  return concat(parts, target);
}

std::optional<Value> concat_as_upsampling(const std::vector<Value>& parts, int axis) {
  const std::optional<Value> x = parts.front().source_through<Slice>();
  if (!x || !x->extent(axis).is_constant() || x->extent(axis).value() == 0) return std::nullopt;
  const int64_t factor = std::ssize(parts) / x->extent(axis).value();
  if (factor * x->extent(axis).value() != std::ssize(parts)) return std::nullopt;
  for (int64_t i = 0; i < std::ssize(parts); ++i) {
    const Node node = producer_of(parts[i]);
    const auto* op = node.as<Slice>();
    if (op == nullptr || node.inputs.front() != x->id()) return std::nullopt;
    for (int k = 0; k < x->rank(); ++k) {
      const Slice::Range& range = op->ranges[k];
      if (range.step != 1 || range.start != Dim(k == axis ? i / factor : 0) ||
          range.count != (k == axis ? Dim(1) : x->extent(k))) {
        return std::nullopt;
      }
    }
  }
  if (factor == 1) return x;
  return is_float(x->type()) ? std::optional(upsampled(*x, axis, factor)) : std::nullopt;
}

std::optional<Value> reshape_as_upsampling(Value x, const Shape& shape) {
  const std::optional<Value> narrow = x.source_through<Expand>();
  if (!narrow || !is_float(x.type()) || x.rank() != std::ssize(shape) + 1) return std::nullopt;
  for (int axis = 0; axis + 1 < x.rank(); ++axis) {
    const Dim factor = x.extent(axis + 1);
    if (narrow->extent(axis + 1) != Dim(1) || !factor.is_constant() || factor.value() < 2) continue;
    Shape plain = narrow->shape();
    plain.erase(plain.begin() + axis + 1);
    Shape repeated = plain;
    repeated[axis] = repeated[axis] * factor;
    Shape stretched = narrow->shape();
    stretched[axis + 1] = factor;
    if (repeated != shape || stretched != x.shape() || plain[axis] == Dim(1)) continue;
    return upsampled(reshape(*narrow, plain), axis, factor.value());
  }
  return std::nullopt;
}

}  // namespace cuboid::importer::tensorflow
