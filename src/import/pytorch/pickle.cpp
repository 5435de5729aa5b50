#include "import/pytorch/pickle.hpp"

#include <algorithm>
#include <bit>
#include <nlohmann/json.hpp>
#include <unordered_map>

#include "base/error.hpp"

namespace cuboid::importer::pytorch {
namespace {

using enum Object::Kind;
using Items = std::vector<const Object*>;

constexpr size_t kMostOpcodes = 12'000'000;
constexpr size_t kMostJsonBytes = size_t{16} << 20;
constexpr int kDeepestJson = 64;

// As in Python's pickletools.
// clang-format off
enum class Opcode : uint8_t {
  kMark = '(', kStop = '.', kPop = '0', kPopMark = '1', kBinBytes = 'B', kShortBinBytes = 'C',
  kBinFloat = 'G', kBinInt = 'J', kBinInt1 = 'K', kBinInt2 = 'M', kNone = 'N', kBinPersId = 'Q',
  kReduce = 'R', kBinUnicode = 'X', kEmptyList = ']', kAppend = 'a', kBuild = 'b', kGlobal = 'c',
  kAppends = 'e', kBinGet = 'h', kLongBinGet = 'j', kBinPut = 'q', kLongBinPut = 'r',
  kSetItem = 's', kTuple = 't', kSetItems = 'u', kEmptyDict = '}', kEmptyTuple = ')',
  kProto = 0x80, kNewObj = 0x81, kTuple1 = 0x85, kTuple2 = 0x86, kTuple3 = 0x87, kNewTrue = 0x88,
  kNewFalse = 0x89, kLong1 = 0x8a, kShortBinUnicode = 0x8c, kEmptySet = 0x8f, kAddItems = 0x90,
  kFrozenSet = 0x91, kStackGlobal = 0x93, kMemoize = 0x94, kFrame = 0x95, kByteArray8 = 0x96,
};
// clang-format on

[[noreturn]] void fail_as_damaged(std::string_view detail) {
  fail("its pickle is damaged: {}; copy the file again", detail);
}

uint64_t little_endian(std::string_view bytes) {
  uint64_t value = 0;
  for (size_t i = bytes.size(); i-- > 0;) value = value << 8 | static_cast<uint8_t>(bytes[i]);
  return value;
}

int64_t with_sign(std::string_view bytes) {
  if (bytes.empty()) return 0;
  const auto unused_bits = static_cast<int>(64 - (8 * bytes.size()));
  return static_cast<int64_t>(little_endian(bytes) << unused_bits) >> unused_bits;
}

class Machine {
 public:
  Machine(std::string_view code, std::deque<Object>& objects) : rest_(code), objects_(objects) {}

  const Object* run() {
    if (!rest_.starts_with('\x80')) fail("it is not a pickle of protocol 2 or later");
    for (size_t count = 0; count < kMostOpcodes; ++count) {
      const auto opcode = static_cast<Opcode>(number(1));
      if (opcode == Opcode::kStop) return pop();
      step(opcode);
    }
    fail("its pickle has more than {} opcodes, which is the limit", kMostOpcodes);
  }

 private:
  std::string_view take(uint64_t size) {
    if (size > rest_.size()) fail_as_damaged("it is cut short");
    const std::string_view taken = rest_.substr(0, size);
    rest_.remove_prefix(size);
    return taken;
  }
  uint64_t number(int bytes) { return little_endian(take(bytes)); }
  std::string_view line() {
    const std::string_view taken = take(rest_.find('\n'));
    take(1);
    return taken;
  }

  void push(Object object) { stack_.push_back(&objects_.emplace_back(std::move(object))); }
  void push_integer(int64_t value) { push({.kind = kInteger, .integer = value}); }
  void require(size_t count) const {
    if (stack_.size() < count + (marks_.empty() ? 0 : marks_.back()))
      fail_as_damaged("an opcode lacks its operands");
  }
  Object& top() {
    require(1);
    return *stack_.back();
  }
  Items pop(size_t count) {
    require(count);
    Items items(stack_.end() - static_cast<ptrdiff_t>(count), stack_.end());
    stack_.resize(stack_.size() - count);
    return items;
  }
  const Object* pop() { return pop(1)[0]; }
  Items pop_to_mark() {
    if (marks_.empty()) fail_as_damaged("an opcode lacks its mark");
    Items items = pop(stack_.size() - marks_.back());
    marks_.pop_back();
    return items;
  }

