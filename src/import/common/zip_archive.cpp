#include "import/common/zip_archive.hpp"

#include <zip.h>

#include "base/error.hpp"
#include "base/limits.hpp"

namespace cuboid::importer {

ZipArchive::ZipArchive(Bytes content, std::string kind)
    : content_(std::move(content)), kind_(std::move(kind)) {
  zip_source_t* source = zip_source_buffer_create(content_.data(), content_.size(), 0, nullptr);
  if (source == nullptr) fail(ErrorKind::kOutOfMemory, "there is no memory to open the archive");
  zip_t* opened = zip_open_from_source(source, ZIP_RDONLY, nullptr);
  if (opened == nullptr) {
    zip_source_free(source);
    fail_as_damaged("its list of members cannot be read");
  }
  zip_.reset(opened, zip_discard);
}

void ZipArchive::fail_as_damaged(std::string_view detail) const {
  fail("this {} is damaged or cut short ({}); download or save it again", kind_, detail);
}

std::optional<ZipArchive::Member> ZipArchive::find(const std::string& name, unsigned flags) const {
  zip_stat_t facts;
  if (zip_stat(zip_.get(), name.c_str(), flags, &facts) != 0) return std::nullopt;
  return Member{facts.name, facts.index, facts.size};
}

std::optional<ZipArchive::Member> ZipArchive::find(const std::string& name) const {
  return find(name, 0);
}

std::optional<ZipArchive::Member> ZipArchive::find_in_any_folder(const std::string& name) const {
  const std::optional<Member> at_top = find(name);
  return at_top ? at_top : find(name, ZIP_FL_NODIR);
}

Bytes ZipArchive::read(const Member& member) const {
  check_unpacked_size(member.name, static_cast<double>(member.size));
  if (member.size / kLargestDeflateRatio > content_.size()) {
    fail_as_damaged(text("{} has an impossible size", member.name));
  }
  const std::unique_ptr<zip_file_t, decltype(&zip_fclose)> file(
      zip_fopen_index(zip_.get(), member.index, 0), zip_fclose);
  if (!file) fail_as_damaged(text("{}: {}", member.name, zip_strerror(zip_.get())));

  const auto size = static_cast<int64_t>(member.size);
  const std::shared_ptr<std::byte> bytes = allocate_bytes(size);
  char beyond = 0;  // libzip compares the checksum on reaching the end
  if (zip_fread(file.get(), bytes.get(), size) != size || zip_fread(file.get(), &beyond, 1) != 0) {
    fail_as_damaged(text("{} does not match its size or checksum", member.name));
  }
  return {bytes, {bytes.get(), member.size}};
}

}  // namespace cuboid::importer
