#pragma once

#include <memory>
#include <span>
#include <string>

#include "cpu/kernel.hpp"

namespace cuboid::cpu {

struct Choice {
  std::unique_ptr<Kernel> kernel;
  std::string description;  // the tactic's name, and why any better one declined
};

// The first tactic that accepts the problem and is not named in `excluded`, starting with
// `preferred`.
Choice choose_kernel(const Problem& problem, std::span<const std::string> excluded,
                     std::string_view preferred = "");

// The neighbours of a convolution that a tactic's kernel can compute too.
struct Fusions {
  bool sources = false;
  bool pointwise_prologue = false;
  bool statistics = false;
  bool channels_first = false;
};
Fusions fusions_of(std::string_view tactic);

// Null if that tactic declines.
std::unique_ptr<Kernel> make_named(std::string_view name, const Problem& problem);

}  // namespace cuboid::cpu
