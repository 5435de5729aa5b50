#include "base/limits.hpp"

#include "base/error.hpp"

namespace cuboid {

void check_unpacked_size(std::string_view what, double bytes) {
  if (bytes <= kLargestUnpackedBytes) return;
  fail(ErrorKind::kUnsupported,
       "{} would unpack to {}, and the limit is {}; save it in parts, or without compression", what,
       byte_size_text(bytes), byte_size_text(kLargestUnpackedBytes));
}

void DescriptionBudget::spend(size_t bytes) {
  // A growing vector briefly needs twice this, which still fits in 2 GB.
  constexpr size_t kLargestBytes = size_t{768} << 20;
  spent_bytes_ += bytes;
  if (spent_bytes_ <= kLargestBytes) return;
  fail(ErrorKind::kUnsupported,
       "its nodes and their settings take more than the limit of {} of memory; split the model, or "
       "export it again if it is damaged",
       byte_size_text(kLargestBytes));
}

bool FoldBudget::allows(int64_t elements) const {
  constexpr int64_t kLongestShape = 16;  // shapes and pads must be known, whatever came before
  constexpr size_t kBaseBytes = size_t{512} << 20;
  constexpr size_t kCopiesOfWeights = 16;
  return elements <= kLongestShape ||
         spent_bytes_ < kBaseBytes + (kCopiesOfWeights * weight_bytes_);
}

}  // namespace cuboid
