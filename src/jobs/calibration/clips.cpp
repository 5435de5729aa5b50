#include "jobs/calibration/clips.hpp"

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <set>

#include <nlohmann/json.hpp>
#include "base/error.hpp"
#include "base/files.hpp"
#include "base/os/paths.hpp"
#include "jobs/calibration/arrays.hpp"
#include "jobs/video/classify.hpp"
#include "recipes/typed_text.hpp"

namespace cuboid {
namespace {

namespace fs = std::filesystem;

constexpr size_t kMostVideos = 64;
constexpr size_t kMostClips = 128;  // of all the videos

std::vector<std::string> videos_in(const std::vector<std::string>& paths) {
  const std::set<std::string> pictures = {".png", ".jpg",  ".jpeg", ".bmp",
                                          ".tif", ".tiff", ".webp"};
  const std::set<std::string> notes = {".txt", ".csv", ".tsv", ".json", ".md", ".db"};
  std::set<std::string> videos;
  for (const std::string& path : paths) {
    if (!is_folder(path)) videos.insert(path);
    std::error_code error;
    for (fs::recursive_directory_iterator entry(path, error), end; entry != end;
         entry.increment(error)) {
      const std::string ending = lower_case(entry->path().extension().string());
      if (entry->path().filename().string().starts_with('.')) {
        entry.disable_recursion_pending();
      } else if (entry->is_regular_file(error) && !notes.contains(ending)) {
        videos.insert(pictures.contains(ending) ? entry->path().parent_path() : entry->path());
      }
    }
  }
  if (videos.empty()) fail("\"{}\" holds no arrays or videos to calibrate on", paths[0]);
  return {videos.begin(), videos.end()};
}

class TemporaryFolder {
 public:
  TemporaryFolder() {
    std::error_code error;
    const fs::path folder = fs::temp_directory_path(error);
    if (!error) path_ = os::make_private_folder(folder / "cuboid-");
    if (path_.empty())
      fail(ErrorKind::kIo, "cannot make a temporary folder for the clips; check TMPDIR");
  }
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder() {
    std::error_code error;
    fs::remove_all(path_, error);
  }

  const std::string& path() const { return path_; }

 private:
  std::string path_;
};

}  // namespace

calibration::Data calibration_clips(const std::string& model, const std::vector<std::string>& paths,
                                    const RecipeDocument& recipe, ClassifyOptions options,
                                    const BuildOptions& build_options) {
  const Reporter& reporter = build_options.reporter;
  const std::vector<std::string> found = videos_in(paths);
  const std::vector<std::string> videos = calibration::spread_over(found, kMostVideos);
  if (found.size() > kMostVideos)
    reporter.note(text("calibrating on {} of the {} videos", kMostVideos, found.size()));
  const TemporaryFolder folder;
  options.dump = folder.path() + "/clips.npz";
  Model source(model, build_options);
  const Graph graph = *source.graph();
  BuildOptions quiet = build_options;
  quiet.reporter.on_progress = nullptr;
  Classifier classifier(source, recipe, options, quiet);

  calibration::Data data;
  for (size_t i = 0; i < videos.size(); ++i) {
    reporter.progress("preparing videos", static_cast<int64_t>(i), std::ssize(videos));
    if (classifier.classify_each({videos[i]}).at("cases").empty()) continue;  // it has warned
    std::vector<calibration::Sample> samples = calibration::spread_over(
        samples_in(options.dump, graph, reporter), kMostClips / videos.size());
    // The clips that are left out would stay in memory beside them.
    for (calibration::Sample& sample : samples) {
      for (Tensor& input : sample)
        input = {input.type(), input.extents(),
                 Bytes::copy_of(input.bytes().data(), input.bytes().size())};
    }
    data.cases.push_back(std::move(samples));
  }
  if (data.cases.empty())
    fail("no video in \"{}\" can be read, so there is nothing to calibrate on", paths[0]);
  return data;
}

}  // namespace cuboid
