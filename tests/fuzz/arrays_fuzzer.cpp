#include <algorithm>

#include "base/convert.hpp"
#include "base/npy.hpp"
#include "base/text.hpp"
#include "fuzz/harness.hpp"
#include "jobs/arrays/array_files.hpp"

namespace cuboid::fuzz {

void read(const Bytes& input) {
  for (const auto& [name, array] : read_arrays(scratch_file("arrays", input.chars()))) {
    const std::string saved =
        npy_header(array.type(), array.extents()).append(array.bytes().chars());
    Tensor again;
    if (is_refused([&] { again = decode_npy(Bytes::copy_of(saved.data(), saved.size())); }) ||
        again.extents() != array.extents() || again.bytes().chars() != array.bytes().chars()) {
      report_fault("the array changes when it is saved and read again");
    }
    for (const DType type : {DType::kF16, DType::kI32}) converted(array, type);
  }
}

// Changes a number in the header of a .npy file, or adds an axis.
bool mutate(std::string& input, Random& random) {
  constexpr size_t kHeaderStart = 10;
  if (!input.starts_with("\x93NUMPY\1") || random() % 2 == 0) return false;
  const size_t start = input.find_first_of("(,", kHeaderStart + (random() % 80));
  if (start == std::string::npos) return false;
  const size_t end = std::min(input.find_first_not_of(" 0123456789", start + 1), input.size());
  const std::string number = text("{}{}", telling_integer(1, random), random() % 2 == 0 ? "," : "");
  input.replace(start + 1, end - start - 1, number);
  input[8] = static_cast<char>(input[8] + number.size() - (end - start - 1));
  return true;
}

}  // namespace cuboid::fuzz
