#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "ir/signature.hpp"

// Inputs and outputs as a user names them.
namespace cuboid {

// TensorFlow's ":0" may be on either name.
std::optional<size_t> find_port(const std::vector<Port>& ports, std::string_view name);

// "\"video\" float32[batch,3,16,112,112], \"mask\" bool[1]"
std::string ports_text(const Signature& signature, const std::vector<Port>& ports);

// The symbols' values that give the named inputs these shapes. What they leave open is taken from
// `fallback`, or else is 0, for guess_symbols() to fill in.
std::vector<int64_t> symbols_for(const Signature& signature,
                                 const std::map<std::string, Extents>& shapes,
                                 std::span<const int64_t> fallback = {});

std::vector<Extents> input_extents(const Signature& signature, std::span<const int64_t> symbols);

}  // namespace cuboid
