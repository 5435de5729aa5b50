// A dim as text, and as the postfix program that engine files store.
#include "base/error.hpp"
#include "ir/dim_terms.hpp"

namespace cuboid {
namespace {

using dims::Atom;
using dims::Term;

// Engine files store these numbers: append only. The first two are followed by their argument.
enum Code : uint8_t { kPushConstant, kPushSymbol, kAdd, kMultiply, kFloorDiv, kMin, kMax };

void encode_into(const Dim& dim, std::vector<int64_t>& code);

void encode_atom(const Atom& atom, std::vector<int64_t>& code) {
  if (atom.kind == Atom::Kind::kSymbol) {
    code.insert(code.end(), {kPushSymbol, atom.symbol});
    return;
  }
  encode_into(atom.left, code);
  encode_into(atom.right, code);
  if (atom.kind == Atom::Kind::kFloorDiv) {
    code.push_back(kFloorDiv);
  } else {
    code.push_back(atom.kind == Atom::Kind::kMin ? kMin : kMax);
  }
}

void encode_into(const Dim& dim, std::vector<int64_t>& code) {
  const auto terms = dims::terms_of(dim);
  for (const Term& term : terms) {
    for (size_t i = 0; i < term.factors.size(); ++i) {
      encode_atom(*term.factors[i], code);
      if (i > 0) code.push_back(kMultiply);
    }
    if (term.coefficient != 1)
      code.insert(code.end(), {kPushConstant, term.coefficient, kMultiply});
    if (&term != terms.data()) code.push_back(kAdd);
  }
  if (dim.is_constant() || dims::constant_of(dim) != 0) {
    code.insert(code.end(), {kPushConstant, dims::constant_of(dim)});
    if (!dim.is_constant()) code.push_back(kAdd);
  }
}

Dim combine(int64_t code, const Dim& a, const Dim& b) {
  switch (code) {
    case kAdd:
      return a + b;
    case kMultiply:
      return a * b;
    case kFloorDiv:
      return floor_div(a, b);
    case kMin:
      return min(a, b);
    case kMax:
      return max(a, b);
    default:
      fail("a stored size has the unknown operation {}", code);
  }
}

std::string atom_text(const Atom& atom, std::span<const std::string> names) {
  if (atom.kind == Atom::Kind::kSymbol) {
    const bool named = static_cast<size_t>(atom.symbol) < names.size();
    return named ? names[atom.symbol] : text("s{}", atom.symbol);
  }
  if (atom.kind != Atom::Kind::kFloorDiv) {
    return text("{}({},{})", atom.kind == Atom::Kind::kMin ? "min" : "max",
                atom.left.to_text(names), atom.right.to_text(names));
  }
  const auto bracketed = [&](const Dim& dim) {
    return dim.complexity() <= 1 ? dim.to_text(names) : text("({})", dim.to_text(names));
  };
  return text("floor({}/{})", bracketed(atom.left), bracketed(atom.right));
}

}  // namespace

std::string Dim::to_text(std::span<const std::string> symbol_names) const {
  if (is_constant()) return std::to_string(constant_);
  std::string result;
  for (const Term& term : terms_->list) {
    if (term.coefficient < 0 || !result.empty()) result += term.coefficient < 0 ? '-' : '+';
    std::vector<std::string> parts;
    if (std::abs(term.coefficient) != 1)
      parts.push_back(std::to_string(std::abs(term.coefficient)));
    for (const dims::Factor& factor : term.factors)
      parts.push_back(atom_text(*factor, symbol_names));
    result += join(parts, "*");
  }
  return constant_ == 0 ? result : text("{}{:+}", result, constant_);
}

std::string to_text(const Shape& shape, std::span<const std::string> symbol_names) {
  std::vector<std::string> parts;
  for (const Dim& dim : shape) parts.push_back(dim.to_text(symbol_names));
  return text("[{}]", join(parts, ","));
}

std::tuple<Dim::Operation, Dim, Dim> Dim::outermost() const {
  expect(!is_constant() && !as_symbol(), "only a compound dim has an operation");
  if (constant_ != 0) return {Operation::kAdd, dims::without_constant(*this), constant_};
  Term first = terms_->list[0];
  if (terms_->list.size() > 1)
    return {Operation::kAdd, dims::sum_of({first}), dims::without_term(*this, first)};
  if (first.coefficient != 1)
    return {Operation::kMultiply, dims::sum_of({{1, first.factors}}), first.coefficient};
  const dims::Factor last = first.factors.back();
  first.factors.pop_back();
  if (!first.factors.empty())
    return {Operation::kMultiply, dims::sum_of({first}), dims::sum_of({{1, {last}}})};
  if (last->kind == Atom::Kind::kFloorDiv) return {Operation::kFloorDiv, last->left, last->right};
  return {last->kind == Atom::Kind::kMin ? Operation::kMin : Operation::kMax, last->left,
          last->right};
}

std::vector<int64_t> Dim::encode() const {
  std::vector<int64_t> code;
  encode_into(*this, code);
  return code;
}

Dim Dim::decode(std::span<const int64_t> code, int symbol_count) {
  std::vector<Dim> stack;
  for (size_t at = 0; at < code.size(); ++at) {
    const int64_t operation = code[at];
    if (operation != kPushConstant && operation != kPushSymbol) {
      if (stack.size() < 2) fail("a stored size has an operation without its two arguments");
      const Dim right = stack.back();
      stack.pop_back();
      stack.back() = combine(operation, stack.back(), right);
      continue;
    }
    if (++at == code.size()) fail("a stored size is cut short");
    if (operation == kPushSymbol && (code[at] < 0 || code[at] >= symbol_count)) {
      fail("a stored size names symbol {}, but there are {}", code[at], symbol_count);
    }
    stack.push_back(operation == kPushSymbol ? symbol(static_cast<int>(code[at])) : Dim(code[at]));
  }
  if (stack.size() != 1) fail("a stored size has {} results, not one", stack.size());
  return stack[0];
}

}  // namespace cuboid
