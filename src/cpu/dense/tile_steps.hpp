#pragma once

#include <optional>
#include <span>
#include <vector>

#include "cpu/kernel.hpp"
#include "cpu/simd/integer_products.hpp"

namespace cuboid::cpu {

// An epilogue that an integer tile can apply by itself.
struct TileSteps {
  // The epilogue's operands that a step reads; 0 for none.
  struct Reads {
    int scales = 0;
    int shifts = 0;
    int residual = 0;
  };

  std::vector<simd::TileStep> steps;
  std::vector<Reads> reads;

  // Points the steps at the operands from 1 on.
  void bind(std::span<const void* const> others);
};

// `operands[0]` has the result's extents, and the last axis is the channels.
std::optional<TileSteps> match_tile_steps(const Expr& expr, std::span<const Operand> operands);

}  // namespace cuboid::cpu