  // An object of some class may be filled too, which nobody will ask about.
  void add_to_top(Object::Kind kind, const Items& items) {
    Object& target = top();
    if (target.kind == kCall) return;
    if (target.kind != kind || (kind == kDictionary && items.size() % 2 != 0))
      fail_as_damaged("it adds items to what cannot hold them");
    target.items.insert(target.items.end(), items.begin(), items.end());
  }

  void push_call(Items parts) {
    const Object call = {.kind = kCall, .items = std::move(parts)};
    const Items* arguments = call.arguments_to("OrderedDict");
    push(arguments != nullptr && arguments->empty() ? Object{.kind = kDictionary} : call);
  }

  void recall(uint64_t index) {
    const auto found = memo_.find(index);
    if (found == memo_.end()) fail_as_damaged("it refers to a value that it never stored");
    stack_.push_back(found->second);
  }
  void remember(uint64_t index) { memo_[index] = &top(); }

  void push_long(std::string_view bytes) {
    if (bytes.size() > sizeof(int64_t)) return push({.kind = kOther});
    push_integer(with_sign(bytes));
  }

  void step(Opcode opcode) {
    // clang-format off
    switch (opcode) {
      case Opcode::kProto: take(1); return;
      case Opcode::kFrame: take(8); return;
      case Opcode::kMark: return marks_.push_back(stack_.size());
      case Opcode::kPopMark: pop_to_mark(); return;
      case Opcode::kPop:
      case Opcode::kBuild: pop(); return;  // an object's state
      case Opcode::kNone: return push({});
      case Opcode::kNewTrue: return push({.kind = kBool, .integer = 1});
      case Opcode::kNewFalse: return push({.kind = kBool});
      case Opcode::kBinInt1: return push_integer(static_cast<int64_t>(number(1)));
      case Opcode::kBinInt2: return push_integer(static_cast<int64_t>(number(2)));
      case Opcode::kBinInt: return push_long(take(4));
      case Opcode::kLong1: return push_long(take(number(1)));
      case Opcode::kBinFloat:
        return push({.kind = kReal, .real = std::bit_cast<double>(__builtin_bswap64(number(8)))});
      case Opcode::kShortBinUnicode: return push({.kind = kText, .text = take(number(1))});
      case Opcode::kBinUnicode: return push({.kind = kText, .text = take(number(4))});
      case Opcode::kShortBinBytes: return push({.kind = kBytes, .text = take(number(1))});
      case Opcode::kBinBytes: return push({.kind = kBytes, .text = take(number(4))});
      case Opcode::kByteArray8: return push({.kind = kBytes, .text = take(number(8))});
      case Opcode::kEmptyDict: return push({.kind = kDictionary});
      case Opcode::kEmptyList:
      case Opcode::kEmptyTuple:
      case Opcode::kEmptySet: return push({.kind = kList});
      case Opcode::kTuple:
      case Opcode::kFrozenSet: return push({.kind = kList, .items = pop_to_mark()});
      case Opcode::kTuple1: return push({.kind = kList, .items = pop(1)});
      case Opcode::kTuple2: return push({.kind = kList, .items = pop(2)});
      case Opcode::kTuple3: return push({.kind = kList, .items = pop(3)});
      case Opcode::kAppend: return add_to_top(kList, pop(1));
      case Opcode::kAppends:
      case Opcode::kAddItems: return add_to_top(kList, pop_to_mark());
      case Opcode::kSetItem: return add_to_top(kDictionary, pop(2));
      case Opcode::kSetItems: return add_to_top(kDictionary, pop_to_mark());
      case Opcode::kBinGet: return recall(number(1));
      case Opcode::kLongBinGet: return recall(number(4));
      case Opcode::kBinPut: return remember(number(1));
      case Opcode::kLongBinPut: return remember(number(4));
      case Opcode::kMemoize: return remember(memo_.size());
      case Opcode::kGlobal: line(); return push({.kind = kGlobal, .text = line()});
      case Opcode::kStackGlobal: return push({.kind = kGlobal, .text = pop(2)[1]->text});
      case Opcode::kReduce:
      case Opcode::kNewObj: return push_call(pop(2));
      case Opcode::kBinPersId: return push({.kind = kPersistent, .items = pop(1)});
      case Opcode::kStop: break;
    }
    // clang-format on
    fail(ErrorKind::kUnsupported,
         "its pickle has the opcode {:#04x}, which plain data does not need; check that the file "
         "is whole",
         static_cast<int>(opcode));
  }

