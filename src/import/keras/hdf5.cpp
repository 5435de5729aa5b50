#include "import/keras/hdf5.hpp"

#include <hdf5.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "base/checked.hpp"
#include "base/isolation.hpp"
#include "base/limits.hpp"

// libhdf5 crashes or spins on some damaged files, is not thread-safe, and has global settings. So
// it runs only in a child process, which lists the file's objects as records.
namespace cuboid::importer::keras {
namespace {

constexpr int kDeepestGroup = 100;
constexpr int64_t kMostObjects = 1'000'000;
constexpr int64_t kBestCompression = 1100;  // just above what deflate can reach

enum class Record : uint8_t { kObject, kAttribute, kTensorInFile, kTensorCopy, kUnread };

class RecordWriter {
 public:
  void number(int64_t value) { bytes.append(reinterpret_cast<const char*>(&value), sizeof value); }
  void string(std::string_view value) {
    number(std::ssize(value));
    bytes += value;
  }
  void start(Record record) { number(static_cast<int64_t>(record)); }

  std::string bytes;
};

class RecordReader {
 public:
  explicit RecordReader(std::string_view bytes) : rest_(bytes) {}

  bool is_done() const { return rest_.empty(); }
  int64_t number() {
    int64_t value = 0;
    std::memcpy(&value, take(sizeof value).data(), sizeof value);
    return value;
  }
  std::string_view string() { return take(number()); }

 private:
  std::string_view take(size_t size) {
    expect(size <= rest_.size(), "a record is whole");
    const std::string_view taken = rest_.substr(0, size);
    rest_.remove_prefix(size);
    return taken;
  }

  std::string_view rest_;
};

// ---- In the child ----

template <typename Status>
Status checked(Status status) {
  if (status < 0) fail("libhdf5 failed");
  return status;
}

class Handle {
 public:
  explicit Handle(hid_t id) : id_(checked(id)) {}
  Handle(const Handle&) = delete;
  Handle& operator=(const Handle&) = delete;
  ~Handle() { H5Idec_ref(id_); }
  hid_t operator*() const { return id_; }

 private:
  hid_t id_;
};

// The callbacks make libhdf5 use the bytes where they are. It would otherwise copy them twice.
hid_t open_in_memory(const Bytes& content) {
  using Use = H5FD_file_image_op_t;
  void* const image = const_cast<std::byte*>(content.data());
  H5FD_file_image_callbacks_t in_place = {
      .image_malloc = [](size_t, Use, void* bytes) { return bytes; },
      .image_memcpy = [](void* to, const void*, size_t, Use, void*) { return to; },
      .image_realloc = [](void*, size_t, Use, void*) -> void* { return nullptr; },
      .image_free = [](void*, Use, void*) -> herr_t { return 0; },
      .udata_copy = [](void* bytes) { return bytes; },
      .udata_free = [](void*) -> herr_t { return 0; },
      .udata = image};
  const Handle access(H5Pcreate(H5P_FILE_ACCESS));
  checked(H5Pset_fapl_core(*access, 4096, false));
  checked(H5Pset_file_image_callbacks(*access, &in_place));
  checked(H5Pset_file_image(*access, image, content.size()));
  return H5Fopen("/dev/null/image", H5F_ACC_RDONLY, *access);  // the name must not exist
}

std::vector<std::string> strings_of(hid_t attribute, hid_t type, int64_t most_bytes) {
  const Handle space(H5Aget_space(attribute));
  const int64_t count = checked(H5Sget_simple_extent_npoints(*space));
  const auto width = static_cast<int64_t>(H5Tget_size(type));
  if (width < 1 || checked_multiply(count, width) > most_bytes) fail("an attribute is too large");
  std::vector<std::string> strings;
  if (count == 0) return strings;
  if (checked(H5Tis_variable_str(type)) > 0) {
    std::vector<char*> pointers(count);  // their memory goes with the process
    checked(H5Aread(attribute, type, static_cast<void*>(pointers.data())));
    for (const char* pointer : pointers) strings.emplace_back(pointer != nullptr ? pointer : "");
    return strings;
  }
  std::string padded(count * width, '\0');
  checked(H5Aread(attribute, type, padded.data()));
  for (int64_t i = 0; i < count; ++i) {
    const char* start = padded.data() + (i * width);
    strings.emplace_back(start, strnlen(start, width));
  }
  return strings;
}

std::optional<DType> float_type(hid_t type) {
  size_t sign = 0;
  size_t exponent = 0;
  size_t exponent_bits = 0;
  size_t mantissa = 0;
  size_t mantissa_bits = 0;
  checked(H5Tget_fields(type, &sign, &exponent, &exponent_bits, &mantissa, &mantissa_bits));
  const size_t size = H5Tget_size(type);
  if (size == 2 && mantissa_bits == 10) return DType::kF16;
  if (size == 2 && mantissa_bits == 7) return DType::kBF16;
  if (size == 4 && mantissa_bits == 23) return DType::kF32;
  if (size == 8 && mantissa_bits == 52) return DType::kF64;
  return std::nullopt;
}

std::optional<DType> element_type(hid_t type) {
  const auto size = static_cast<int64_t>(H5Tget_size(type));
  const H5T_class_t kind = H5Tget_class(type);
  if (kind == H5T_FLOAT) return float_type(type);
  if (kind == H5T_OPAQUE && size == 2) return DType::kBF16;  // as h5py stores NumPy's
  if (kind != H5T_INTEGER) return std::nullopt;
  using enum DType;
  for (const DType integer : {kI8, kU8, kI16, kU16, kI32, kU32, kI64, kU64}) {
    const bool is_signed = H5Tget_sign(type) == H5T_SGN_2;
    if (size_bytes(integer) == size && is_signed_integer(integer) == is_signed) return integer;
  }
  return std::nullopt;
}

class Lister {
 public:
  explicit Lister(const Bytes& content) : file_bytes_(std::ssize(content.span())) {}

