#include "jobs/volume/folders.hpp"

#include <algorithm>
#include <filesystem>
#include <map>
#include <set>

#include "base/error.hpp"
#include "base/files.hpp"
#include "recipes/typed_text.hpp"
#include "scans/dicom/files.hpp"
#include "scans/scan.hpp"
#include "scans/score_file.hpp"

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
      has_ending(path, {".mnc", ".dcm", ".ima", ".img", ".par", ".head", ".vtk", ".tif", ".tiff",
                        ".npz", ".gz", ".zip"}))
    return true;
  try {
    const FileReader file(path);
    return file.read(0, std::min(file.size(), kSniffedBytes)).chars().find('\0') !=
           std::string_view::npos;
  } catch (const Error&) {
    return true;
  }
}

bool is_left_alone(const fs::path& folder, const std::vector<std::string>& results) {
  std::error_code error;
  const auto is_it = [&](const std::string& result) {
    return fs::equivalent(result, folder, error);
  };
  return folder.filename().string().starts_with('.') || std::ranges::any_of(results, is_it);
}

bool holds_scans(const fs::path& folder, const std::vector<std::string>& results) {
  if (is_left_alone(folder, results)) return false;
  std::error_code error;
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
    return holds_scans(path, results) ? "it is a folder with no DICOM, and only the scans directly "
                                        "in the one given are read; segment "
                                        "it on its own"
                                      : "";
  }
  if (!could_be_scan(path)) return "";
  std::vector<std::string> endings;
  for (const ScanFormat* format : scan_formats())
    endings.insert(endings.end(), format->endings.begin(), format->endings.end());
  return text(
      "it could be a scan, but a folder's scans are DICOM or end in one of {}; convert or rename "
      "it, or move it away",
      join(endings, ", "));
}

// A scan's stem, and the ending of its labels.
using Key = std::pair<std::string, std::string>;
using Scans = std::map<Key, std::string>;

class Lister {
 public:
  Lister(const std::string& folder, const std::vector<std::string>& results,
         const BatchOptions& options, std::vector<PassedOver>& passed_over)
      : folder_(folder), results_(results), options_(options), passed_over_(passed_over) {}

  Scans list() {
    std::error_code error;
    for (const fs::directory_entry& entry : fs::directory_iterator(folder_, error))
      sort(entry.path());
    if (error) fail(ErrorKind::kIo, "cannot read \"{}\": {}", folder_, error.message());
    add_named();
    add_series();
    std::ranges::sort(passed_over_, {}, &PassedOver::path);
    if (scans_.empty()) {
      fail("the folder \"{}\" holds no scan{}", folder_,
           passed_over_.empty() ? ""
                                : text(" that is read, only such as \"{}\": {}",
                                       passed_over_[0].path, passed_over_[0].reason));
    }
    return scans_;
  }

 private:
  void sort(const fs::path& path) {
    if (is_folder(path)) {
      (!is_left_alone(path, results_) && dicom::holds_dicom(path) ? series_ : others_).insert(path);
    } else if (!stem_of(path.filename()).empty()) {
      named_.insert(path);
    } else if (path.filename().string().starts_with('.') || !dicom::is_dicom_file(path)) {
      others_.insert(path);
    } else if (lower_case(path.filename().string()) != "dicomdir") {
      loose_.insert(path);
    }
  }

  std::string ending_or(std::string_view own) const {
    return options_.labels_ending.empty() ? std::string(own) : options_.labels_ending;
  }

  void add_named() {
    std::set<std::string> parts;  // such as the .img of a pair
    for (const std::string& path : named_) {
      for (const std::string& part : files_of_scans({path})) {
        if (part != path) parts.insert(fs::path(folder_) / fs::path(part).filename());
      }
    }
    for (const std::string& path : named_) {
      if (parts.contains(path)) continue;
      const Key key = {stem_of(fs::path(path).filename()),
                       ending_or(scan_ending(path).format->label_endings[0])};
      if (!scans_.emplace(key, path).second)
        fail("\"{}\" and \"{}\" would get the same result; rename one", scans_[key], path);
    }
    for (const std::string& path : others_) {
      const std::string reason = parts.contains(path) ? "" : why_passed_over(path, results_);
      if (!reason.empty()) passed_over_.push_back({path, reason});
    }
  }

  void add_series() {
    // A series is read with its inner folders, which would then count twice.
    if (!loose_.empty() && series_.empty()) {
      series_.insert(folder_);
    } else if (!loose_.empty()) {
      passed_over_.push_back({*loose_.begin(), text("it is one of {} DICOM file(s) beside folders "
                                                    "of them; move them into a folder of their own",
                                                    loose_.size())});
    }
    for (const std::string& path : series_) {
      std::error_code error;
      const fs::path name = path == folder_ ? fs::canonical(path, error) : fs::path(path);
      const Key key = {name.filename(), ending_or(".nii.gz")};
      if (!scans_.emplace(key, path).second)
        passed_over_.push_back(
            {path, text("it would get the same result as \"{}\"; rename one", scans_[key])});
    }
  }

