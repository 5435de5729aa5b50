#pragma once

#include <nlohmann/json.hpp>
#include <string>

#include "base/error.hpp"
#include "import/nnunet/architecture.hpp"
#include "recipes/document.hpp"

namespace cuboid::importer::nnunet {

// One of nnU-Net's JSON documents.
struct Document {
  std::string name;  // for messages: the plans "results/plans.json"
  nlohmann::json root;

  static Document read(const std::string& path, const char* what);

  // Adds the name to the failures of `work`.
  template <typename Work>
  auto consult(const Work& work) const {
    try {
      return work(root);
    } catch (const Error& error) {
      fail(error.kind(), "cannot use {}: {}", name, error.what());
    } catch (const nlohmann::json::exception& error) {
      fail("cannot use {}: a value is not as nnU-Net writes it ({})", name, error.what());
    }
  }
};

const nlohmann::json& member(const nlohmann::json& object, const std::string& key);
std::string word(const nlohmann::json& value);

// One configuration of the plans, with the data set.
class Plans {
 public:
  // With no `configuration`, the plans must have only one.
  Plans(Document plans, Document dataset, const std::string& configuration);

  bool is_2d() const;
  std::string previous_stage() const;  // a configuration; empty unless this is a cascade's second
  // All but the mirroring, which the trainer decides, and the previous stage's own.
  RecipeDocument recipe() const;
  Architecture architecture() const;

 private:
  std::vector<int64_t> labels() const;  // rising, from the background
  bool has_regions() const;

  Document plans_;
  Document dataset_;
  nlohmann::json configuration_;
};

// The layers that a configuration describes, in either form of the plans.
Architecture layers_of(const nlohmann::json& configuration);

}  // namespace cuboid::importer::nnunet
