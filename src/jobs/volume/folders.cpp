#include "jobs/volume/folders.hpp"

#include <algorithm>
#include <filesystem>
#include <map>

#include "base/error.hpp"
#include "base/files.hpp"
#include "recipes/typed_text.hpp"
#include "scans/scan.hpp"

namespace cuboid {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kFirstChannel = "_0000";

// Without its ending, which may be in any case. Empty for what is not a scan that we read.
std::string stem_of(const std::string& name) {
  const auto [format, ending] = scan_ending(name);
  return format == nullptr || name.starts_with('.') ? ""
                                                    : name.substr(0, name.size() - ending.size());
}

bool has_ending(const fs::path& path, std::initializer_list<std::string_view> endings) {
  return std::ranges::find(endings, lower_case(path.extension().string())) != endings.end();
}

// DICOM files often have no ending, so only text and what is known to be something else is no scan.
bool could_be_scan(const fs::path& path) {
  constexpr size_t kSniffedBytes = 4096;
  const std::string name = path.filename();
  if (name.starts_with("._") || name == ".DS_Store" ||
      has_ending(
          path, {".txt", ".csv", ".tsv", ".json", ".png", ".jpg", ".jpeg", ".pdf", ".xlsx", ".docx",
                 ".db", ".pkl", ".onnx", ".engine", ".keras", ".pb", ".pt", ".pth", ".partial"}))
    return false;
  if (!stem_of(name.substr(name.starts_with('.') ? 1 : 0)).empty() ||
      has_ending(path, {".nrrd", ".nhdr", ".mha", ".mhd", ".mgz", ".mgh", ".mnc", ".dcm", ".ima",
                        ".img", ".par", ".head", ".vtk", ".tif", ".tiff", ".npz", ".gz", ".zip"}))
    return true;
  try {
    const FileReader file(path);
    return file.read(0, std::min(file.size(), kSniffedBytes)).chars().find('\0') !=
           std::string_view::npos;
  } catch (const Error&) {
    return true;
  }
}

bool holds_scans(const fs::path& folder, const std::vector<std::string>& results) {
  std::error_code error;
  const auto is_it = [&](const std::string& result) {
    return fs::equivalent(result, folder, error);
  };
  if (folder.filename().string().starts_with('.') || std::ranges::any_of(results, is_it))
    return false;
  // Links to folders are not followed, since they may lead round in a circle.
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, error)) {
    const bool is_inner = entry.is_directory(error) && !entry.is_symlink(error);
    if (is_inner ? holds_scans(entry.path(), results) : could_be_scan(entry.path())) return true;
  }
  return static_cast<bool>(error);
}

// Empty if it is no scan.
std::string why_passed_over(const fs::path& path, const std::vector<std::string>& results) {
  if (is_folder(path)) {
    return holds_scans(path, results)
               ? "it is a folder, and only the scans directly in the one given are read; segment "
                 "it on its own, and convert DICOM with dcm2niix"
               : "";
  }
  if (!could_be_scan(path)) return "";
  return "it could be a scan, but a folder's scans are named NAME.nii, .nii.gz, .hdr with .img, or "
         ".npy; convert or rename it, or move it away";
}

std::map<std::string, std::string> scans_by_stem(const std::string& folder,
                                                 const std::vector<std::string>& results,
                                                 std::vector<PassedOver>& passed_over) {
  std::map<std::string, std::string> scans;
  std::error_code error;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, error)) {
    const std::string stem = is_folder(entry.path()) ? "" : stem_of(entry.path().filename());
    if (stem.empty()) {
      const std::string reason = why_passed_over(entry.path(), results);
      if (!reason.empty()) passed_over.push_back({entry.path(), reason});
    } else if (!scans.emplace(stem, entry.path()).second) {
      fail("\"{}\" and \"{}\" would get the same result; rename one", scans[stem],
           entry.path().string());
    }
  }
  if (error) fail(ErrorKind::kIo, "cannot read \"{}\": {}", folder, error.message());
  for (const auto& [stem, path] : scans) {
    for (const std::string& part : files_of_scans({path}))
      std::erase_if(passed_over, [&](const PassedOver& file) { return file.path == part; });
  }
  std::ranges::sort(passed_over, {}, &PassedOver::path);
  if (scans.empty()) {
    fail(
        "the folder \"{}\" holds no .nii, .nii.gz, .hdr or .npy file{}; convert DICOM with "
        "dcm2niix",
        folder, passed_over.empty() ? "" : text(", only such as \"{}\"", passed_over[0].path));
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

std::vector<std::string> Batch::scans() const {
  std::vector<std::string> all;
  for (const Case& files : cases) all.insert(all.end(), files.scans.begin(), files.scans.end());
  return all;
}

bool is_batch(const std::vector<std::string>& scans, const std::string& /*output*/) {
  return scans.size() == 1 && is_folder(scans[0]);
}

Batch batch_in(const std::string& folder, const std::string& output, const FileOptions& options,
               bool are_single) {
  const ExtraFiles& extras = options.extras;
  Batch batch;
  const std::vector results = {output, extras.logits, extras.preview, extras.prepared};
  std::map<std::string, std::string> scans = scans_by_stem(folder, results, batch.passed_over);
  for (const std::string& path : results) {
    if (!path.empty()) make_result_folder(path, folder);
  }
  std::map<std::string, std::string> taken;
  while (!scans.empty()) {
    auto first = scans.extract(scans.begin());
    std::string name = first.key();
    Case& files = batch.cases.emplace_back(Case{{first.mapped()}});
    if (name.ends_with(kFirstChannel) && name != kFirstChannel) {
      const std::string base = name.substr(0, name.size() - kFirstChannel.size());
      const auto next = [&] { return text("{}_{:04}", base, files.scans.size()); };
      if (!taken.contains(base) && !(are_single && scans.contains(next()))) {
        while (auto channel = scans.extract(next())) files.scans.push_back(channel.mapped());
        name = base;
      }
    }
    taken[name] = first.mapped();
    const char* ending = lower_case(first.mapped()).ends_with(".npy") ? ".npy" : ".nii.gz";
    const auto within = [&](const std::string& place, const std::string& suffix) {
      return place.empty() ? std::string() : (fs::path(place) / (name + suffix)).string();
    };
    files.output = within(output, ending);
    files.extras = {within(extras.logits, text("_logits{}", ending)),
                    within(extras.preview, ".png"), within(extras.prepared, "_prepared.npy")};
  }
  return batch;
}

}  // namespace cuboid
