#pragma once

#include <optional>
#include <span>
#include <vector>

#include "cpu/kernel.hpp"
#include "cpu/simd/products.hpp"

namespace cuboid::cpu {

// An expression of operand 0 that a simd::Affine can compute. The numbers are its other operands.
struct AffineForm {
  std::optional<int> scale;
  std::vector<int> shifts;
  std::optional<int> residual;
  simd::Affine::Activation activation = simd::Affine::Activation::kNone;
  float slope = 0;
  std::vector<int64_t> item_strides;  // of each operand, from one item of the batch to the next

  // `others` are the operands from 1 on. The residual stays that of the whole batch.
  simd::Affine at_item(std::span<const void* const> others, int64_t item) const;
  bool varies_by_item() const;
};

// `operands[0]` has the result's extents, and the last axis is the channels.
std::optional<AffineForm> match_affine(const Expr& expr, std::span<const Operand> operands);

// As much of an expression as is affine with no residual, and what remains to be done to that.
struct AffineStart {
  AffineForm form;
  Expr rest;  // empty if nothing does
};
AffineStart affine_start(const Expr& expr, std::span<const Operand> operands);

}  // namespace cuboid::cpu
