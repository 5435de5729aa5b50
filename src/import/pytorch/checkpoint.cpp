#include "import/pytorch/checkpoint.hpp"

#include <algorithm>
#include <array>

#include "base/checked.hpp"
#include "ir/ops.hpp"

namespace cuboid::importer::pytorch {
namespace {

using enum Object::Kind;

// Tensors may share storages, and a storage may be packed, so a file could unfold without end.
constexpr int64_t kMostTimesTheFile = 64;
constexpr size_t kMostTensors = 100'000;
constexpr size_t kLongestName = 1024;

constexpr auto kStorageTypes = std::to_array<std::pair<std::string_view, DType>>({
    {"FloatStorage", DType::kF32},
    {"HalfStorage", DType::kF16},
    {"BFloat16Storage", DType::kBF16},
    {"DoubleStorage", DType::kF64},
    {"LongStorage", DType::kI64},
    {"IntStorage", DType::kI32},
    {"BoolStorage", DType::kBool},
});

ZipArchive::Member index_of(const ZipArchive& archive) {
  const auto member = archive.find_in_any_folder("data.pkl");
  if (!member) fail("this zip archive is not one that torch.save wrote, since it has no data.pkl");
  if (member->size > kLargestPickleBytes) {
    fail("its pickle is larger than {}, which is the limit",
         byte_size_text(static_cast<double>(kLargestPickleBytes)));
  }
  return *member;
}

std::optional<Extents> sizes_of(const Object& list) {
  if (list.kind != kList || list.items.size() > kMaxRank) return std::nullopt;
  Extents sizes;
  for (const Object* item : list.items) {
    if (item->kind != kInteger || item->integer < 0) return std::nullopt;
    sizes.push_back(item->integer);
  }
  return sizes;
}

// _rebuild_tensor_v2(("storage", type, key, device, count), offset, extents, strides, ...)
std::optional<StoredTensor> stored_tensor(const Object& value) {
  const auto* wrapped = value.arguments_to("_rebuild_parameter");
  const Object& tensor = wrapped != nullptr && !wrapped->empty() ? *wrapped->front() : value;
  const auto* arguments = tensor.arguments_to("_rebuild_tensor_v2");
  if (arguments == nullptr || arguments->size() < 4) return std::nullopt;
  const Object& storage = *(*arguments)[0];
  const Object& offset = *(*arguments)[1];
  if (storage.kind != kPersistent || storage.items[0]->items.size() < 3) return std::nullopt;
  const std::vector<const Object*>& id = storage.items[0]->items;
  const auto* type = std::ranges::find_if(
      kStorageTypes, [&](const auto& each) { return each.first == id[1]->text; });
  const std::optional<Extents> extents = sizes_of(*(*arguments)[2]);
  const std::optional<Extents> strides = sizes_of(*(*arguments)[3]);
  if (type == kStorageTypes.end() || offset.kind != kInteger || offset.integer < 0 || !extents ||
      !strides || extents->size() != strides->size())
    return std::nullopt;
  return StoredTensor{type->second, id[2]->text, offset.integer, *extents, *strides};
}

template <typename Read>
void gather(const StoredTensor& tensor, size_t axis, int64_t offset, float*& next,
            const Read& read) {
  if (axis == tensor.extents.size()) {
    *next++ = read(offset);
    return;
  }
  const int64_t extent = tensor.extents[axis];
  const int64_t stride = tensor.strides[axis];
  if (axis + 1 == tensor.extents.size()) {
    for (int64_t i = 0; i < extent; ++i) next[i] = read(offset + (i * stride));
    next += extent;
    return;
  }
  for (int64_t i = 0; i < extent; ++i) gather(tensor, axis + 1, offset + (i * stride), next, read);
}

}  // namespace

StoredTensor StoredTensor::with_axis_last(int axis) const {
  StoredTensor moved = *this;
  for (Extents* list : {&moved.extents, &moved.strides})
    std::rotate(list->begin() + axis, list->begin() + axis + 1, list->end());
  return moved;
}

Checkpoint::Checkpoint(const Bytes& content)
    : archive_(content, "checkpoint"),
      index_(index_of(archive_)),
      pickle_(archive_.read(index_)),
      folder_(index_.name.substr(0, index_.name.rfind('/') + 1)),
      unread_bytes_(kMostTimesTheFile * std::ssize(content)) {
  constexpr std::string_view kLittle = "little";
  const auto order = archive_.find(folder_ + "byteorder");
  if (order && (order->size != kLittle.size() || archive_.read(*order).chars() != kLittle)) {
    fail(ErrorKind::kUnsupported,
         "it was saved on a big-endian machine; load and save it again with PyTorch on this one");
  }
}

Tensor Checkpoint::read_floats(const StoredTensor& tensor) {
  const auto spend = [&](uint64_t bytes) {
    if (std::cmp_greater(bytes, unread_bytes_)) {
      fail("its weights take more than {} times its size, which is the limit", kMostTimesTheFile);
    }
    unread_bytes_ -= static_cast<int64_t>(bytes);
  };
  if (!is_float(tensor.type)) fail("a weight is of {}, not of floats", name_of(tensor.type));
  if (last_storage_.empty() || tensor.storage != last_key_) {
    const std::string name = text("{}data/{}", folder_, tensor.storage);
    const auto member = archive_.find(name);
    if (!member) archive_.fail_as_damaged(text("it lacks {}", name));
    spend(member->size);
    last_storage_ = archive_.read(*member);
    last_key_ = tensor.storage;
  }
  const int64_t held = std::ssize(last_storage_) / size_bytes(tensor.type);
  const int64_t count = element_count(tensor.extents);
  if (count == 0) return {DType::kF32, tensor.extents};
  int64_t last = tensor.offset;
  for (size_t axis = 0; axis < tensor.extents.size(); ++axis)
    last = checked_add(last, checked_multiply(tensor.extents[axis] - 1, tensor.strides[axis]));
  if (last >= held) archive_.fail_as_damaged("a tensor reaches beyond its storage");
  spend(checked_multiply(count, sizeof(float)));

  const Tensor storage(tensor.type, {held}, last_storage_.slice(0, held * size_bytes(tensor.type)));
  Tensor result(DType::kF32, tensor.extents);
  auto* next = result.mutable_data<float>();
  if (tensor.type == DType::kF32) {
    gather(tensor, 0, tensor.offset, next,
           [from = storage.data<float>()](int64_t i) { return from[i]; });
  } else {
    gather(tensor, 0, tensor.offset, next,
           [&](int64_t i) { return static_cast<float>(storage.real(i)); });
  }
  return result;
}

StateDictionary state_dictionary(const Object& dictionary) {
  if (dictionary.kind != kDictionary) fail("its weights are not a state dictionary");
  if (dictionary.items.size() > 2 * kMostTensors)
    fail("it has more than {} weights, which is the limit", kMostTensors);
  StateDictionary tensors;
  for (size_t i = 0; i < dictionary.items.size(); i += 2) {
    const std::string_view name = dictionary.items[i]->text;
    if (name.size() > kLongestName)
      fail("a weight's name has more than {} bytes, which is the limit", kLongestName);
    const std::optional<StoredTensor> tensor = stored_tensor(*dictionary.items[i + 1]);
    if (!tensor) fail(ErrorKind::kUnsupported, "its weight \"{}\" is not a plain tensor", name);
    tensors[std::string(name)] = *tensor;
  }
  return tensors;
}

}  // namespace cuboid::importer::pytorch
