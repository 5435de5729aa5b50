#include <filesystem>

#include "command.hpp"
#include "scan_files.hpp"
#include "text.hpp"

namespace cuboid::cli {
namespace {

std::string case_text(const Json& report) {
  std::vector<Row> rows = {
      {"device", placement(report)},
      {"scan", joined(report.at("size"), "x") + " voxels, " + word(report.at("layout"))}};
  add_steps(rows, report);
  rows.push_back({"labels", word(report.at("labelling"))});
  for (const Json& label : report.at("labels")) {
    std::string what = counted(label.at("voxels"), "voxel");
    if (label.at("ml").is_number()) what += ", " + fixed(label.at("ml"), 2) + " ml";
    if (label.at("name").is_string()) what = word(label.at("name")) + ": " + what;
    rows.push_back({"  " + word(label.at("label")), what});
  }
  return written(rows, report.at("output"));
}

std::string segment_text(const Arguments& /*arguments*/, const Json& report) {
  if (!report.contains("cases")) return case_text(report);
  std::string result;
  for (const Json& each : report.at("cases")) result += case_text(each) + "\n";
  return result + batch_text(report);
}

// --mirror takes its axes only after "=", since a scan may follow it.
void check_scan_names(const Arguments& arguments) {
  for (const std::string& scan : arguments.files) {
    std::error_code ignored;
    if (scan.find_first_not_of("012,") != std::string::npos ||
        std::filesystem::exists(scan, ignored))
      continue;
    const std::string message =
        "there is no scan \"" + scan + "\"; for axes, write --mirror=" + scan;
    throw Error(CUBOID_ERROR_IO, message.c_str());
  }
}

void declare_segment(Flags& flags) {
  declare_scan_files(flags);
  flags.placement()
      .value("save-recipe", "FILE", "Also write the recipe, as JSON")
      .list("ensemble", "MODEL", "Another model, whose scores are averaged with the first's")
      .value("previous-labels", "FILE", "The labels of a cascade's first stage, or their folder")
      .value("memory", "SIZE", "Keep within this much of the device's memory, such as 2G")
      .value("nan-as", "X", "Read NaN and infinite voxels as X, in place of refusing them");
  declare_recipe(flags);
}

}  // namespace

void declare_recipe(Flags& flags) {
  flags.group("The recipe for scans (triples are in the order of the model's axes)")
      .value("recipe", "FILE", "A saved recipe; the flags below override it")
      .value("plans", "FILE", "nnU-Net's plans.json")
      .value("dataset", "FILE", "Its dataset.json (default: beside the plans)")
      .value("configuration", "NAME", "Of the plans (default: as their folder's name says)")
      .toggle("--postprocess", "Apply nnU-Net's postprocessing.pkl; --postprocess=FILE names it")
      .value("labels", "FILE", "The labels' names")
      .value("orient", "LIA", "Turn the scan so that i, j and k point these ways; or none")
      .value("axes", "ORDER",
             "The model's axes: ijk as in MONAI and nibabel, or kji as in nnU-Net and SimpleITK")
      .value("reader", "TOOL",
             "Read the header as monai, simpleitk or nibabel does, or by its sform")
      .toggle("--crop-nonzero", "Crop to the voxels that are not 0")
      .value("spacing", "MM", "Resample to 1.5 or 3x1x1 millimetres; or none")
      .value("resampler", "NAME", "monai, nnunet, nnunet-torch or zoom (default: the rule's)")
      .value("thick-slices", "HOW", "nearest (default) or interpolate, for nnU-Net's resamplers")
      .value("intensity", "RULE",
             "none, minmax[:LOW,HIGH], zscore[:nonzero|:mask|:MEAN,DEVIATION], "
             "ct:LOW,HIGH[,MEAN,DEVIATION] or divide:D; with / between them, one for each channel; "
             "with :pooled after it, over all channels")
      .value("crop-foreground", "MARGIN", "Crop to what is then above 0, and so many voxels more")
      .value("size", "AxBxC", "Pad about the centre, or crop margins of zeros")
      .toggle("--crop-to-size", "Let --size drop any voxels, which become background")
      .value("label-channels", "A,B",
             "Add a channel for each of these labels of the previous stage")
      .value("steps", "'A; B'", "The order of those steps, each with its flag's value or its own")
      .value("window", "AxBxC", "Slide a window (default: the model's size, or the volume)")
      .value("sums", "TYPE", "fp32 (default), or fp16 to round the blended scores as nnU-Net does")
      .value("pad", "WITH", "zeros (default) or edges, where the window is larger than the volume")
      .value("rule", "NAME", "Resample and place windows as monai (default) or nnunet does")
      .value("overlap", "SHARE", "Of neighbouring windows (default: 0.25; 0.5 for nnunet)")
      .value("blend", "NAME", "constant or gaussian (default: constant; gaussian for nnunet)")
      .toggle("--mirror", "Average over flips; --mirror=0,2 names the axes, --mirror=false none")
      .value("allowed-mirrors", "AXES", "Those of the model's training (default: true, for all)")
      .value("scores", "KIND", "logits, probabilities or labels, where the graph does not show it")
      .value("threshold", "X", "Label the voxels above X, for one output channel or regions")
      .value("regions", "A,B,C", "The label of each output channel, in place of the arg-max")
      .value("region-order", "A,B,C",
             "Those channels, from the one that yields to the one that wins")
      .value("invert", "WHAT",
             "Resample scores, probabilities, labels or cleaned-labels back, as MONAI does")
      .value("cleanup", "'A; B'", "Steps on the labels, such as 'keep-largest 1,2'");
}

std::vector<Command> volume_commands() {
  return {
      {.name = "segment",
       .about = "Turn a scan into a label map",
       .declare = declare_segment,
       .call =
           [](const Arguments& arguments, Options& options) {
             check_scan_names(arguments);
             return segment(arguments.model, arguments.files, arguments.output, options);
           },
       .text = segment_text,
       .failed =
           [](const Json& report) { return !report.value("failures", Json::array()).empty(); }}};
}

}  // namespace cuboid::cli
