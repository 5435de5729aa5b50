#include "command.hpp"
#include "text.hpp"

namespace cuboid::cli {
namespace {

std::string segment_text(const Arguments& arguments, const Json& report) {
  std::vector<Row> rows = {
      {"device", placement(report)},
      {"scan", joined(report.at("size"), "x") + " voxels, in the file's order, " +
                   word(report.at("layout"))}};
  for (const Json& applied : report.at("intensity")) rows.push_back({"intensity", word(applied)});
  rows.push_back({"labels", word(report.at("labelling"))});
  for (const Json& label : report.at("labels")) {
    rows.push_back({"  " + word(label.at("label")), counted(label.at("voxels"), "voxel")});
  }
  return written(rows, arguments.output);
}

void declare_segment(Flags& flags) {
  flags.files("scans", "A NIfTI scan, or one for each channel")
      .output("The .nii or .nii.gz file to write")
      .value("intensity", "RULE", "Normalise the scan: none (default), minmax or zscore")
      .value("threshold", "X", "Label the voxels above X, for a one-channel output")
      .placement();
}

}  // namespace

std::vector<Command> volume_commands() {
  return {{.name = "segment",
           .about = "Turn a NIfTI scan into a label map",
           .declare = declare_segment,
           .call =
               [](const Arguments& arguments, Options& options) {
                 return segment(arguments.model, arguments.files, arguments.output, options);
               },
           .text = segment_text}};
}

}  // namespace cuboid::cli
