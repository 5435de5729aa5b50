#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <random>
#include <string>
#include <string_view>

#include "base/bytes.hpp"

namespace cuboid::fuzz {

using Random = std::minstd_rand;

// Each fuzzer defines these two. read() may throw a refusal; any other exception is a fault.
void read(const Bytes& input);
// Changes `input` in a way that suits its format. False leaves the change to libFuzzer.
bool mutate(std::string& input, Random& random);

[[noreturn]] void report_fault(std::string_view what);

// Runs `work`, and says whether it was refused. An internal error is a fault.
bool is_refused(const std::function<void()>& work);
void check_refusal(std::string_view message);

// Writes a file in this process's own folder, and returns its path.
std::string scratch_file(std::string_view name, std::string_view content);

// libFuzzer's own change of a run of bytes.
void mutate_bytes(std::string& bytes);
// Mostly a number near `old` or 0, and else one at the edge of a type's range.
int64_t telling_integer(int64_t old, Random& random);
double telling_real(Random& random);

}  // namespace cuboid::fuzz