  void list(hid_t object, const std::string& path, int depth) {
    if (depth > kDeepestGroup || ++objects_ > kMostObjects) fail("its groups form a loop");
    records.start(Record::kObject);
    records.string(path);
    list_attributes(object);
    if (H5Iget_type(object) == H5I_DATASET) list_dataset(object);
    if (H5Iget_type(object) != H5I_GROUP) return;
    for (const std::string& name : members_of(object)) {
      const Handle member(H5Oopen(object, name.c_str(), H5P_DEFAULT));
      list(*member, path.empty() ? name : path + "/" + name, depth + 1);
    }
  }

  RecordWriter records;

 private:
  using Names = std::vector<std::string>;

  // Only hard links: the others may lead to another file.
  static Names members_of(hid_t group) {
    Names names;
    const auto note = [](hid_t, const char* name, const H5L_info_t* link, void* all) -> herr_t {
      if (link->type == H5L_TYPE_HARD && std::strchr(name, '/') == nullptr) {
        static_cast<Names*>(all)->emplace_back(name);
      }
      return 0;
    };
    checked(H5Literate(group, H5_INDEX_NAME, H5_ITER_NATIVE, nullptr, note, &names));
    return names;
  }

  void list_attributes(hid_t object) {
    Names names;
    const auto note = [](hid_t, const char* name, const H5A_info_t*, void* all) -> herr_t {
      static_cast<Names*>(all)->emplace_back(name);
      return 0;
    };
    checked(H5Aiterate2(object, H5_INDEX_NAME, H5_ITER_NATIVE, nullptr, note, &names));
    for (const std::string& name : names) {
      const Handle attribute(H5Aopen(object, name.c_str(), H5P_DEFAULT));
      const Handle type(H5Aget_type(*attribute));
      if (H5Tget_class(*type) != H5T_STRING) continue;
      const Names strings = strings_of(*attribute, *type, file_bytes_);
      records.start(Record::kAttribute);
      records.string(name);
      records.number(std::ssize(strings));
      for (const std::string& string : strings) records.string(string);
    }
  }

  void leave_unread(std::string_view reason) {
    records.start(Record::kUnread);
    records.string(reason);
  }

  void start_tensor(Record record, DType type, const Extents& extents) {
    records.start(record);
    records.number(static_cast<int64_t>(type));
    records.number(std::ssize(extents));
    for (const int64_t extent : extents) records.number(extent);
  }

