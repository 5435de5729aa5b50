#include "cuda/compile/tactics/conv/conv_families.hpp"

#include <array>

#include "base/text.hpp"
#include "cuda/compile/tactics/conv/conv_forms.hpp"
#include "cuda/compile/tactics/conv/winograd/winograd.hpp"
#include "cuda/compile/tactics/reduce/pool.hpp"
#include "cuda/compile/tactics/reduce/row_norm.hpp"
#include "ir/quantiser.hpp"

namespace cuboid::cuda {
namespace {

// The forms of a problem that a family may be asked about; see conv_forms.hpp.
enum Form : uint8_t {
  kAsGiven = 1,
  kPlainest = 2,
  kDeepened = 4,
  kGroupsInSteps = 8,
  kPrologueApart = 16,
  kInParts = 32,
  kSideBySide = 64
};

struct Family {
  std::string_view name;
  Offer (*offer)(const Setting&, const ConvProblem&);
  int forms = 0;
  bool pools_planes = false;
  bool is_last_resort = false;  // behind the tensor cores of the rows above it
  bool norms_rows = false;
  bool takes_shortcut = false;
};

constexpr std::array kFamilies = {
    Family{"mma", offer_mma, kDeepened},
    Family{"staged", offer_staged, kDeepened},
    Family{"halo", offer_halo, kDeepened, /*pools_planes=*/true},
    Family{"sweep", offer_sweep, kDeepened | kPrologueApart, /*pools_planes=*/true},
    Family{.name = "wgmma",
           .offer = offer_wgmma,
           .forms = kDeepened | kInParts,
           .norms_rows = true,
           .takes_shortcut = true},
    Family{"marching", offer_marching,
           kDeepened | kGroupsInSteps | kInParts | kSideBySide | kPrologueApart,
           /*pools_planes=*/true},
    Family{"stem", offer_stem, kAsGiven, /*pools_planes=*/true},
    Family{.name = "Winograd",
           .offer = offer_winograd,
           .forms = kAsGiven | kInParts,
           .pools_planes = true,
           .norms_rows = true},
    Family{.name = "portable", .offer = offer_portable, .forms = kPlainest, .is_last_resort = true},
    Family{"depthwise", offer_depthwise, kAsGiven},
};

using Forms = std::vector<std::pair<Form, ConvProblem>>;

// A prologue that quantises loads twice the bytes, and through registers, so it may not pay.
Forms forms_of_levels(const Setting& setting, const ConvProblem& given) {
  const bool has_prologue = !given.prologue.expr.empty();
  const ConvProblem apart = has_prologue ? with_prologue_apart(setting, given) : given;
  Forms forms = {{kPlainest, apart}};
  if (const auto deepened = with_space_to_depth(setting, given, false)) {
    forms.emplace_back(kDeepened, *deepened);
  } else if (has_prologue && is_half(given.x.type) && row_pitch(given.x) &&
             has_whole_vectors(given.x, given.source_lanes())) {
    forms.emplace_back(kDeepened, given);
    forms.emplace_back(kPrologueApart, apart);
  } else {
    forms.emplace_back(kDeepened, apart);
  }
  if (const auto unfolded = with_space_to_depth(setting, given, true))
    forms.emplace_back(kDeepened, *unfolded);
  return forms;
}

Forms forms_of(const Setting& setting, const ConvProblem& given) {
  if (!given.parts.empty()) {
    ConvProblem whole = given;
    whole.parts.clear();
    auto forms = forms_of(setting, whole);
    if (!given.is_ordinary() || !given.suits_tensor_cores()) return forms;
    ConvProblem& in_parts =
        forms.emplace_back(has_parts_side_by_side(given) ? kSideBySide : kInParts, given).second;
    in_parts.preparation.clear();
    in_parts.form += "in parts, ";
    return forms;
  }
  if (given.zero_point) return forms_of_levels(setting, given);
  const ConvProblem joined = with_groups_joined(given).value_or(given);
  const ConvProblem plain = with_phases_interleaved(joined).value_or(joined);
  Forms forms = {{kAsGiven, given}, {kPlainest, plain}};
  if (const auto patches = with_patches_as_rows(setting, plain))
    return {{kAsGiven, given}, {kPlainest, *patches}, {kDeepened, *patches}};
  if (!given.arithmetic.is_reduced()) return forms;
  forms.emplace_back(kDeepened, with_space_to_depth(setting, plain, false).value_or(plain));
  if (const auto unfolded = with_space_to_depth(setting, plain, true))
    forms.emplace_back(kDeepened, *unfolded);
  if (const auto grouped = with_groups_in_steps(given))
    forms.emplace_back(kGroupsInSteps, *grouped);
  return forms;
}

bool can_pool_planes(const ConvProblem& problem) {
  const std::vector<View>& operands = problem.output.fused.operands;
  return (is_float(problem.output.target.type) || quantiser_end(problem.output.fused.expr)) &&
         problem.suits_tensor_cores() && !problem.is_transposed &&
         problem.geometry.window[1].dilation == 1 && problem.geometry.window[2].dilation == 1 &&
         std::all_of(operands.begin(), operands.end(),
                     [](const View& view) { return is_fixed_from(view, 0); });
}

}  // namespace

void append(const Tactic& last, Tactics& tactics) {
  for (Tactic& tactic : tactics.offered) {
    tactic.kernels.insert(tactic.kernels.end(), last.kernels.begin(), last.kernels.end());
    tactic.estimate_us += last.estimate_us;
  }
}

Tactics conv_tactics(const Setting& setting, const ConvProblem& problem) {
  Tactics tactics;
  const auto forms = forms_of(setting, problem);
  for (const Family& family : kFamilies) {
    const size_t before = tactics.offered.size();
    if (problem.pools_planes && !family.pools_planes) continue;
    if (problem.normed && !family.norms_rows) continue;
    if (problem.shortcut && !family.takes_shortcut) continue;
    if (family.is_last_resort && before > 0 && !setting.device.features.may_lack_tensor_cores)
      continue;
    std::string reason;
    for (const auto& [form, rewritten] : forms) {
      if ((family.forms & form) == 0) continue;
      Offer offer = family.offer(setting, rewritten);
      if (reason.empty()) reason = offer.declined;
      for (Tactic& tactic : offer.tactics) {
        tactic.family = family.name;
        tactics.offered.push_back(std::move(tactic));
      }
    }
    if (tactics.offered.size() == before && !reason.empty())
      tactics.declined.push_back(text("not {}: {}", family.name, reason));
  }
  return tactics;
}

Tactics conv_norm_tactics(const Setting& setting, const ConvProblem& problem,
                          const NormedRows& normed, bool is_kept) {
  const View& rows = problem.output.target;
  const double pass_us = setting.device.rates.launch_us + setting.memory_us(rows) +
                         setting.memory_us(normed.output.target);
  Tactics tactics = conv_tactics(setting, problem);
  append({.kernels = {row_norm_kernel(normed.norm, rows, normed.output)}, .estimate_us = pass_us},
         tactics);

  if (problem.is_transposed) return tactics;  // a tile would have several voxels in a row
  ConvProblem norming = problem;
  norming.normed = normed;
  norming.output.is_stored = is_kept;
  norming.form += "normed ";
  for (Tactic& tactic : conv_tactics(setting, norming).offered) {
    tactic.family = "normed";  // so that the tuner also times the best with a pass of its own
    tactics.offered.push_back(std::move(tactic));
  }
  return tactics;
}

Tactics conv_pool_tactics(const Setting& setting, const ConvProblem& problem, const Pool& pool,
                          const View& pooled) {
  const View& whole = problem.output.target;
  Tactics tactics = conv_tactics(setting, problem);
  append(best_by_rule(pool_tactics(setting, pool, whole, {.target = pooled})), tactics);
  if (!can_pool_planes(problem)) return tactics;

  Pool rest = pool;
  std::fill(rest.window.end() - 2, rest.window.end(), WindowAxis{});
  Shape planes = pooled.shape;
  std::copy(whole.shape.begin(), whole.shape.end() - 3, planes.begin());
  ConvProblem pooling = problem;
  pooling.pools_planes = true;
  pooling.form += "pooling ";
  pooling.output.target =
      is_pointwise(rest.window) ? pooled : setting.workspace.padded(whole.type, planes);
  Tactics fused = conv_tactics(setting, pooling);
  if (!is_pointwise(rest.window))
    append(best_by_rule(pool_tactics(setting, rest, pooling.output.target, {.target = pooled})),
           fused);
  tactics.offered.insert(tactics.offered.end(), fused.offered.begin(), fused.offered.end());
  return tactics;
}

}  // namespace cuboid::cuda
