#include "jobs/video/picture_files.hpp"

#include <algorithm>
#include <filesystem>

#include "base/parse.hpp"
#include "recipes/typed_text.hpp"

namespace cuboid {
namespace {

namespace fs = std::filesystem;

constexpr size_t kMostFiles = 1'000'000;
constexpr std::string_view kDigits = "0123456789";

// The same for all spellings of one format's ending, and empty for what is not a picture.
std::string picture_format(const fs::path& name) {
  std::string ending = lower_case(name.extension().string());
  if (ending == ".jpeg") return ".jpg";
  if (ending == ".tiff") return ".tif";
  for (const char* known : {".jpg", ".png", ".bmp", ".tif", ".webp", ".ppm", ".pgm", ".tga", ".jp2",
                            ".jxl", ".avif", ".heic"}) {
    if (ending == known) return ending;
  }
  return "";
}

struct NumberedName {
  std::string name;
  std::string series;  // the name without its numbers
  // Each number as its count of digits and the digits, so that any length sorts rightly.
  std::vector<std::pair<size_t, std::string>> numbers;
};

NumberedName numbered(const std::string& name) {
  NumberedName result = {.name = name};
  const std::string stem = fs::path(name).stem();
  for (size_t at = 0; at < stem.size();) {
    const size_t end = std::min(stem.find_first_not_of(kDigits, at), stem.size());
    result.series += end == at ? stem[at++] : '/';
    if (end < at) continue;
    const size_t first = std::min(stem.find_first_not_of('0', at), end);
    result.numbers.emplace_back(end - first, stem.substr(first, end - first));
    at = end;
  }
  result.series += picture_format(name);
  return result;
}

std::string pattern_like(const fs::path& folder, const std::string& name) {
  const std::string stem = fs::path(name).stem();
  const size_t last = stem.find_last_of(kDigits);
  if (last == std::string::npos) return folder / name;
  const size_t first = stem.find_last_not_of(kDigits, last) + 1;
  return folder / (name.substr(0, first) + "%d" + name.substr(last + 1));
}

// Of sorted names: the first of a second video, as cam2_001 is after cam1_001 and cam1_002. A clock
// also starts again, but seldom where it began.
const NumberedName* second_start(const std::vector<NumberedName>& files) {
  if (files.size() < 3 || files[0].numbers.size() < 2) return nullptr;
  const auto& first = files[0].numbers;
  const auto counter = std::ranges::mismatch(first, files[1].numbers).in1 - first.begin();
  for (const NumberedName& file : files) {
    if (std::equal(first.begin(), first.begin() + counter, file.numbers.begin())) continue;
    return file.numbers[counter] == first[counter] ? &file : nullptr;
  }
  return nullptr;
}

std::vector<std::string> in_order(const fs::path& folder, const std::vector<std::string>& names) {
  std::vector<NumberedName> files;
  for (const std::string& name : names) files.push_back(numbered(name));
  std::ranges::sort(files, {}, [](const NumberedName& file) {
    return std::tie(file.series, file.numbers, file.name);
  });
  const auto fail_as_two = [&](const NumberedName& one, const NumberedName& other) {
    fail(
        "\"{}\" holds more than one series of pictures, such as \"{}\" and \"{}\"; name one, as in "
        "{}",
        folder.string(), one.name, other.name,
        pattern_like(folder, (one.numbers.empty() ? other : one).name));
  };
  if (files.front().series != files.back().series) fail_as_two(files.front(), files.back());
  if (const auto same = std::ranges::adjacent_find(files, {}, &NumberedName::numbers);
      same != files.end()) {
    fail("\"{}\" and \"{}\" in \"{}\" have the same number; remove one", same->name, same[1].name,
         folder.string());
  }
  if (const NumberedName* other = second_start(files)) fail_as_two(files[0], *other);
  std::vector<std::string> paths;
  for (const NumberedName& file : files) paths.push_back(folder / file.name);
  return paths;
}

template <typename Wanted>
std::vector<std::string> names_in(const fs::path& folder, Wanted is_wanted) {
  std::vector<std::string> names;
  std::error_code error;
  for (fs::directory_iterator entry(folder.empty() ? "." : folder, error);
       !error && entry != fs::directory_iterator(); entry.increment(error)) {
    if (const std::string name = entry->path().filename(); is_wanted(name)) names.push_back(name);
    if (names.size() > kMostFiles)
      fail("\"{}\" has more than {} pictures; make a video of them", folder.string(), kMostFiles);
  }
  if (error) fail(ErrorKind::kIo, "cannot read \"{}\": {}", folder.string(), error.message());
  return names;
}

}  // namespace

std::vector<std::string> pictures_in_folder(const std::string& folder) {
  // macOS leaves a hidden file with the same ending beside each.
  const std::vector<std::string> names = names_in(folder, [](const std::string& name) {
    return !name.starts_with('.') && !picture_format(name).empty();
  });
  if (names.empty() || (names.size() == 1 && numbered(names[0]).numbers.empty())) {
    fail(
        "the folder \"{}\" has no frames, which are numbered pictures such as 001.jpg; if it holds "
        "videos, name those, as in {}",
        folder, (fs::path(folder) / "*.mp4").string());
  }
  return in_order(folder, names);
}

std::vector<std::string> pictures_of_pattern(const std::string& pattern) {
  const std::string form = fs::path(pattern).filename();
  const size_t start = form.rfind('%');
  const size_t end = form.find_first_not_of(kDigits, start + 1);
  if (start == std::string::npos || end == std::string::npos || form[end] != 'd') return {};
  const std::string head = form.substr(0, start);
  const std::string tail = form.substr(end + 1);
  const size_t width = number<size_t>(form.substr(start + 1, end - start - 1)).value_or(0);
  const fs::path folder = fs::path(pattern).parent_path();
  const std::vector<std::string> names = names_in(folder, [&](std::string_view name) {
    if (name.size() <= head.size() + tail.size() || !name.starts_with(head) ||
        !name.ends_with(tail))
      return false;
    name = name.substr(head.size(), name.size() - head.size() - tail.size());
    return name.find_first_not_of(kDigits) == std::string_view::npos &&
           (width == 0 || name.size() == width || (name.size() > width && name[0] != '0'));
  });
  if (names.empty()) fail(ErrorKind::kIo, "\"{}\" has no frames: no file matches it", pattern);
  return in_order(folder, names);
}

}  // namespace cuboid