  const std::string& folder_;
  const std::vector<std::string>& results_;
  const BatchOptions& options_;
  std::vector<PassedOver>& passed_over_;
  std::set<std::string> named_;
  std::set<std::string> series_;  // folders of DICOM
  std::set<std::string> loose_;   // files of DICOM
  std::set<std::string> others_;
  Scans scans_;
};

// That of the same ending, if there are several.
Scans::iterator find_stem(Scans& scans, const Key& key) {
  if (scans.contains(key)) return scans.find(key);
  const auto found = scans.lower_bound({key.first, ""});
  return found != scans.end() && found->first.first == key.first ? found : scans.end();
}

bool names_a_file(const std::string& path) {
  return !is_folder(path) &&
         (label_ending(path).format != nullptr || scan_ending(path).format != nullptr ||
          has_scores_ending(path) || path.ends_with(".png"));
}

void check_endings(const BatchOptions& options) {
  const std::string& labels = options.labels_ending;
  if (!labels.empty() && label_ending(labels).text != labels)
    fail("--output-ending is \"{}\", but takes {}", labels, label_endings_text());
}

Case case_named(const std::string& name, const std::string& ending, const std::string& output,
                const FileOptions& options) {
  const auto within = [&](const std::string& place, const std::string& suffix) {
    return place.empty() ? std::string() : (fs::path(place) / (name + suffix)).string();
  };
  std::string scores = options.batch.scores_ending;
  if (scores.empty()) scores = ending == ".npy" ? ".npy" : ".nii.gz";
  const ExtraFiles& extras = options.extras;
  return {
      .output = within(output, ending),
      .extras = {within(extras.logits, "_logits" + scores),
                 // CASE.npz is nnU-Net's name for them.
                 within(extras.probabilities, (scores == ".npz" ? "" : "_probabilities") + scores),
                 within(extras.preview, ".png"), within(extras.prepared, "_prepared.npy"),
                 within(extras.masks, "/")},
      .series = options.series,
      .threads = options.threads};
}

void make_result_folder(const std::string& path, const std::string& scans) {
  if (names_a_file(path)) {
    fail("\"{}\" is a folder of scans, so \"{}\" must name a folder too", scans, path);
  }
  std::error_code error;
  if (fs::equivalent(path, scans, error)) {
    fail("results in \"{}\" would replace the scans; choose another folder", path);
  }
  make_folder(path);
}

}  // namespace

std::vector<std::string> Batch::scans() const {
  std::vector<std::string> all;
  for (const Case& files : cases) all.insert(all.end(), files.scans.begin(), files.scans.end());
  return all;
}

bool is_batch(const std::vector<std::string>& scans, const std::string& output) {
  return scans.size() == 1 && is_folder(scans[0]) &&
         !(names_a_file(output) && dicom::holds_dicom(scans[0]));
}

Batch batch_in(const std::string& folder, const std::string& output, const FileOptions& options,
               bool are_single) {
  check_endings(options.batch);
  const auto& [logits, probabilities, preview, prepared, masks] = options.extras;
  const std::vector results = {output, logits, probabilities, preview, prepared, masks};
  Batch batch{.volumes = options.volumes, .resume = options.batch.resume};
  Scans scans = Lister(folder, results, options.batch, batch.passed_over).list();
  for (const std::string& path : results) {
    if (!path.empty()) make_result_folder(path, folder);
  }
  std::set<Key> taken;
  for (int index = 0; !scans.empty(); ++index) {
    auto first = scans.extract(scans.begin());
    std::string name = first.key().first;
    const std::string& ending = first.key().second;
    std::vector<std::string> channels = {first.mapped()};
    if (name.ends_with(kFirstChannel) && name != kFirstChannel) {
      const std::string base = name.substr(0, name.size() - kFirstChannel.size());
      const auto next = [&] {
        return find_stem(scans, {text("{}_{:04}", base, channels.size()), ending});
      };
      if (!taken.contains({base, ending}) && !(are_single && next() != scans.end())) {
        while (next() != scans.end()) channels.push_back(scans.extract(next()).mapped());
        name = base;
      }
    }
    taken.emplace(name, ending);
    if (index % options.batch.parts != options.batch.part) continue;
    batch.cases.emplace_back(case_named(name, ending, output, options)).scans = channels;
  }
  return batch;
}

}  // namespace cuboid
