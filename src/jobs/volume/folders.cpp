#include "jobs/volume/folders.hpp"

#include <algorithm>
#include <filesystem>
#include <map>

#include "base/error.hpp"

namespace cuboid {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kFirstChannel = "_0000";

// Without its ending. Empty for what is not a scan.
std::string stem_of(const std::string& name) {
  for (const std::string_view ending : {".nii.gz", ".nii", ".hdr.gz", ".hdr", ".npy"}) {
    if (name.ends_with(ending) && !name.starts_with('.'))
      return name.substr(0, name.size() - ending.size());
  }
  return "";
}

std::map<std::string, std::string> scans_by_stem(const std::string& folder) {
  std::map<std::string, std::string> scans;
  std::error_code error;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, error)) {
    const std::string stem = stem_of(entry.path().filename());
    if (!stem.empty() && !scans.emplace(stem, entry.path()).second) {
      fail("\"{}\" and \"{}\" would get the same result; rename one", scans[stem],
           entry.path().string());
    }
  }
  if (error) fail(ErrorKind::kIo, "cannot read \"{}\": {}", folder, error.message());
  if (scans.empty()) {
    fail("the folder \"{}\" holds no .nii, .nii.gz, .hdr or .npy file; convert DICOM with dcm2niix",
         folder);
  }
  return scans;
}

void make_result_folder(const std::string& path, const std::string& scans) {
  if (!stem_of(fs::path(path).filename()).empty() || path.ends_with(".png")) {
    fail("\"{}\" is a folder of scans, so \"{}\" must name a folder too", scans, path);
  }
  std::error_code error;
  if (fs::equivalent(path, scans, error)) {
    fail("results in \"{}\" would replace the scans; choose another folder", path);
  }
  fs::create_directories(path, error);
  if (error) fail(ErrorKind::kIo, "cannot make the folder \"{}\": {}", path, error.message());
}

}  // namespace

std::vector<Case> cases_in(const std::string& folder, const std::string& output,
                           const ExtraFiles& extras, bool takes_one_channel) {
  std::map<std::string, std::string> scans = scans_by_stem(folder);
  for (const std::string& path : {output, extras.logits, extras.preview, extras.prepared}) {
    if (!path.empty()) make_result_folder(path, folder);
  }
  std::vector<Case> cases;
  std::map<std::string, std::string> taken;
  while (!scans.empty()) {
    auto first = scans.extract(scans.begin());
    std::string name = first.key();
    Case& files = cases.emplace_back(Case{{first.mapped()}});
    if (name.ends_with(kFirstChannel) && name != kFirstChannel) {
      const std::string base = name.substr(0, name.size() - kFirstChannel.size());
      const auto next = [&] { return text("{}_{:04}", base, files.scans.size()); };
      if (!taken.contains(base) && !(takes_one_channel && scans.contains(next()))) {
        while (auto channel = scans.extract(next())) files.scans.push_back(channel.mapped());
        name = base;
      }
    }
    taken[name] = first.mapped();
    const char* ending = first.mapped().ends_with(".npy") ? ".npy" : ".nii.gz";
    const auto within = [&](const std::string& place, const std::string& suffix) {
      return place.empty() ? std::string() : (fs::path(place) / (name + suffix)).string();
    };
    files.output = within(output, ending);
    files.extras = {within(extras.logits, text("_logits{}", ending)),
                    within(extras.preview, ".png"), within(extras.prepared, "_prepared.npy")};
  }
  return cases;
}

}  // namespace cuboid
