#include "scan_files.hpp"

namespace cuboid::cli {

void declare_scan_files(Flags& flags) {
  flags
      .files("scans",
             "A scan (NIfTI, NRRD, MetaImage, MGZ, .npy, or a DICOM file or folder), one for each "
             "channel, or a folder of scans")
      .output("The labels: .nii.gz, .nii, .nrrd, .mha, .mgz, .npy or .dcm (DICOM SEG); or a folder")
      .list("series", "NAME", "Which DICOM series, by its number or description")
      .value("probabilities", "FILE",
             "Also write each class's probabilities, as NIfTI, .npy or .npz")
      .value("logits", "FILE", "Also write the scores as the model gives them, likewise")
      .value("masks", "FOLDER", "Also write a file for each label")
      .value("volumes", "FILE", "Also write each label's volume, as .csv")
      .value("preview", "FILE", "Also write three slices, as .png")
      .value("dump-prepared", "FILE", "Also write the prepared tensor, as .npy")
      .toggle("--resume", "For a folder: keep the results that an earlier run finished")
      .value("part", "I/N", "For a folder: take every N-th scan, from the I-th, counting from 0")
      .value("output-ending", "ENDING", "For a folder: of the labels (default: each scan's format)")
      .value("scores-ending", "ENDING", "For a folder: of probabilities and logits");
}

std::string batch_text(const Json& report) {
  std::string result;
  for (const Json& failure : report.at("failures")) {
    result +=
        "failed: " + joined(failure.at("scans"), ", ") + ": " + word(failure.at("error")) + "\n";
  }
  const size_t kept = report.at("kept").size();
  return result + counted(report.at("cases").size(), "scan") + " segmented, " +
         (kept == 0 ? "" : std::to_string(kept) + " kept from before, ") +
         std::to_string(report.at("failures").size()) + " failed.\n";
}

}  // namespace cuboid::cli
