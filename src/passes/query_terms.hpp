#pragma once

#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "passes/rewriter.hpp"

// Decomposed relative positions, as in MViT and ViTDet, add to each score a term for each axis of
// the keys' grid, made from the query. Those terms are more features of the query, if each key has
// features that are 1 at its own position and 0 elsewhere.
namespace cuboid::passes {

// Scores that are a product of queries and keys, plus such terms in one box of each matrix.
struct QueryTerms {
  struct Box {
    int64_t first_row = 0;
    int64_t rows = 0;
    int64_t first_column = 0;
    int64_t columns = 0;
    bool operator==(const Box&) const = default;
  };
  // Broadcast to `spread`, it has the box's elements in their order.
  struct Term {
    ValueId value = 0;
    Shape spread;
  };

  ValueId product = 0;
  Box box;
  std::vector<Term> terms;
  std::vector<ValueId> parts;  // the product, and the values between it and the scores
};

std::optional<QueryTerms> find_query_terms(const Graph& graph, ValueId scores);

// Queries [batch..., M, D] and keys [batch..., N, D] whose product is those scores.
std::pair<ValueId, ValueId> add_features(Rewriter& edit, const QueryTerms& found, ValueId queries,
                                         ValueId keys, const Origin& origin);

}  // namespace cuboid::passes
