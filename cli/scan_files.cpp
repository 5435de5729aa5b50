#include "scan_files.hpp"

namespace cuboid::cli {

void declare_scan_files(Flags& flags) {
  flags.files("scans", "A NIfTI or .npy scan, one for each channel, or a folder of scans")
      .output("The .nii.gz, .nii or .npy file to write, or a folder")
      .value("logits", "FILE", "Also write the scores, as NIfTI or .npy")
      .value("preview", "FILE", "Also write three slices, as .png")
      .value("dump-prepared", "FILE", "Also write the prepared tensor, as .npy");
}

std::string batch_text(const Json& report) {
  std::string result;
  for (const Json& failure : report.at("failures")) {
    result +=
        "failed: " + joined(failure.at("scans"), ", ") + ": " + word(failure.at("error")) + "\n";
  }
  return result + counted(report.at("cases").size(), "scan") + " segmented, " +
         std::to_string(report.at("failures").size()) + " failed.\n";
}

}  // namespace cuboid::cli
