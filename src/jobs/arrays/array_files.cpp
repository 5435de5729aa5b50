#include "jobs/arrays/array_files.hpp"

#include <zip.h>

#include <array>
#include <memory>

#include "base/error.hpp"
#include "base/files.hpp"
#include "base/limits.hpp"
#include "base/npy.hpp"

namespace cuboid {
namespace {

template <auto Release>
struct Releaser {
  void operator()(auto* handle) const { Release(handle); }
};
using Archive = std::unique_ptr<zip_t, Releaser<zip_discard>>;
using Member = std::unique_ptr<zip_file_t, Releaser<zip_fclose>>;
using ZipSource = std::unique_ptr<zip_source_t, Releaser<zip_source_free>>;

ZipSource memory_source(const Bytes& bytes) {
  ZipSource source(zip_source_buffer_create(bytes.data(), bytes.size(), 0, nullptr));
  if (!source) throw std::bad_alloc();
  return source;
}

Archive open_archive(const ZipSource& source, int flags) {
  Archive archive(zip_open_from_source(source.get(), flags, nullptr));
  if (!archive) fail("its zip directory is damaged or cut off; copy or save it again");
  zip_source_keep(source.get());  // the archive has taken one reference
  return archive;
}

// Members may overlap in the file, so it is their sum that is checked.
std::vector<zip_stat_t> list_members(zip_t* archive, size_t archive_size) {
  std::vector<zip_stat_t> members(zip_get_num_entries(archive, 0));
  double total = 0;
  for (size_t i = 0; i < members.size(); ++i) {
    if (zip_stat_index(archive, i, 0, &members[i]) != 0) fail("{}", zip_strerror(archive));
    total += static_cast<double>(members[i].size);
  }
  check_unpacked_size("its arrays", total);
  if (total / kLargestDeflateRatio > static_cast<double>(archive_size)) {
    fail("it is damaged: its arrays claim {}, more than the file can hold", byte_size_text(total));
  }
  return members;
}

Bytes read_member(zip_t* archive, const zip_stat_t& facts) {
  const Member member(zip_fopen_index(archive, facts.index, 0));
  if (!member) fail("it cannot be unpacked ({})", zip_strerror(archive));
  // Asking for one byte more reaches the end, where the checksum is compared.
  const auto memory = allocate_bytes(static_cast<int64_t>(facts.size) + 1);
  uint64_t filled = 0;
  while (filled <= facts.size) {
    const int64_t got = zip_fread(member.get(), memory.get() + filled, facts.size + 1 - filled);
    if (got < 0) fail("it is damaged ({})", zip_file_strerror(member.get()));
    if (got == 0) break;
    filled += got;
  }
  if (filled != facts.size) fail("it is damaged (its size is not the one recorded)");
  return {memory, {memory.get(), facts.size}};
}

std::vector<NamedArray> decode_npz(const Bytes& bytes) {
  const Archive archive = open_archive(memory_source(bytes), ZIP_RDONLY);
  std::vector<NamedArray> arrays;
  for (const zip_stat_t& facts : list_members(archive.get(), bytes.size())) {
    std::string name = facts.name;
    if (name.ends_with(".pkl")) {
      fail("it holds a pickle, as torch.save writes, which is never loaded; use numpy.savez");
    }
    if (name.ends_with(".npy")) name.resize(name.size() - 4);
    try {
      arrays.push_back({name, decode_npy(read_member(archive.get(), facts))});
    } catch (const Error& error) {
      fail(error.kind(), "array \"{}\": {}", name, error.what());
    }
  }
  return arrays;
}

void add_member(zip_t* archive, const NamedArray& array, std::string& header) {
  // libzip only reads the fragments, though their type is not const.
  const Bytes& bytes = array.value.bytes();
  const std::array<zip_buffer_fragment_t, 2> fragments = {{
      {reinterpret_cast<uint8_t*>(header.data()), header.size()},
      {reinterpret_cast<uint8_t*>(const_cast<std::byte*>(bytes.data())), bytes.size()},
  }};
  zip_source_t* source =
      zip_source_buffer_fragment(archive, fragments.data(), bytes.empty() ? 1 : 2, 0);
  const int64_t index = zip_file_add(archive, (array.name + ".npy").c_str(), source, 0);
  if (index < 0) zip_source_free(source);
  if (index < 0 || zip_set_file_compression(archive, index, ZIP_CM_STORE, 0) != 0) {
    fail("cannot store the array \"{}\": {}", array.name, zip_strerror(archive));
  }
}

// Keras's and PyTorch's models are zip files too.
bool is_npz(const Bytes& content) {
  if (!content.chars().starts_with("PK")) return false;
  const ZipSource memory = memory_source(content);
  const Archive archive = open_archive(memory, ZIP_RDONLY);
  for (int64_t i = 0; i < zip_get_num_entries(archive.get(), 0); ++i) {
    const char* name = zip_get_name(archive.get(), i, 0);
    if (name == nullptr || !std::string_view(name).ends_with(".npy")) return false;
  }
  return true;
}

}  // namespace

std::vector<NamedArray> read_arrays(const std::string& path) {
  const Bytes bytes = map_file(path);
  try {
    if (is_npy(bytes)) return {{"", decode_npy(bytes)}};
    if (bytes.chars().starts_with("PK")) return decode_npz(bytes);
    if (bytes.empty()) fail("it is empty");
    if (bytes.chars().starts_with('\x80')) {
      fail("it is a pickle, which is never loaded; use numpy.save or numpy.savez");
    }
    fail("it is neither a .npy nor a .npz file; write one with numpy.save or numpy.savez");
  } catch (const Error& error) {
    fail(error.kind(), "cannot read \"{}\": {}", path, error.what());
  }
}

const OutputKind kArraysOutput = {
    "a .npz file, or a .npy file that cuboid wrote", [](const Bytes& content) {
      return as_written_by_cuboid(content).has_value() || is_npz(content);
    }};
const OutputKind kDumpOutput = {"a dump that cuboid wrote", [](const Bytes& content) {
                                  const std::optional<Tensor> array = as_written_by_cuboid(content);
                                  return array ? array->extents().size() > 4 : is_npz(content);
                                }};

void write_npy(AtomicFile& file, const Tensor& tensor) {
  const std::string header = npy_header(tensor.type(), tensor.extents());
  file.write(std::as_bytes(std::span(header)));
  file.write(tensor.bytes().span());
}

void write_npy(const std::string& path, const Tensor& tensor) {
  AtomicFile file(path);
  write_npy(file, tensor);
  file.commit();
}

void write_npz(const std::string& path, const std::vector<NamedArray>& arrays) {
  // The archive is made in memory, so that AtomicFile decides how it reaches the path.
  const ZipSource memory = memory_source({});
  std::vector<std::string> headers;
  for (const NamedArray& array : arrays)
    headers.push_back(npy_header(array.value.type(), array.value.extents()));
  Archive archive = open_archive(memory, ZIP_TRUNCATE);
  for (size_t i = 0; i < arrays.size(); ++i) add_member(archive.get(), arrays[i], headers[i]);
  zip_t* finished = archive.release();
  if (zip_close(finished) != 0) {
    archive.reset(finished);
    fail(ErrorKind::kIo, "cannot write \"{}\": {}", path, zip_strerror(finished));
  }

  AtomicFile file(path);
  std::vector<std::byte> chunk(size_t{1} << 20);
  expect(zip_source_open(memory.get()) == 0, "an archive in memory can be read back");
  while (const int64_t got = zip_source_read(memory.get(), chunk.data(), chunk.size())) {
    expect(got > 0, "an archive in memory can be read back");
    file.write(std::span(chunk).first(got));
  }
  file.commit();
}

}  // namespace cuboid
