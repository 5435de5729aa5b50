#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "scans/dicom/tags.hpp"

namespace cuboid::dicom {

struct DataSet;

struct Element {
  uint32_t number = 0;
  std::string value;  // as a little-endian file has it
  std::vector<DataSet> items;
};

// Holds only attributes of kAttributes.
struct DataSet {
  std::vector<Element> elements;

  const Element* find(Tag tag) const;
  std::string_view raw(Tag tag) const;  // this and the next three are empty if it is not there
  std::string text(Tag tag) const;      // without its padding
  const std::vector<DataSet>& items(Tag tag) const;
  // Of a decimal or integer string. Fails unless there are `count`, all finite.
  std::vector<double> numbers(Tag tag, size_t count) const;
  std::optional<double> number(Tag tag) const;  // also of an unsigned short

  DataSet& set(Tag tag, std::string_view value);
  DataSet& set(Tag tag, std::vector<DataSet> items);
  DataSet& set_item(Tag tag, DataSet item);
  DataSet& set_numbers(Tag tag, const std::vector<double>& values);
};

// DICOM's explicit little-endian form, with every length given.
std::string encode(const DataSet& set);
std::string element_start(const Attribute& attribute, size_t length);
// Only for what encode() gave. Other files are GDCM's to read.
DataSet decode(std::string_view bytes);

}  // namespace cuboid::dicom
