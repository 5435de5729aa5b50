#include "import/nnunet/trainers.hpp"

#include <algorithm>
#include <array>
#include <filesystem>

#include "base/parse.hpp"

namespace cuboid::importer::nnunet {
namespace {

// The words that follow "nnUNetTrainer" in nnU-Net's own variants, none of which changes mirroring.
// Of two that start alike, the longer comes first.
constexpr auto kVariants = std::to_array<std::string_view>({"epochs",
                                                            "epoch",
                                                            "ep",
                                                            "en",
                                                            "Benchmark",
                                                            "noDataLoading",
                                                            "DASegOrd",
                                                            "DAOrd",
                                                            "DA",
                                                            "Segord",
                                                            "ord",
                                                            "noDummy2DDA",
                                                            "warmup",
                                                            "CosAnneal",
                                                            "Adan",
                                                            "Adam",
                                                            "Vanilla",
                                                            "Dice",
                                                            "CE",
                                                            "Loss",
                                                            "LS",
                                                            "Topk",
                                                            "TopK",
                                                            "noSmooth",
                                                            "NoDeepSupervision",
                                                            "BN",
                                                            "probabilisticOversampling"});

bool is_made_of_variants(std::string_view rest) {
  while (true) {
    rest.remove_prefix(std::min(rest.find_first_not_of("_0123456789"), rest.size()));
    if (rest.empty()) return true;
    const auto* word =
        std::ranges::find_if(kVariants, [&](auto each) { return rest.starts_with(each); });
    if (word == kVariants.end()) return false;
    rest.remove_prefix(word->size());
  }
}

}  // namespace

std::optional<ResultsFolder> results_folder_of(const std::string& plans) {
  std::error_code ignored;
  const std::filesystem::path folder = std::filesystem::absolute(plans, ignored).parent_path();
  const std::string name = std::filesystem::canonical(folder, ignored).filename();
  const size_t first = name.find("__");
  const size_t last = name.rfind("__");
  if (first == std::string::npos || last < first + 3) return std::nullopt;
  return ResultsFolder{name.substr(0, first), name.substr(last + 2)};
}

std::optional<std::string> mirrors_of_trainer(const std::string& trainer, bool is_2d) {
  constexpr std::string_view kBase = "nnUNetTrainer";
  constexpr std::string_view kFirstTwo = "nnUNetTrainer_onlyMirror01";
  if (trainer.find("NoMirroring") != std::string::npos || trainer == "nnUNetTrainerNoDA")
    return "false";
  const auto is_variant_of = [&](std::string_view base) {
    return trainer.starts_with(base) && is_made_of_variants(trainer.substr(base.size()));
  };
  if (is_variant_of(kFirstTwo)) return is_2d ? "0" : "0,1";
  return is_variant_of(kBase) ? std::optional("true") : std::nullopt;
}

}  // namespace cuboid::importer::nnunet
