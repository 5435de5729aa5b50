#include "scans/dicom/data_set.hpp"

#include <bit>
#include <cmath>

#include "base/error.hpp"
#include "base/parse.hpp"
#include "scans/text_header.hpp"

namespace cuboid::dicom {
namespace {

using namespace std::string_view_literals;

constexpr std::string_view kItemTag = "\xfe\xff\x00\xe0"sv;

template <typename T>
std::string bytes_of(T value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

std::string_view take(std::string_view& bytes, size_t size) {
  if (size > bytes.size()) fail("it is damaged: a DICOM element ends early");
  const std::string_view taken = bytes.substr(0, size);
  bytes.remove_prefix(size);
  return taken;
}

template <typename T>
T take(std::string_view& bytes) {
  T value = 0;
  take(bytes, sizeof value).copy(reinterpret_cast<char*>(&value), sizeof value);
  return value;
}

bool has_long_length(const Attribute& attribute) {
  return attribute.representation == "SQ" || attribute.representation == "OB";
}

std::string content_of(const Element& element, const Attribute& attribute) {
  std::string content = element.value;
  if (content.size() % 2 != 0) content += attribute.representation == "UI" ? '\0' : ' ';
  for (const DataSet& item : element.items) {
    const std::string inner = encode(item);
    content.append(kItemTag).append(bytes_of<uint32_t>(inner.size())).append(inner);
  }
  return content;
}

}  // namespace

const Element* DataSet::find(Tag tag) const {
  const auto found = std::ranges::find(elements, tag.number, &Element::number);
  return found == elements.end() ? nullptr : &*found;
}

std::string_view DataSet::raw(Tag tag) const {
  const Element* element = find(tag);
  return element == nullptr ? std::string_view() : element->value;
}

std::string DataSet::text(Tag tag) const {
  const std::string_view value = raw(tag);
  return std::string(trimmed(value.substr(0, value.find('\0'))));
}

const std::vector<DataSet>& DataSet::items(Tag tag) const {
  static const std::vector<DataSet> none;
  const Element* element = find(tag);
  return element == nullptr ? none : element->items;
}

std::vector<double> DataSet::numbers(Tag tag, size_t count) const {
  constexpr size_t kMostQuotedBytes = 100;
  const std::string value = text(tag);
  std::vector<double> values;
  if (value.empty()) return values;
  for (const std::string_view word : split(value, '\\'))
    values.push_back(real_in(trimmed(word)).value_or(NAN));
  if (values.size() != count ||
      !std::ranges::all_of(values, [](double x) { return std::isfinite(x); })) {
    fail("its {} is \"{}\", but must be {} number(s)", tag.keyword,
         value.substr(0, kMostQuotedBytes), count);
  }
  return values;
}

std::optional<double> DataSet::number(Tag tag) const {
  if (tag.representation == "US") {
    std::string_view value = raw(tag);
    return value.size() < 2 ? std::nullopt : std::optional<double>(take<uint16_t>(value));
  }
  const std::vector<double> values = numbers(tag, 1);
  return values.empty() ? std::nullopt : std::optional(values[0]);
}

DataSet& DataSet::set(Tag tag, std::string_view value) {
  elements.push_back({tag.number, std::string(value)});
  return *this;
}

DataSet& DataSet::set(Tag tag, std::vector<DataSet> items) {
  elements.push_back({tag.number, "", std::move(items)});
  return *this;
}

DataSet& DataSet::set_item(Tag tag, DataSet item) { return set(tag, std::vector{std::move(item)}); }

DataSet& DataSet::set_numbers(Tag tag, const std::vector<double>& values) {
  std::string content;
  for (const double value : values) {
    if (tag.representation == "US") {
      content += bytes_of(static_cast<uint16_t>(value));
    } else if (tag.representation == "UL") {
      content += bytes_of(static_cast<uint32_t>(value));
    } else if (tag.representation == "AT") {
      content += bytes_of(std::rotl(static_cast<uint32_t>(value), 16));
    } else {
      // A decimal string has room for 16 characters.
      content += cuboid::text("{}{:.9g}", content.empty() ? "" : "\\", value);
    }
  }
  return set(tag, content);
}

std::string element_start(const Attribute& attribute, size_t length) {
  const bool is_long = has_long_length(attribute);
  if (length >= (is_long ? UINT32_MAX : UINT16_MAX)) {
    fail(ErrorKind::kUnsupported, "its {} has {}, which is more than DICOM allows",
         attribute.keyword, byte_size_text(static_cast<double>(length)));
  }
  return bytes_of(std::rotl(attribute.number, 16)).append(attribute.representation) +
         (is_long ? bytes_of<uint16_t>(0) + bytes_of<uint32_t>(length)
                  : bytes_of<uint16_t>(length));
}

std::string encode(const DataSet& set) {
  std::vector<const Element*> ordered;
  for (const Element& element : set.elements) ordered.push_back(&element);
  std::ranges::sort(ordered, {}, &Element::number);
  std::string bytes;
  for (const Element* element : ordered) {
    const Attribute& attribute = *attribute_of(element->number);
    const std::string content = content_of(*element, attribute);
    bytes.append(element_start(attribute, content.size())).append(content);
  }
  return bytes;
}

DataSet decode(std::string_view bytes) {
  DataSet set;
  while (!bytes.empty()) {
    const Attribute* attribute = attribute_of(std::rotl(take<uint32_t>(bytes), 16));
    if (attribute == nullptr) fail("it is damaged: a DICOM element is unknown");
    take(bytes, has_long_length(*attribute) ? 4 : 2);
    const size_t length =
        has_long_length(*attribute) ? take<uint32_t>(bytes) : take<uint16_t>(bytes);
    std::string_view content = take(bytes, length);
    Element& element = set.elements.emplace_back(Element{attribute->number});
    if (attribute->representation != "SQ") element.value = content;
    while (attribute->representation == "SQ" && !content.empty()) {
      take(content, kItemTag.size());
      element.items.push_back(decode(take(content, take<uint32_t>(content))));
    }
  }
  return set;
}

}  // namespace cuboid::dicom
