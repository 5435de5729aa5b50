#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/json.hpp"
#include "jobs/volume/network.hpp"
#include "jobs/volume/options.hpp"
#include "jobs/volume/scores.hpp"

namespace cuboid {

class CaseWriter;

// What the stages of one job share.
struct Workshop {
  SegmentOptions options;
  BuildOptions build_options;
  std::shared_ptr<Model> model;
  std::unique_ptr<VoxelDevice> device;
};

// A scan and its labels [k, j, i], on one grid.
struct Labelled {
  Volume scan;
  Tensor labels;
  double voxel_ml = 0;
};

struct Prediction {
  Tensor labels;  // uint8 or uint16, [k, j, i]
  std::optional<Space> space;
  std::vector<std::pair<std::string, std::string>> applied;  // each step, and what it did
  std::optional<Labelled> of_parts;  // on the grid that a stage's parts work on
  int64_t windows = 0;
  int64_t runs = 0;
  double prepare_ms = 0;
  double windows_ms = 0;
  double network_ms = 0;

  void add(const Prediction& earlier, const std::string& name);
};

// What a case asks of its last stage, beside labels.
struct Requests {
  CaseWriter* writer = nullptr;  // takes the scores, and the next
  bool dumps_prepared = false;
  std::optional<Tensor> previous_labels;  // in place of those of the previous stage
};

// One recipe with its networks, and the stages that it rests on: from a scan to its labels.
class Stage {
 public:
  // Checks all that it can without loading an engine. The job's ensemble joins the last stage.
  Stage(Workshop& workshop, RecipeDocument document, bool is_last);

  void open();  // loads the engines whose sizes do not depend on a scan
  Prediction predict(ScanFiles scan, const Requests& requests);
  // Shows what each network would slide over, and runs only the previous stages. It is defined in
  // calibration_windows.cpp.
  using VolumeViewer = std::function<void(const Recipe&, const WindowNetwork&, const Grid&)>;
  void show_volumes(ScanFiles scan, const VolumeViewer& view);

  const RecipeDocument& document() const { return document_; }
  const Recipe& recipe() const { return recipe_; }
  bool takes_one_channel() const;
  // These are known once it has predicted.
  const LabelNames& names() const { return names_; }
  Json description() const;

 private:
  void add_networks();
  void add_parts();
  void check_previous(bool has_labels) const;
  void bind(int64_t channels, const Index3& window);
  void rest();
  void run_networks(const Prepared& prepared, const Index3& kji, const Requests& requests,
                    Prediction& prediction);
  void run_and_clean(const Prepared& prepared, const Index3& kji, const Requests& requests,
                     Prediction& prediction);
  void run_parts(const Prepared& prepared, const Index3& kji, const std::string& path,
                 Prediction& prediction);
  void clean(Tensor& labels, double voxel_ml, Prediction& prediction) const;
  void check_channels(const ScanFiles& scan, int64_t added) const;

  Workshop& workshop_;
  RecipeDocument document_;
  bool is_last_;
  Recipe recipe_;
  std::unique_ptr<Stage> previous_;
  std::vector<Stage> parts_;  // it has these or networks
  std::vector<WindowNetwork> networks_;
  Labelling labelling_;
  LabelNames names_;
};

}  // namespace cuboid
