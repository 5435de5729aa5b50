#include "import/keras/data.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/error.hpp"

namespace cuboid::importer::keras {

Data Data::of_real(double value) {
  Data data(Kind::kReal);
  data.real_ = value;
  return data;
}

Data Data::of_text(std::string value) {
  Data data(Kind::kText);
  data.text_ = std::move(value);
  return data;
}

Data Data::of_list(std::vector<Data> items) {
  Data data(Kind::kList);
  data.items_ = std::move(items);
  return data;
}

bool Data::is_truthy() const {
  return is_tensor() || is(Kind::kEllipsis) || integer_ != 0 || real_ != 0 || !text_.empty() ||
         !items_.empty();
}

int64_t Data::integer() const {
  if (is(Kind::kInteger) || is(Kind::kBool)) return integer_;
  if (is(Kind::kReal) && std::abs(real_) < 0x1p53 && real_ == std::trunc(real_)) {
    return static_cast<int64_t>(real_);
  }
  fail_as_not("an integer");
}

double Data::real() const {
  if (is(Kind::kInteger) || is(Kind::kBool)) return static_cast<double>(integer_);
  if (!is(Kind::kReal)) fail_as_not("a number");
  return real_;
}

const std::string& Data::text() const {
  if (!is_text()) fail_as_not("a string");
  return text_;
}

size_t Data::tensor_index() const {
  if (!is_tensor()) fail_as_not("a tensor");
  return static_cast<size_t>(integer_);
}

const std::vector<Data>& Data::items() const {
  if (!is_list() && !is_dict()) fail_as_not("a list");
  return items_;
}

std::vector<int64_t> Data::integers() const {
  if (!is_list()) return {integer()};
  std::vector<int64_t> values;
  for (const Data& item : items_) values.push_back(item.integer());
  return values;
}

std::vector<const Data*> Data::leaves() const {
  if (!is_list() && !is_dict()) return {this};
  std::vector<size_t> order(items_.size());
  std::iota(order.begin(), order.end(), 0);
  if (is_dict()) std::ranges::sort(order, [&](size_t a, size_t b) { return keys_[a] < keys_[b]; });
  std::vector<const Data*> all;
  for (const size_t i : order) {
    const std::vector<const Data*> inside = items_[i].leaves();
    all.insert(all.end(), inside.begin(), inside.end());
  }
  return all;
}

std::string Data::describe() const {
  constexpr size_t kMostCharacters = 60;
  constexpr size_t kMostItems = 8;
  switch (kind_) {
    case Kind::kNone:
      return "None";
    case Kind::kBool:
      return integer_ != 0 ? "True" : "False";
    case Kind::kInteger:
      return std::to_string(integer_);
    case Kind::kReal:
      return cuboid::text("{}", real_);
    case Kind::kText:
      return json_string(text_.substr(0, kMostCharacters));
    case Kind::kDict:
      return "a dict";
    case Kind::kEllipsis:
      return "...";
    case Kind::kTensor:
      return "a tensor";
    case Kind::kList:
      break;
  }
  if (items_.size() > kMostItems) return cuboid::text("a list of {}", items_.size());
  std::vector<std::string> parts;
  for (const Data& item : items_) parts.push_back(item.describe());
  return "[" + join(parts, ",") + "]";
}

bool Data::has(std::string_view key) const { return std::ranges::find(keys_, key) != keys_.end(); }

const Data& Data::operator[](std::string_view key) const {
  static const Data none;
  const auto found = std::ranges::find(keys_, key);
  return found == keys_.end() ? none : items_[found - keys_.begin()];
}

const Data& Data::at(size_t index) const {
  if (index >= items().size()) fail_as_not(cuboid::text("a list of at least {}", index + 1));
  return items_[index];
}

void Data::append(Data item) {
  expect(is_list(), "only a list is appended to");
  items_.push_back(std::move(item));
}

void Data::set(std::string key, Data value) {
  const auto found = std::ranges::find(keys_, key);
  if (found == keys_.end()) {
    add(std::move(key), std::move(value));
  } else {
    items_[found - keys_.begin()] = std::move(value);
  }
}

void Data::add(std::string key, Data value) {
  if (!is_dict()) fail_as_not("a dict");
  keys_.push_back(std::move(key));
  items_.push_back(std::move(value));
}

void Data::fail_as_not(std::string_view wanted) const {
  fail("the configuration has {} where {} belongs", describe(), wanted);
}

std::string snake_case(std::string_view class_name) {
  const auto is_lower = [&](size_t i) {
    return i < class_name.size() && class_name[i] >= 'a' && class_name[i] <= 'z';
  };
  std::string snake;
  for (size_t i = 0; i < class_name.size(); ++i) {
    const char c = class_name[i];
    const bool is_upper = c >= 'A' && c <= 'Z';
    if (is_upper && i > 0 && (is_lower(i - 1) || is_lower(i + 1))) snake += '_';
    snake += is_upper ? static_cast<char>(c - 'A' + 'a') : c;
  }
  return snake;
}

std::vector<std::string_view> split_text(std::string_view text, char separator) {
  std::vector<std::string_view> parts;
  for (size_t start = 0; start < text.size();) {
    const size_t end = std::min(text.find(separator, start), text.size());
    if (end > start) parts.push_back(text.substr(start, end - start));
    start = end + 1;
  }
  return parts;
}

}  // namespace cuboid::importer::keras
