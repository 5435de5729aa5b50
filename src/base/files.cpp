// Reading files, on any system. Writing them is in os/.
#include "base/files.hpp"

#include <cerrno>
#include <set>
#include <system_error>
#include <utility>

#include "base/error.hpp"
#include "base/limits.hpp"
#include "base/os/reading.hpp"

namespace cuboid {
namespace {

struct Unmapper {
  size_t size;
  void operator()(void* start) const { os::unmap(start, size); }
};

int open_regular(const std::string& path, size_t& size) {
  os::Descriptor file{os::open_to_read(path)};
  if (file.number < 0) os::fail_io("read", path);
  const std::optional<size_t> found = os::size_if_regular(file.number);
  if (!found) {
    fail(ErrorKind::kIo, "cannot read \"{}\": it is {}, not a regular file", path,
         is_folder(path) ? "a folder" : "a pipe or a device");
  }
  size = *found;
  if (size > kLargestFileBytes) {
    fail(ErrorKind::kUnsupported, "cannot read \"{}\": it has {}, and the limit is {}", path,
         byte_size_text(static_cast<double>(size)), byte_size_text(kLargestFileBytes));
  }
  return std::exchange(file.number, -1);
}

thread_local std::set<std::string>* mapped_paths = nullptr;  // within files_mapped_by()

}  // namespace

void os::fail_io(const char* action, const std::string& path) {
  const std::string cause = std::generic_category().message(errno);
  fail(ErrorKind::kIo, "cannot {} \"{}\": {}", action, path, cause);
}

Bytes map_file(const std::string& path) {
  size_t size = 0;
  const os::Descriptor file{open_regular(path, size)};
  if (mapped_paths != nullptr) mapped_paths->insert(path);
  if (size == 0) return {};
  void* start = os::map_to_read(file.number, size);
  if (start == nullptr && errno == ENOMEM) {
    fail(ErrorKind::kOutOfMemory, "out of host memory: {} more was needed to map \"{}\"",
         byte_size_text(static_cast<double>(size)), path);
  }
  if (start == nullptr) os::fail_io("map", path);
  std::shared_ptr<void> mapping(start, Unmapper{size});
  return {std::move(mapping), {static_cast<const std::byte*>(start), size}};
}

Bytes map_file(const std::string& path, const MemoryFiles& held) {
  const auto found = held.find(path);
  if (found == held.end()) return map_file(path);
  return Bytes::copy_of(found->second.data(), found->second.size());
}

bool is_mapped(const Bytes& bytes) { return std::get_deleter<Unmapper>(bytes.owner()) != nullptr; }

void release_pages(const Bytes& bytes) {
  if (is_mapped(bytes)) os::drop_pages(bytes.span());
}

std::vector<std::string> files_mapped_by(const std::function<void()>& work) {
  struct Record {
    std::set<std::string> paths;
    std::set<std::string>* outer = std::exchange(mapped_paths, &paths);

    ~Record() {
      mapped_paths = outer;
      if (outer != nullptr) outer->merge(paths);
    }
  };
  Record record;  // NOLINT(misc-const-correctness): map_file() fills it
  work();
  return {record.paths.begin(), record.paths.end()};
}

FileReader::FileReader(std::string path, const MemoryFiles& held) : path_(std::move(path)) {
  if (const auto found = held.find(path_); found != held.end()) {
    held_ = found->second;
    size_ = found->second.size();
  } else {
    descriptor_ = open_regular(path_, size_);
  }
}

FileReader::~FileReader() {
  if (descriptor_ >= 0) os::close_file(descriptor_);
}

Bytes FileReader::read(size_t offset, size_t size) const {
  if (offset > size_ || size > size_ - offset)
    fail("{} bytes are needed at offset {}, but the data ends at {}", size, offset, size_);
  if (held_) return Bytes::copy_of(held_->data() + offset, size);
  const std::shared_ptr<std::byte> memory = allocate_bytes(static_cast<int64_t>(size));
  for (size_t done = 0; done < size;) {
    const int64_t got =
        os::read_some(descriptor_, offset + done, {memory.get() + done, size - done});
    if (got < 0) os::fail_io("read", path_);
    if (got == 0) fail(ErrorKind::kIo, "\"{}\" shrank while it was read; try again", path_);
    done += got;
  }
  return {memory, {memory.get(), size}};
}

}  // namespace cuboid
