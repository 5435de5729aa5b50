#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/error.hpp"
#include "reference/elements.hpp"
#include "reference/operations.hpp"
#include "reference/strided.hpp"

namespace cuboid::reference {
namespace {

// Calls visit(i, j) for each element i of `extents`, with the element j of `reduced` that covers
// it.
template <typename Visit>
void for_each_reduced(const Extents& extents, const Extents& reduced, const Visit& visit) {
  const int64_t count = element_count(extents);
  Walk walk(extents, broadcast_strides(reduced));
  for (int64_t i = 0; i < count; ++i, walk.advance()) visit(i, walk.offset());
}

template <typename T>
Tensor reduce(const Reduce& op, const Call& call) {
  const std::vector<T> x = widened<T>(call.inputs[0]);
  std::vector<T> y;
  const auto fold = [&](T identity, T (*combine)(T, T)) {
    y.assign(element_count(call.extents), identity);
    for_each_reduced(call.inputs[0].extents(), call.extents,
                     [&](int64_t i, int64_t j) { y[j] = combine(y[j], x[i]); });
  };
  switch (op.kind) {
    case Reduce::Kind::kSum:
    case Reduce::Kind::kMean:
      fold(0, sum_of<T>);
      break;
    case Reduce::Kind::kMax:
      fold(lowest_of<T>(call.type), max_of<T>);
      break;
    case Reduce::Kind::kMin:
      fold(highest_of<T>(call.type), min_of<T>);
      break;
    case Reduce::Kind::kProduct:
      fold(1, product_of<T>);
      break;
  }
  if (op.kind == Reduce::Kind::kMean && (std::is_floating_point_v<T> || !x.empty())) {
    const size_t count = x.size() / y.size();
    for (T& sum : y) sum /= static_cast<T>(count);
  }
  return narrowed(call.type, call.extents, y);
}

// Shaped as x with extent 1 on the norm's axes; the channels of one group hold equal values.
struct Statistics {
  Extents extents;
  std::vector<double> mean;
  std::vector<double> inverse_deviation;
};

Statistics statistics_of(const Norm& norm, const Extents& extents, const std::vector<double>& x) {
  Extents reduced = extents;
  int64_t population = norm.channel_axis ? norm.group_size : 1;
  for (const int axis : norm.axes) {
    population *= extents[axis];
    reduced[axis] = 1;
  }
  const auto mean_of = [&](const auto& term) {
    std::vector<double> sums(element_count(reduced));
    for_each_reduced(extents, reduced, [&](int64_t i, int64_t j) { sums[j] += term(i, j); });
    if (norm.channel_axis) {
      const AxisSplit split(reduced, *norm.channel_axis);
      for (int64_t line = 0; line < split.lines(); ++line) {
        for (int64_t first = 0; first < split.extent; first += norm.group_size) {
          double total = 0;
          for (int64_t c = 0; c < norm.group_size; ++c) total += sums[split.at(line, first + c)];
          for (int64_t c = 0; c < norm.group_size; ++c) sums[split.at(line, first + c)] = total;
        }
      }
    }
    for (double& sum : sums) sum /= static_cast<double>(population);
    return sums;
  };
  const std::vector<double> mean = mean_of([&](int64_t i, int64_t) { return x[i]; });
  std::vector<double> spread =
      mean_of([&](int64_t i, int64_t j) { return (x[i] - mean[j]) * (x[i] - mean[j]); });
  for (double& value : spread) value = 1 / std::sqrt(value + norm.epsilon);
  return {reduced, mean, spread};
}

// A strict order in which NaN is the largest value.
template <typename T>
bool is_greater(T a, T b) {
  return a > b || (is_nan(a) && !is_nan(b));
}

}  // namespace

Tensor compute(const MatMul& /*op*/, const Call& call) {
  const size_t batch_rank = call.extents.size() - 2;
  const int64_t rows = call.extents[batch_rank];
  const int64_t columns = call.extents.back();
  const int64_t depth = call.inputs[0].extents().back();
  const std::span<const int64_t> batch = std::span(call.extents).first(batch_rank);
  return with_wide_type(call.type, [&]<typename T>(T) {
    const std::vector<T> a = widened<T>(call.inputs[0]);
    const std::vector<T> b = widened<T>(call.inputs[1]);
    std::vector<T> y(element_count(call.extents));
    Walk left(batch, broadcast_strides(call.inputs[0].extents()));
    Walk right(batch, broadcast_strides(call.inputs[1].extents()));
    for (T* sums = y.data(); sums != y.data() + y.size(); left.advance(), right.advance()) {
      for (int64_t row = 0; row < rows; ++row, sums += columns) {
        for (int64_t k = 0; k < depth; ++k) {
          const T factor = a[left.offset() + (row * depth) + k];
          const T* values = &b[right.offset() + (k * columns)];
          for (int64_t i = 0; i < columns; ++i) {
            sums[i] = sum_of(sums[i], product_of(factor, values[i]));
          }
        }
      }
    }
    return narrowed(call.type, call.extents, y);
  });
}

Tensor compute(const Reduce& op, const Call& call) {
  return with_wide_type(call.type, [&]<typename T>(T) { return reduce<T>(op, call); });
}

Tensor compute(const ArgReduce& op, const Call& call) {
  const Tensor& input = call.inputs[0];
  const AxisSplit split(input.extents(), op.axis);
  if (split.extent == 0) {
    fail("axis {} of {} is empty, so it has no extreme element", op.axis, to_text(input.extents()));
  }
  return with_wide_type(input.type(), [&]<typename T>(T) {
    const std::vector<T> x = widened<T>(input);
    const auto beats = [&](T a, T b) {
      return (op.largest ? a > b : a < b) || (is_nan(a) && !is_nan(b));
    };
    std::vector<int64_t> best(split.lines());
    for (int64_t line = 0; line < split.lines(); ++line) {
      for (int64_t i = 1; i < split.extent; ++i) {
        const T value = x[split.at(line, i)];
        const T leader = x[split.at(line, best[line])];
        if (op.last_of_ties ? !beats(leader, value) : beats(value, leader)) best[line] = i;
      }
    }
    return narrowed(DType::kI64, call.extents, best);
  });
}

Tensor compute(const Norm& op, const Call& call) {
  std::vector<double> x = widened<double>(call.inputs[0]);
  const Statistics statistics = statistics_of(op, call.extents, x);
  for_each_reduced(call.extents, statistics.extents, [&](int64_t i, int64_t j) {
    x[i] = (x[i] - statistics.mean[j]) * statistics.inverse_deviation[j];
  });
  return narrowed(call.type, call.extents, x);
}

std::vector<Tensor> compute(const NormCoefficients& op, const Call& call) {
  const Statistics statistics =
      statistics_of(op.norm, call.inputs[0].extents(), widened<double>(call.inputs[0]));
  const bool is_affine = call.inputs.size() == 3;
  const AxisSplit split(call.extents, op.norm.channel_axis.value_or(0));
  std::vector<double> scale = statistics.inverse_deviation;
  std::vector<double> shift(scale.size());
  for (int64_t j = 0; j < std::ssize(scale); ++j) {
    if (is_affine) {
      const int64_t channel = (j / split.inner) % split.extent;
      scale[j] *= call.inputs[1].real(channel);
      shift[j] = call.inputs[2].real(channel);
    }
    // From the rounded scale, so that a large mean cancels as well as it can.
    narrow(call.type, &scale[j], 1);
    shift[j] -= statistics.mean[j] * scale[j];
  }
  return {narrowed(call.type, call.extents, scale), narrowed(call.type, call.extents, shift)};
}

Tensor compute(const Softmax& op, const Call& call) {
  std::vector<double> x = widened<double>(call.inputs[0]);
  const AxisSplit split(call.extents, op.axis);
  for (int64_t line = 0; line < split.lines(); ++line) {
    double peak = -HUGE_VAL;
    for (int64_t i = 0; i < split.extent; ++i) peak = max_of(peak, x[split.at(line, i)]);
    double sum = 0;
    for (int64_t i = 0; i < split.extent; ++i) sum += std::exp(x[split.at(line, i)] - peak);
    for (int64_t i = 0; i < split.extent; ++i) {
      double& value = x[split.at(line, i)];
      value = op.logarithm ? value - peak - std::log(sum) : std::exp(value - peak) / sum;
    }
  }
  return narrowed(call.type, call.extents, x);
}

Tensor compute(const Cumulate& op, const Call& call) {
  const AxisSplit split(call.extents, op.axis);
  const bool is_sum = op.kind == Cumulate::Kind::kSum;
  return with_wide_type(call.type, [&]<typename T>(T) {
    std::vector<T> x = widened<T>(call.inputs[0]);
    for (int64_t line = 0; line < split.lines(); ++line) {
      T running = is_sum ? 0 : 1;
      for (int64_t i = 0; i < split.extent; ++i) {
        T& value = x[split.at(line, op.reverse ? split.extent - 1 - i : i)];
        const T next = is_sum ? sum_of(running, value) : product_of(running, value);
        value = op.exclusive ? running : next;
        running = next;
      }
    }
    return narrowed(call.type, call.extents, x);
  });
}

std::vector<Tensor> compute(const TopK& op, const Call& call) {
  const AxisSplit from(call.inputs[0].extents(), op.axis);
  const AxisSplit to(call.extents, op.axis);
  if (to.extent > from.extent) {
    fail("k is {}, but axis {} has only {} elements", to.extent, op.axis, from.extent);
  }
  return with_wide_type(call.type, [&]<typename T>(T) -> std::vector<Tensor> {
    const std::vector<T> x = widened<T>(call.inputs[0]);
    std::vector<T> values(element_count(call.extents));
    std::vector<int64_t> indices(values.size());
    std::vector<int64_t> order(from.extent);
    for (int64_t line = 0; line < from.lines(); ++line) {
      std::iota(order.begin(), order.end(), int64_t{0});
      std::partial_sort(order.begin(), order.begin() + to.extent, order.end(),
                        [&](int64_t i, int64_t j) {
                          const T a = x[from.at(line, op.largest ? i : j)];
                          const T b = x[from.at(line, op.largest ? j : i)];
                          return is_greater(a, b) || (!is_greater(b, a) && i < j);
                        });
      for (int64_t i = 0; i < to.extent; ++i) {
        indices[to.at(line, i)] = order[i];
        values[to.at(line, i)] = x[from.at(line, order[i])];
      }
    }
    return {narrowed(call.type, call.extents, values),
            narrowed(DType::kI64, call.extents, indices)};
  });
}

}  // namespace cuboid::reference
