#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "ir/graph.hpp"

// The networks of the self-test. Each has one node under test, among others that give it the types
// and layouts of a real network. Their samples are independent of each other.
namespace cuboid::selftest {

constexpr std::string_view kSubject = "subject";  // that node's name

struct Network {
  std::string name;
  Graph graph;
  bool multiplies = false;    // else TF32 changes nothing in it
  bool is_rewritten = false;  // the subject is to take in the layer before it, where it can
};

// `volume` is the depth, height and width of a sample; the width is at least 8.
std::vector<Network> networks(int64_t samples, const Extents& volume);

}  // namespace cuboid::selftest
