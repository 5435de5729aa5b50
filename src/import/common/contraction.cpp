#include "import/common/contraction.hpp"

#include <algorithm>
#include <string>

#include "import/common/elementwise.hpp"
#include "import/common/layout.hpp"

namespace cuboid::importer {
namespace {

// An operand with a label per axis. The axes under an ellipsis are digits, '0' for the last.
struct Term {
  Value value;
  std::string labels;

  bool has(char label) const { return labels.find(label) != std::string::npos; }
  int axis(char label) const { return static_cast<int>(labels.find(label)); }
  Shape extents(std::string_view wanted) const {
    Shape shape;
    for (const char label : wanted) shape.push_back(value.extent(axis(label)));
    return shape;
  }
  Value arranged(std::string_view order) const {
    std::vector<int> permutation;
    for (const char label : order) permutation.push_back(axis(label));
    return transpose(value, permutation);
  }
};

std::string ellipsis_labels(int count) {
  std::string labels;
  for (int i = count - 1; i >= 0; --i) labels += static_cast<char>('0' + i);
  return labels;
}

std::string expanded(std::string labels, int ellipsis_rank) {
  const size_t dots = labels.find("...");
  if (dots != std::string::npos) labels.erase(dots, 3);
  for (const char c : labels) {
    if ((c < 'a' || c > 'z') && (c < 'A' || c > 'Z')) fail("the equation has a stray '{}'", c);
  }
  if (dots != std::string::npos) labels.insert(dots, ellipsis_labels(ellipsis_rank));
  return labels;
}

Term with_diagonals(Term term) {
  for (size_t axis = 0; axis < term.labels.size();) {
    const char label = term.labels[axis];
    const size_t twin = term.labels.find(label, axis + 1);
    if (twin == std::string::npos) {
      ++axis;
      continue;
    }
    const Value square =
        move_axis(move_axis(term.value, static_cast<int>(twin), -1), static_cast<int>(axis), -1);
    const int64_t side = fixed_extent(square, -1, "the extent of a diagonal");
    square.builder().require_equal(square.extent(-2), side, "the extents under one label");
    const Shape flat = joined(subshape(square.shape(), 0, square.rank() - 2), {Dim(side) * side});
    term.value = slice_axis(reshape(square, flat), -1, 0, side, side + 1);
    term.labels.erase(twin, 1).erase(axis, 1).push_back(label);
  }
  return term;
}

Term summed_down_to(const Term& term, std::string_view needed) {
  std::vector<int> axes;
  std::string kept;
  for (const char label : term.labels) {
    if (needed.find(label) == std::string_view::npos) {
      axes.push_back(term.axis(label));
    } else {
      kept += label;
    }
  }
  return {reduce(term.value, Reduce::Kind::kSum, axes, false), kept};
}

Term contracted(Term a, Term b, const std::string& needed) {
  a = summed_down_to(a, needed + b.labels);
  b = summed_down_to(b, needed + a.labels);
  std::string batch;
  std::string rows;
  std::string inner;
  std::string columns;
  for (const char label : a.labels) {
    if (!b.has(label)) {
      rows += label;
    } else {
      (needed.find(label) != std::string::npos ? batch : inner) += label;
    }
  }
  for (const char label : b.labels) {
    if (!a.has(label)) columns += label;
  }
  // Summed axes are flattened, so they must broadcast first.
  for (const char label : inner) {
    Shape a_shape(a.labels.size(), 1);
    Shape b_shape(b.labels.size(), 1);
    a_shape[a.axis(label)] = b.value.extent(b.axis(label));
    b_shape[b.axis(label)] = a.value.extent(a.axis(label));
    a.value = expand(a.value, a_shape);
    b.value = expand(b.value, b_shape);
  }
  const auto matrices = [&](const Term& term, const std::string& down, const std::string& across) {
    return reshape(term.arranged(batch + down + across),
                   joined(term.extents(batch), {element_count(term.extents(down)),
                                                element_count(term.extents(across))}));
  };
  const Value left = matrices(a, rows, inner);
  const Value right = matrices(b, inner, columns);
  const Value product = inner.empty() ? left * right : matmul(left, right);
  const Shape batches = subshape(product.shape(), 0, product.rank() - 2);
  return {reshape(product, joined(joined(batches, a.extents(rows)), b.extents(columns))),
          batch + rows + columns};
}

// Without an arrow, the result has the labels that occur once, in alphabetical order.
std::string implicit_result(std::string inputs) {
  std::sort(inputs.begin(), inputs.end());
  std::string result = "...";
  for (const char c : inputs) {
    if (c != ',' && c != '.' && inputs.find(c) == inputs.rfind(c)) result += c;
  }
  return result;
}

}  // namespace

Value reduce(Value x, Reduce::Kind kind, std::vector<int> axes, bool keep_axes) {
  if (axes.empty()) return x;
  std::sort(axes.begin(), axes.end());
  const Value reduced = x.builder().add(Reduce{kind, axes}, {x});
  return keep_axes ? reduced : squeeze(reduced, axes);
}

Value matmul(Value a, Value b) {
  if (a.rank() == 0 || b.rank() == 0) fail("a matrix product takes no scalars");
  const int rank = std::max({a.rank(), b.rank(), 2});
  Value left = with_rank(a, rank);
  Value right = with_rank(b.rank() == 1 ? unsqueeze(b, {1}) : b, rank);
  constexpr std::string_view kWhat = "the first operand's columns and the second's rows";
  left = with_extent(left, -1, right.extent(-2), kWhat);
  right = with_extent(right, -2, left.extent(-1), kWhat);
  std::vector<int> added;
  if (a.rank() == 1) added.push_back(rank - 2);
  if (b.rank() == 1) added.push_back(rank - 1);
  return squeeze(a.builder().add(MatMul{}, {left, right}), added);
}

Value einsum(std::string_view equation, const std::vector<Value>& operands) {
  std::string compact(equation);
  std::erase(compact, ' ');
  const size_t arrow = compact.find("->");
  const std::string inputs = compact.substr(0, arrow);
  if (std::count(inputs.begin(), inputs.end(), ',') + 1 != std::ssize(operands)) {
    fail("the equation \"{}\" does not describe {} operands", equation, operands.size());
  }

  std::vector<Term> terms;
  std::string all_labels;
  int widest_ellipsis = 0;
  size_t start = 0;
  for (const Value& operand : operands) {
    const std::string written = inputs.substr(start, inputs.find(',', start) - start);
    start += written.size() + 1;
    const int ellipsis = operand.rank() - static_cast<int>(expanded(written, 0).size());
    const std::string labels = expanded(written, ellipsis);
    if (std::ssize(labels) != operand.rank()) {
      fail("\"{}\" does not describe the operand {}", written, operand.to_text());
    }
    widest_ellipsis = std::max(widest_ellipsis, ellipsis);
    terms.push_back(with_diagonals({operand, labels}));
    all_labels += labels;
  }
  const std::string result =
      expanded(arrow == std::string::npos ? implicit_result(inputs) : compact.substr(arrow + 2),
               widest_ellipsis);
  for (const char label : result) {
    if (all_labels.find(label) == std::string::npos || result.find(label) != result.rfind(label)) {
      fail("the result of \"{}\" has an unknown or repeated label '{}'", equation, label);
    }
  }

  Term total = terms.front();
  for (size_t i = 1; i < terms.size(); ++i) {
    std::string needed = result;
    for (size_t later = i + 1; later < terms.size(); ++later) needed += terms[later].labels;
    total = contracted(total, terms[i], needed);
  }
  return summed_down_to(total, result).arranged(result);
}

}  // namespace cuboid::importer
