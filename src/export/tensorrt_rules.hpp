#pragma once

#include <string>
#include <vector>

#include "export/target.hpp"
#include "import/import.hpp"

namespace cuboid::exporter {

// Collects the nodes of an ONNX file that a version of TensorRT's parser refuses or misreads. The
// rules come from that parser's source and documentation; its closed builder may refuse more.
class TensorRtRules {
 public:
  explicit TensorRtRules(Target target) : target_(target) {}

  // The options, set to show this object each node. It must outlive the import.
  ImportOptions watching(ImportOptions options);
  void check_ports(const Signature& signature);
  const std::vector<ImportProblem>& problems() const { return problems_; }

 private:
  void add(ImportProblem problem);

  Target target_;
  std::vector<ImportProblem> problems_;
  std::unordered_set<std::string> known_;
};

}  // namespace cuboid::exporter
