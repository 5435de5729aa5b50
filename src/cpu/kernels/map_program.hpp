#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <variant>
#include <vector>

#include "cpu/kernel.hpp"
#include "cpu/simd/elementwise.hpp"
#include "cpu/simd/levels.hpp"
#include "reference/strided.hpp"

namespace cuboid::cpu {

// An expression as vector instructions over registers, each of which holds a block of floats.
// Bools, 16-bit floats and small integers are held as floats too, which is exact.
struct MapProgram {
  static constexpr int kMaxRegisters = 128;

  struct Load {
    int result = 0;
    int operand = 0;
    DType type = DType::kF32;
    reference::Walk walk;
  };
  struct Fill {
    int result = 0;
    float value = 0;
  };
  struct Step {
    int result = 0;
    std::array<int, 3> arguments = {};
    simd::VectorOp op = simd::VectorOp::kCopy;
    float (*scalar)(float, float) = nullptr;   // in place of `op`, for the rare functions
    std::optional<simd::Quantiser> quantiser;  // likewise

    void run(const float* a, const float* b, const float* c, float* target, int64_t count) const;
  };

  std::vector<Load> loads;
  std::vector<Fill> fills;
  std::vector<Step> steps;
  int register_count = 0;
  int result = 0;
  DType type = DType::kF32;

  // Computes elements `begin` up to `end`. An operand of the output's size may be the output.
  void run(const void* first_operand, std::span<const void* const> other_operands, void* output,
           int64_t begin, int64_t end) const;
};

std::variant<MapProgram, Declined> compile_map(const Expr& expr, std::span<const Operand> operands,
                                               const Extents& extents);

}  // namespace cuboid::cpu