  std::string_view rest_;
  std::deque<Object>& objects_;
  std::vector<Object*> stack_;
  std::vector<size_t> marks_;
  std::unordered_map<uint64_t, Object*> memo_;
};

// NumPy writes scalar(dtype("i8"), bytes). Protocol 2 has no bytes, and writes a call that makes
// them of a text with one character for each.
std::optional<int64_t> numpy_integer(const Object& object) {
  const Items* arguments = object.arguments_to("scalar");
  if (arguments == nullptr || arguments->size() != 2) return std::nullopt;
  const Items* type = (*arguments)[0]->arguments_to("dtype");
  if (type == nullptr || type->empty()) return std::nullopt;
  const Items* encoded = (*arguments)[1]->arguments_to("encode");
  const bool is_utf8 = encoded != nullptr && !encoded->empty();
  const std::string_view stored = (is_utf8 ? (*encoded)[0] : (*arguments)[1])->text;
  if (stored.size() > 2 * sizeof(int64_t)) return std::nullopt;
  std::string bytes;
  for (size_t i = 0; i < stored.size(); ++i) {
    const auto byte = static_cast<uint8_t>(stored[i]);
    const bool is_pair = is_utf8 && byte >= 0xc0 && i + 1 < stored.size();
    bytes += static_cast<char>(is_pair ? byte << 6 | (stored[++i] & 0x3f) : byte);
  }
  if (bytes.size() > sizeof(int64_t)) return std::nullopt;
  if ((*type)[0]->text == text("i{}", bytes.size())) return with_sign(bytes);
  if ((*type)[0]->text != text("u{}", bytes.size())) return std::nullopt;
  return static_cast<int64_t>(little_endian(bytes));
}

// Shared values are written out each time, so a small pickle could stand for a huge document.
class JsonWriter {
 public:
  nlohmann::json write(const Object& object, int depth) {
    bytes_ += sizeof(nlohmann::json) + object.text.size();
    if (depth > kDeepestJson || bytes_ > kMostJsonBytes) {
      fail("its settings pass the limit of {}, or of {} levels",
           byte_size_text(static_cast<double>(kMostJsonBytes)), kDeepestJson);
    }
    if (object.kind == kBool) return object.integer != 0;
    if (object.kind == kInteger) return object.integer;
    if (object.kind == kReal) return object.real;
    if (object.kind == kText || object.kind == kGlobal) return as_utf8(object.text);
    if (const std::optional<int64_t> value = numpy_integer(object)) return *value;
    if (object.kind != kList && object.kind != kDictionary) return nullptr;
    auto items = nlohmann::json::array();
    for (const Object* item : object.items) items.push_back(write(*item, depth + 1));
    if (object.kind == kList) return items;
    auto members = nlohmann::json::object();
    for (size_t i = 0; i < items.size(); i += 2) {
      if (items[i].is_structured()) continue;
      members[items[i].is_string() ? items[i].get<std::string>() : items[i].dump()] =
          std::move(items[i + 1]);
    }
    return members;
  }

 private:
  static nlohmann::json as_utf8(std::string_view bytes) {
    return nlohmann::json::parse(json_string(bytes));
  }

  size_t bytes_ = 0;
};

}  // namespace

const Object* Object::find(std::string_view key) const {
  // As in Python, the last of a repeated key holds.
  for (size_t end = kind == kDictionary ? items.size() : 0; end > 0; end -= 2) {
    if (items[end - 2]->kind == kText && items[end - 2]->text == key) return items[end - 1];
  }
  return nullptr;
}

const Items* Object::arguments_to(std::string_view name) const {
  const bool matches = kind == kCall && items[0]->kind == kGlobal && items[0]->text == name &&
                       items[1]->kind == kList;
  return matches ? &items[1]->items : nullptr;
}

Pickle::Pickle(Bytes content) : content_(std::move(content)) {
  if (content_.size() > kLargestPickleBytes) {
    fail("its pickle is larger than {}, which is the limit",
         byte_size_text(static_cast<double>(kLargestPickleBytes)));
  }
  root_ = Machine(content_.chars(), objects_).run();
}

nlohmann::json to_json(const Object& object) { return JsonWriter().write(object, 0); }

}  // namespace cuboid::importer::pytorch
