#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <variant>

#include "import/common/builder.hpp"

namespace cuboid::importer::tensorflow {

struct Unknown {};  // it lies behind a problem
struct Dead {};     // it lies in a branch that is not taken

// A TensorList, or a TensorArray: that one's flow carries its contents.
struct List {
  DType type = DType::kF32;
  Dim length;
  bool grows = false;                  // a write past its end lengthens it
  std::optional<Shape> element_shape;  // when all of it is declared
  std::optional<Value> stacked;        // all elements along axis 0, but for those in `written`
  std::map<int64_t, Value> written;
  // In a loop's step: the step's number, and the element at that position.
  std::optional<std::pair<Value, Value>> current;
};

// Uniform random numbers in [low, high). They are never drawn, but a dropout that keeps
// everything has a result without them.
struct Noise {
  double low = 0;
  double high = 1;
  DType type = DType::kF32;
  std::optional<Shape> shape;  // empty behind a problem
};

// The side of a Switch whose predicate only a run can tell.
struct Guard {
  Value predicate;
  bool side = false;
  std::shared_ptr<const Guard> outer;
  int depth = 1;
};

// What one output of a node stands for.
struct Item {
  std::variant<Unknown, Dead, Value, List, Noise> content;
  std::shared_ptr<const Guard> guard;

  template <typename T>
  const T* as() const {
    return std::get_if<T>(&content);
  }
  template <typename T>
  bool is() const {
    return std::holds_alternative<T>(content);
  }
  Value tensor() const;  // refuses anything else
  std::optional<double> constant_scalar() const;
  std::string to_text() const;
};

template <typename T>
bool any_is(std::span<const Item> items) {
  return std::ranges::any_of(items, [](const Item& item) { return item.is<T>(); });
}

}  // namespace cuboid::importer::tensorflow