  void list_dataset(hid_t dataset) {
    const Handle type(H5Dget_type(dataset));
    const Handle space(H5Dget_space(dataset));
    const Handle creation(H5Dget_create_plist(dataset));
    const std::optional<DType> element = element_type(*type);
    if (!element) return leave_unread("does not hold numbers");
    if (H5Pget_external_count(*creation) != 0 || H5Pget_layout(*creation) == H5D_VIRTUAL) {
      return leave_unread("lies in another file, which cuboid does not follow");
    }
    std::array<hsize_t, H5S_MAX_RANK> sizes = {};
    const int rank = checked(H5Sget_simple_extent_dims(*space, sizes.data(), nullptr));
    const Extents extents(sizes.begin(), sizes.begin() + rank);
    const int64_t size = checked_multiply(element_count(extents), size_bytes(*element));
    const auto stored_bytes = static_cast<int64_t>(H5Dget_storage_size(dataset));
    if (stored_bytes > file_bytes_ || (size > 0 && size / kBestCompression >= stored_bytes)) {
      return leave_unread("has less data than its shape needs");
    }

    const bool is_big_endian = H5Tget_order(*type) == H5T_ORDER_BE;
    const haddr_t offset = H5Dget_offset(dataset);
    if (offset != HADDR_UNDEF && !is_big_endian && stored_bytes == size) {
      start_tensor(Record::kTensorInFile, *element, extents);
      return records.number(static_cast<int64_t>(offset));
    }
    unpacked_bytes_ += size;
    if (unpacked_bytes_ > kLargestUnpackedBytes) {
      return leave_unread(text("takes the weights past the limit of {} when unpacked",
                               byte_size_text(kLargestUnpackedBytes)));
    }
    const Handle wanted(H5Tcopy(*type));
    if (is_big_endian) checked(H5Tset_order(*wanted, H5T_ORDER_LE));
    std::string elements(size, '\0');
    if (H5Dread(dataset, *wanted, H5S_ALL, H5S_ALL, H5P_DEFAULT, elements.data()) < 0) {
      return leave_unread("is damaged, or is compressed by a plugin, which cuboid does not load");
    }
    start_tensor(Record::kTensorCopy, *element, extents);
    records.string(elements);
  }

  int64_t file_bytes_;
  int64_t objects_ = 0;
  uint64_t unpacked_bytes_ = 0;
};

std::string list_file(const Bytes& content) {
  checked(H5Eset_auto2(H5E_DEFAULT, nullptr, nullptr));
  checked(H5PLset_loading_state(0));  // a filter plugin is code that the file would choose
  const Handle file(open_in_memory(content));
  const Handle root(H5Oopen(*file, "/", H5P_DEFAULT));
  Lister lister(content);
  lister.list(*root, "", 0);
  return std::move(lister.records.bytes);
}

// ---- In the parent ----

[[noreturn]] void fail_as_damaged() {
  fail("this HDF5 file is damaged or cut short; download or save it again");
}

Tensor read_tensor(RecordReader& reader, Record record, const Bytes& content) {
  const auto type = static_cast<DType>(reader.number());
  Extents extents(reader.number());
  for (int64_t& extent : extents) extent = reader.number();
  if (record == Record::kTensorCopy) {
    const std::string_view elements = reader.string();
    return {type, extents, Bytes::copy_of(elements.data(), elements.size())};
  }
  const auto offset = static_cast<size_t>(reader.number());
  const size_t size = element_count(extents) * size_bytes(type);
  if (offset > content.size() || size > content.size() - offset) fail_as_damaged();
  return {type, extents, content.slice(offset, size)};
}

}  // namespace

Hdf5File read_hdf5(const Bytes& content) {
  constexpr int64_t kSlowestBytesPerSecond = 1 << 20;
  const int64_t most_seconds = 3 + (std::ssize(content.span()) / kSlowestBytesPerSecond);
  const auto records = run_isolated([&] { return list_file(content); }, most_seconds);
  if (!records) {
    constexpr int64_t kRoomForLibraryBytes = 64 << 20;
    require_room(kRoomForLibraryBytes);  // libhdf5 fails alike for want of memory
    fail_as_damaged();
  }

  Hdf5File file;
  Hdf5Object* object = &file[""];
  for (RecordReader reader(*records); !reader.is_done();) {
    const auto record = static_cast<Record>(reader.number());
    if (record == Record::kObject) {
      object = &file[std::string(reader.string())];
    } else if (record == Record::kAttribute) {
      std::vector<std::string>& strings = object->attributes[std::string(reader.string())];
      strings.resize(reader.number());
      for (std::string& string : strings) string = reader.string();
    } else if (record == Record::kUnread) {
      object->why_unread = reader.string();
    } else {
      object->tensor = read_tensor(reader, record, content);
    }
  }
  return file;
}

}  // namespace cuboid::importer::keras
