#include "cpu/tactics.hpp"

#include <algorithm>
#include <array>
#include <string_view>

#include "base/checked.hpp"
#include "cpu/dense/dense.hpp"
#include "cpu/kernels/kernels.hpp"
#include "cpu/onednn/tactics.hpp"

namespace cuboid::cpu {
namespace {

template <typename... Ops>
bool is_one_of(const Op& op) {
  return (std::holds_alternative<Ops>(op) || ...);
}

enum class Types : uint8_t { kFloat32, kAny };

struct Tactic {
  std::string_view name;
  bool (*takes)(const Op&);
  Types types;
  Offer (*make)(const Problem&);
  Fusions fusions;
};

// For each op, the best first. The tuner may prefer a later one for a dense convolution.
constexpr std::array kTactics = {
    Tactic{"levels", is_one_of<Pool>, Types::kAny, make_level_pool},
    Tactic{"sliding", is_one_of<Pool>, Types::kFloat32, make_sliding_pool},
    Tactic{"sliding", is_one_of<Conv>, Types::kFloat32, make_sliding_depthwise},
    Tactic{"depthwise", is_one_of<Conv, ConvTranspose>, Types::kFloat32, make_depthwise},
    Tactic{"blocked",
           is_one_of<Conv>,
           Types::kFloat32,
           make_blocked,
           {.pointwise_prologue = true, .statistics = true, .channels_first = true}},
    Tactic{"upsampling", is_one_of<ConvTranspose>, Types::kFloat32, make_upsampling},
    Tactic{"oneDNN", is_one_of<Conv, ConvTranspose>, Types::kFloat32, onednn::make_convolution},
    Tactic{"direct", is_one_of<Conv, ConvTranspose>, Types::kFloat32, make_direct_convolution},
    Tactic{"Winograd",
           is_one_of<Conv>,
           Types::kFloat32,
           make_winograd,
           {.sources = true, .statistics = true}},
    Tactic{"narrow", is_one_of<Conv>, Types::kFloat32, make_narrow, {.channels_first = true}},
    Tactic{"oneDNN", is_one_of<MatMul>, Types::kFloat32, onednn::make_matmul},
    Tactic{"direct", is_one_of<MatMul>, Types::kFloat32, make_direct_matmul},
    Tactic{"pool", is_one_of<Pool>, Types::kFloat32, make_pool},
    Tactic{"resize", is_one_of<Resize>, Types::kFloat32, make_resize},
    Tactic{"grid sample", is_one_of<GridSample>, Types::kFloat32, make_grid_sample},
    Tactic{"regions", is_one_of<RoiAlign>, Types::kAny, make_roi_align},
    Tactic{"tables", is_one_of<Map>, Types::kAny, make_level_tables},
    Tactic{"map", is_one_of<Map>, Types::kAny, make_map},
    Tactic{"reduce", is_one_of<Reduce>, Types::kFloat32, make_reduce},
    Tactic{"moments", is_one_of<NormCoefficients>, Types::kFloat32, make_norm_coefficients},
    Tactic{"row norm", is_one_of<RowNorm>, Types::kFloat32, make_row_norm},
    Tactic{"softmax", is_one_of<Softmax>, Types::kFloat32, make_softmax},
    Tactic{"arg-reduce", is_one_of<ArgReduce>, Types::kFloat32, make_arg_reduce},
    Tactic{"gather", is_one_of<Gather>, Types::kAny, make_gather},
    Tactic{"copy", is_one_of<Transpose, Slice, Expand>, Types::kAny, make_strided_copy},
    Tactic{"copy", is_one_of<Concat>, Types::kAny, make_concat},
    Tactic{"pad", is_one_of<Pad>, Types::kAny, make_pad},
};

Offer ask(const Tactic& tactic, const Problem& problem) {
  for (const Operand& input : problem.inputs) {
    if (input.count() == 0 && !is_one_of<Concat>(*problem.op)) return Declined{"an input is empty"};
    if (tactic.types == Types::kFloat32 && input.type != DType::kF32) {
      return Declined{text("an input is {}", name_of(input.type))};
    }
  }
  return tactic.make(problem);
}

}  // namespace

int64_t Operand::bytes() const { return checked_multiply(count(), size_bytes(type)); }

std::vector<Operand> Problem::epilogue_inputs() const {
  std::vector<Operand> operands = {outputs[0]};
  operands.insert(operands.end(), epilogue_operands.begin(), epilogue_operands.end());
  return operands;
}

Fusions fusions_of(std::string_view tactic) {
  const auto* found = std::ranges::find(kTactics, tactic, &Tactic::name);
  return found != kTactics.end() ? found->fusions : Fusions{};
}

std::unique_ptr<Kernel> make_named(std::string_view name, const Problem& problem) {
  for (const Tactic& tactic : kTactics) {
    if (tactic.name == name && tactic.takes(*problem.op)) return ask(tactic, problem).kernel;
  }
  return nullptr;
}

Choice choose_kernel(const Problem& problem, std::span<const std::string> excluded,
                     std::string_view preferred) {
  std::vector<std::string> refusals;
  const auto chosen = [&](std::string_view name, std::unique_ptr<Kernel> kernel) {
    std::string description(name);
    if (!kernel->traits().detail.empty()) description += " " + kernel->traits().detail;
    if (!refusals.empty()) description += text(" ({})", join(refusals, "; "));
    return Choice{std::move(kernel), description};
  };
  if (std::unique_ptr<Kernel> kernel = make_named(preferred, problem))
    return chosen(preferred, std::move(kernel));
  for (const Tactic& tactic : kTactics) {
    if (!tactic.takes(*problem.op)) continue;
    if (std::find(excluded.begin(), excluded.end(), tactic.name) != excluded.end()) continue;
    Offer offer = ask(tactic, problem);
    if (offer.kernel != nullptr) return chosen(tactic.name, std::move(offer.kernel));
    if (!offer.declined.reason.empty()) {
      refusals.push_back(text("not {}: {}", tactic.name, offer.declined.reason));
    }
  }
  return chosen("reference", make_fallback(problem));
}

}  // namespace cuboid::cpu
