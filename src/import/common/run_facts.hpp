#pragma once

#include <map>
#include <string>
#include <vector>

#include "ir/graph.hpp"

namespace cuboid::importer {

// What only a run can tell of a graph being built. An extent that depends on the data is spelled
// with a symbol of its own, after those of the inputs, until bounded() replaces it.
struct RunFacts {
  // The extent is its symbol less 1, since a symbol is at least 1.
  struct Count {
    ValueId value = 0;  // int64, of rank 0
    Dim bound;          // may have earlier counts in it
  };
  struct Check {
    ValueId holds = 0;  // bool, of rank 0
    std::string reason;
  };
  struct Span {
    size_t first = 0;
    size_t end = 0;

    bool contains(size_t index) const { return first <= index && index < end; }
  };
  // What was added for a branch that a run may not take, and that must then not fail it.
  struct Branch {
    ValueId is_taken = 0;  // bool, of rank 0
    Span nodes;
    Span requirements;
    Span checks;
  };

  int first_symbol = 0;
  std::vector<Count> counts;
  std::vector<Check> checks;
  std::vector<Branch> branches;
  std::vector<Span> proven;               // requirements that need no check
  std::map<ValueId, ValueId> selections;  // each mask's true positions

  // The input of each symbol that the file ties to no other input, and that may so be 1 where it
  // meets one: see stretching.hpp.
  std::map<int, int> loose_symbols;
  bool stretches_both = false;
  bool could_stretch_both = false;  // two loose symbols have met

  size_t size() const { return counts.size() + checks.size() + branches.size(); }
  bool is_counted(const Dim& dim) const;
  bool is_counted(const Shape& shape) const;
};

// Whether `dim` has a symbol from `first` up to `end` in it.
bool has_symbol(const Dim& dim, int first, int end);

}  // namespace cuboid::importer
