#include "import/tensorflow/wire.hpp"

#include <algorithm>
#include <protozero/exception.hpp>
#include <protozero/pbf_reader.hpp>

#include "base/limits.hpp"

namespace cuboid::importer::tensorflow {

void fail_as_damaged(std::string_view symptom) {
  throw FileError(
      ErrorKind::kInvalid,
      text("this TensorFlow model is damaged: {}; download or export it again", symptom));
}

Message::Message(std::string_view encoded) {
  DescriptionBudget budget;
  try {
    for (protozero::pbf_reader reader(encoded.data(), encoded.size()); reader.next();) {
      Field field{.tag = reader.tag()};
      if (reader.wire_type() == protozero::pbf_wire_type::varint) {
        field.is_varint = true;
        field.integer = reader.get_int64();
      } else if (reader.wire_type() == protozero::pbf_wire_type::length_delimited) {
        const protozero::data_view view = reader.get_view();
        field.bytes = {view.data(), view.size()};
      } else {
        const char* start = reader.data().data();
        reader.skip();
        field.bytes = {start, reader.data().data()};
      }
      budget.spend(sizeof field);
      fields_.push_back(field);
    }
  } catch (const protozero::end_of_buffer_exception&) {
    fail_as_damaged("it is cut short");
  } catch (const protozero::exception&) {
    fail_as_damaged("a part of it is not a protobuf message");
  }
}

bool Message::has(uint32_t tag) const {
  return std::any_of(fields_.begin(), fields_.end(),
                     [&](const Field& field) { return field.tag == tag; });
}

int64_t Message::integer(uint32_t tag) const {
  const std::vector<int64_t> values = integers(tag);
  return values.empty() ? 0 : values.back();
}

std::string_view Message::bytes(uint32_t tag) const {
  const std::vector<std::string_view> values = all_bytes(tag);
  return values.empty() ? std::string_view() : values.back();
}

std::vector<std::string_view> Message::all_bytes(uint32_t tag) const {
  std::vector<std::string_view> values;
  for (const Field& field : fields_) {
    if (field.tag != tag) continue;
    if (field.is_varint) fail_as_damaged("a field has the wrong type");
    values.push_back(field.bytes);
  }
  return values;
}

std::vector<int64_t> Message::integers(uint32_t tag) const {
  std::vector<int64_t> values;
  for (const Field& field : fields_) {
    if (field.tag != tag) continue;
    if (field.is_varint) values.push_back(field.integer);
    for (std::string_view packed = field.bytes; !packed.empty();) {
      values.push_back(static_cast<int64_t>(take_varint(packed)));
    }
  }
  return values;
}

std::string Message::fixed_width_values(uint32_t tag) const {
  std::string values;
  for (const std::string_view part : all_bytes(tag)) values += part;
  return values;
}

uint64_t take_varint(std::string_view& bytes) {
  const char* position = bytes.data();
  try {
    const uint64_t value = protozero::decode_varint(&position, position + bytes.size());
    bytes.remove_prefix(position - bytes.data());
    return value;
  } catch (const protozero::exception&) {
    fail_as_damaged("a number in it is cut short");
  }
}

}  // namespace cuboid::importer::tensorflow
