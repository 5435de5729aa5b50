#include "scans/dicom/files.hpp"

#include <cstring>
#include <filesystem>
#include <future>
#include <set>

#include "base/checked.hpp"
#include "base/files.hpp"
#include "base/isolation.hpp"
#include "base/limits.hpp"
#include "base/os/memory.hpp"
#include "recipes/typed_text.hpp"
#include "scans/dicom/gdcm.hpp"
#include "scans/gzip.hpp"

namespace cuboid::dicom {
namespace {

namespace fs = std::filesystem;
using namespace std::string_view_literals;

constexpr size_t kPreambleBytes = 128;
constexpr size_t kMostFiles = 100'000;
constexpr int64_t kMostFilePixelBytes = int64_t{4} << 30;  // DICOM's lengths have 32 bits

// A damaged length would have GDCM fill gigabytes with zeros.
void limit_growth(int64_t file_bytes) {
  constexpr int64_t kBaseBytes = 512 << 20;
  constexpr int64_t kCopies = 16;
  os::limit_growth(kBaseBytes + (kCopies * file_bytes));
}

struct Task {
  const File* file;
  int64_t bytes;  // of the file, and of what it decodes to
  std::function<std::string()> work;
};

constexpr char kDone = '+';
constexpr char kRefused = '-';

std::string run_in_child(std::span<const Task> tasks) {
  limit_growth(std::ranges::max(tasks, {}, &Task::bytes).bytes);
  std::string results(1, kDone);
  try {
    for (const Task& task : tasks) about(*task.file, [&] { results += task.work(); });
  } catch (const Error& error) {
    return kRefused + std::string(error.what());
  } catch (const std::bad_alloc&) {
    return "";  // within the limit above, only a damaged file needs so much
  }
  return results;
}

// The tasks' results, joined. One child does all; after a crash, halving finds the file.
std::string run_apart(std::span<const Task> tasks) {
  constexpr int64_t kBaseSeconds = 10;
  constexpr int64_t kSlowestBytesPerSecond = 256 << 10;
  int64_t bytes = 0;
  for (const Task& task : tasks) bytes += task.bytes;
  const std::string result = run_isolated([&] { return run_in_child(tasks); },
                                          kBaseSeconds + (bytes / kSlowestBytesPerSecond))
                                 .value_or("");
  if (result.starts_with(kDone)) return result.substr(1);
  if (result.starts_with(kRefused)) fail("{}", result.substr(1));
  if (tasks.size() == 1)
    about(*tasks[0].file, [] { fail("it is damaged, and GDCM cannot read it; copy it again"); });
  const std::string first = run_apart(tasks.first(tasks.size() / 2));
  return first + run_apart(tasks.subspan(tasks.size() / 2));
}

// Stops when `visit` gives false.
void each_file(const std::string& folder, const std::function<bool(const fs::path&)>& visit) {
  std::error_code error;
  size_t count = 0;
  for (fs::recursive_directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    if (++count > kMostFiles) {
      fail(ErrorKind::kUnsupported,
           "\"{}\" holds more than the limit of {} files; give the folder of one series", folder,
           kMostFiles);
    }
    if (entry->path().filename().string().starts_with('.')) {
      entry.disable_recursion_pending();
    } else if (!is_folder(entry->path()) && !visit(entry->path())) {
      return;
    }
  }
  if (error) fail(ErrorKind::kIo, "cannot read all of \"{}\": {}", folder, error.message());
}

// Some scanners name files by numbers with dots between them.
std::string ending_of(const fs::path& path) {
  const std::string ending = lower_case(path.extension().string());
  return ending.find_first_not_of(".0123456789") == std::string::npos ? "" : ending;
}

// What the slices of a series have in common, such as "SE2/IM".
std::string without_numbers(const fs::path& path) {
  std::string name = path.filename();
  std::erase_if(name, [](char c) { return c >= '0' && c <= '9'; });
  return path.parent_path() / name;
}

Listing list_folder(const std::string& folder) {
  Listing listing;
  std::set<std::string> endings;
  std::set<std::string> patterns;
  std::vector<File> others;
  each_file(folder, [&](const fs::path& path) {
    const std::string name = path.lexically_relative(folder);
    if (lower_case(path.filename().string()) == "dicomdir") return true;
    if (ending_of(path) == ".dcm" || is_dicom_file(path)) {
      listing.files.push_back({path, name});
      endings.insert(ending_of(path));
      patterns.insert(without_numbers(path));
    } else {
      others.push_back({path, name});
    }
    return true;
  });
  for (File& other : others) {
    if (patterns.contains(without_numbers(other.path))) {
      listing.files.push_back(std::move(other));  // a slice that lost its start, or is empty
    } else if (endings.contains(ending_of(other.path))) {
      listing.strays.push_back(other.name);
    }
  }
  std::ranges::sort(listing.files, {}, &File::path);
  std::ranges::sort(listing.strays);
  if (listing.files.empty()) fail("it is a folder, and holds no DICOM file");
  return listing;
}

std::shared_ptr<void> shared_memory(int64_t size) {
  std::shared_ptr<void> memory = os::allocate_shared(size);
  if (!memory) {
    fail(ErrorKind::kOutOfMemory, "out of host memory: {} more was needed",
         byte_size_text(static_cast<double>(size)));
  }
  return memory;
}

// Fails if its stream is truncated or damaged.
void check_deflated(const Bytes& content) {
  constexpr size_t kMetaLengthOffset = 140;
  uint32_t length = 0;
  std::memcpy(&length, content.slice(kMetaLengthOffset, sizeof length).data(), sizeof length);
  const size_t start = kMetaLengthOffset + sizeof length + length;
  unpacked(content.slice(start, content.size() - start), 0, Packing::kDeflate);
}

// As a sequence of one item, which keeps the headers of several files apart.
std::string encoded_header(const Gdcm& gdcm, const std::string& path) {
  constexpr std::string_view kDeflated = "1.2.840.10008.1.2.1.99";
  const Bytes content = map_file(path);
  if (!has_dicom_start(content.chars()))
    fail("it is not DICOM, or is damaged; copy it again, or move it away");
  DataSet header = gdcm.parse_header(content);
  if (header.text("TransferSyntaxUID") == kDeflated) check_deflated(content);
  return encode(DataSet().set_item("SourceImageSequence", std::move(header)));
}

PixelFacts facts_of(const DataSet& header, size_t size) {
  const double bits =
      header.number("BitsStored").value_or(header.number("BitsAllocated").value_or(0));
  return {size, static_cast<int>(bits), header.number("PixelRepresentation") == 1};
}

int64_t size_of(const File& file) { return static_cast<int64_t>(FileReader(file.path).size()); }

}  // namespace

void about(const File& file, const std::function<void()>& work) {
  try {
    work();
  } catch (const Error& error) {
    if (file.name.empty()) throw;
    fail(error.kind(), "its file \"{}\": {}", file.name, error.what());
  }
}

bool has_dicom_start(std::string_view content) {
  if (content.size() > kPreambleBytes && content.substr(kPreambleBytes, 4) == "DICM") return true;
  // With no preamble, it opens with a low tag of group 2 or 8, and then a type or a short length.
  if (content.size() < 8) return false;
  const std::string_view group = content.substr(0, 2);
  const bool is_little = (group == "\2\0"sv || group == "\10\0"sv) && content[3] == 0;
  const auto is_capital = [](char c) { return c >= 'A' && c <= 'Z'; };
  return (is_little || (group == "\0\10"sv && content[2] == 0)) &&
         ((is_capital(content[4]) && is_capital(content[5])) ||
          (is_little && content[4] != 0 && content.substr(5, 3) == "\0\0\0"sv));
}

bool is_dicom_file(const std::string& path) {
  try {
    const FileReader file(path);
    return has_dicom_start(file.read(0, std::min(file.size(), kPreambleBytes + 4)).chars());
  } catch (const Error&) {
    return false;
  }
}

bool holds_dicom(const std::string& folder) {
  bool found = false;
  try {
    each_file(folder, [&](const fs::path& path) { return !(found = is_dicom_file(path)); });
  } catch (const Error&) {
    return false;
  }
  return found;
}

Listing read_headers(const std::string& path) {
  Listing listing = is_folder(path) ? list_folder(path) : Listing{.files = {{path}}};
  const Gdcm& gdcm = load_gdcm();
  std::vector<Task> tasks;
  for (const File& file : listing.files) {
    tasks.push_back({&file, size_of(file), [&] { return encoded_header(gdcm, file.path); }});
  }
  DataSet all = decode(run_apart(tasks));
  for (size_t i = 0; i < listing.files.size(); ++i)
    listing.files[i].header = std::move(all.elements.at(i).items.at(0));
  return listing;
}

Bytes read_pixels(const std::vector<PixelSource>& sources, int64_t slices, int64_t slice_bytes,
                  int threads) {
  constexpr int64_t kLeastBytesPerChild = 4 << 20;
  const int64_t total = checked_multiply(slices, slice_bytes);
  check_unpacked_size("it", static_cast<double>(total));
  std::shared_ptr<void> memory;
  std::vector<Task> tasks;
  for (const PixelSource& source : sources) {
    const int64_t size = checked_multiply(source.frames, slice_bytes);
    if (size > kMostFilePixelBytes) {
      fail(ErrorKind::kUnsupported, "one file's pixels are {}, and the limit is {}",
           byte_size_text(static_cast<double>(size)), byte_size_text(kMostFilePixelBytes));
    }
    tasks.push_back({source.file, size_of(*source.file) + size, [&, size] {
                       const std::vector<char> pixels = load_gdcm().decode_pixels(
                           map_file(source.file->path), facts_of(source.file->header, size));
                       for (const auto& [frame, slice] : source.places) {
                         std::memcpy(static_cast<char*>(memory.get()) + (slice * slice_bytes),
                                     &pixels[frame * slice_bytes], slice_bytes);
                       }
                       return std::string();
                     }});
  }
  memory = shared_memory(total);
  const size_t children =
      std::min({int64_t{threads}, std::ssize(tasks), ceil_div(total, kLeastBytesPerChild)});
  std::vector<std::future<std::string>> shares;
  for (size_t child = 0; child < children; ++child) {
    const size_t first = tasks.size() * child / children;
    const size_t end = tasks.size() * (child + 1) / children;
    shares.push_back(std::async(child == 0 ? std::launch::deferred : std::launch::async, run_apart,
                                std::span<const Task>(tasks).subspan(first, end - first)));
  }
  for (std::future<std::string>& share : shares) share.get();
  return {memory, {static_cast<const std::byte*>(memory.get()), static_cast<size_t>(total)}};
}

}  // namespace cuboid::dicom
