#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "cpu/kernels/map_program.hpp"
#include "cpu/weight_cache.hpp"

namespace cuboid::cpu {

// A stack of matrices under any strides, which broadcasts to the batch.
class Stack {
 public:
  Stack(const Extents& batch, const Extents& extents, Extents strides, int64_t offset = 0);
  int64_t start_of(int64_t item) const;

  int64_t row_stride = 0;
  int64_t column_stride = 0;

 private:
  reference::Walk items_;
  int64_t offset_;
};

// Some scores of one matrix: a row of `width` floats for each key, with a lane for each query.
struct Tile {
  int64_t first_query = 0;
  int64_t queries = 0;
  int64_t width = 0;
  int64_t first_key = 0;
  int64_t keys = 0;
};

// What an attention does to a tile of products before its softmax, and to the weights after it.
// The product itself takes the scale and a constant bias, if the score starts with those.
class Scores {
 public:
  static constexpr size_t kMostTerms = 8;
  // Where the terms of one matrix start.
  struct Item {
    std::array<const void*, kMostTerms> data = {};
    std::array<int64_t, kMostTerms> starts = {};
  };

  // A whole tile has `panel_queries` queries.
  Scores(const Problem& problem, const Extents& batch, int64_t panel_queries);

  float scale() const { return scale_; }
  int64_t register_floats() const;
  void prepare(float* registers) const;
  Item item_at(std::span<const void* const> terms, int64_t item) const;

  const float* bias(const Item& item, const Tile& tile) const;  // or null
  void finish(const Item& item, const Tile& tile, float* scores, float* registers) const;
  void weigh(const Item& item, const Tile& tile, float* weights, float* registers) const;

 private:
  struct Term {
    Stack stack;
    bool is_bool = false;
    PackedWeights tiles;  // of a constant: for each item and panel of queries, one tile of all keys
  };

  void add_term(const Operand& given, WeightCache& cache);
  Expr without_scale_and_bias(Expr score);
  static void transpose(const Term& term, const void* data, int64_t start, const Tile& tile,
                        float* target);
  const float* elements(size_t term, const Item& item, const Tile& tile, float* spare) const;

  Extents batch_;
  int64_t queries_;
  int64_t keys_;
  int64_t lanes_;
  int64_t panel_queries_;
  std::vector<Term> terms_;
  float scale_ = 1;
  std::optional<size_t> bias_;
  MapProgram program_;
};

}  // namespace cuboid::cpu
