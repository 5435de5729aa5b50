#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/files.hpp"
#include "base/reporter.hpp"
#include "base/tensor.hpp"
#include "builder/calibration/options.hpp"
#include "import/nnunet/choices.hpp"

namespace cuboid {

enum class DeviceKind : uint8_t { kAuto, kCpu, kCuda };

// In place of a GPU's number: the CUDA context that is current on the calling thread.
constexpr int kCallersContext = -1;

using NamedShapes = std::map<std::string, Extents>;

// For the nodes whose names match, where * stands for any text.
struct LayerPrecision {
  std::string pattern;
  Precision precision = Precision::kFp32;

  bool operator==(const LayerPrecision&) const = default;
};

// How a model or an engine file becomes something that runs.
struct BuildOptions {
  DeviceKind device = DeviceKind::kAuto;
  int device_ordinal = 0;  // or kCallersContext
  std::optional<Precision>
      precision;            // unset: an engine's own, and the device's default for a model
  bool allows_tf32 = true;  // where no precision is named
  std::vector<LayerPrecision> layer_precisions;
  NamedShapes shapes;       // pins a model's inputs; an engine must accept them
  NamedShapes data_shapes;  // of the data at hand, as in ImportOptions
  NamedShapes tune_shapes;
  std::vector<std::string> outputs;
  std::vector<std::string> cuts;  // this and the next three are as in ImportOptions
  std::string signature;
  std::string weights;
  std::vector<std::string> plugins;
  importer::nnunet::Choices nnunet;
  // Inputs, each with the output that feeds it in the next run.
  std::map<std::string, std::string> states;
  // The inputs of a derived stream, with their axes of time.
  std::map<std::string, int> stream_axes;
  // Not 0: the stream gives the result of its latest clip, every so many frames.
  int64_t stream_step = 0;
  int threads = 0;  // 0 means all
  bool tune = true;
  std::vector<std::string> targets;  // only for writing an engine, as are the next two
  bool strip = false;
  std::string recipe;    // in place of that of an engine that it is made from
  std::string metadata;  // likewise, unless it is empty
  MemoryFiles memory_files;
  CalibrationOptions calibration;
  Reporter reporter;
};

}  // namespace cuboid
