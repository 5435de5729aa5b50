#include "cuda/compile/codegen/kernel_source.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/error.hpp"
#include "base/type_facts.hpp"

namespace cuboid::cuda {
namespace {

// Half the range of an int, as tiles count past the end of a tensor.
constexpr int64_t kLargest32BitIndex = int64_t{1} << 30;

bool surely_fits_32_bits(const Dim& value) {
  return value.lower_bound().value_or(INT64_MIN) >= -kLargest32BitIndex &&
         value.upper_bound().value_or(INT64_MAX) <= kLargest32BitIndex;
}

std::string choice_by_index(const std::vector<std::string>& values) {
  std::string code;
  for (size_t i = 0; i + 1 < values.size(); ++i) code += text("i == {} ? {} : ", i, values[i]);
  return code + (values.empty() ? "0" : values.back());
}

}  // namespace

std::string_view device_type(DType type) { return kernel_name_of(type); }

std::string real_literal(double value, DType type) {
  const std::string_view name = type == DType::kF64 ? "f64" : "f32";
  if (std::isnan(value)) return text("{}(not_a_number())", name);
  if (std::isinf(value)) return text("{}({}infinity())", name, value < 0 ? "-" : "");
  return text("{}({:.17e})", name, value);
}

void KernelSource::member(std::string_view code) { members_ += text("  {}\n", code); }

void KernelSource::macro(std::string_view definition) {
  macros_ += text("#define {}\n", definition);
}

void KernelSource::constant(std::string_view name, int64_t value) {
  if (std::abs(value) > kLargest32BitIndex) {
    fail(ErrorKind::kUnsupported, "the size {} is beyond the GPU kernel's limit", value);
  }
  member(text("static constexpr int {} = {};", name, value));
}

void KernelSource::flag(std::string_view name, bool value) {
  member(text("static constexpr bool {} = {};", name, value));
}

void KernelSource::real(std::string_view name, double value) {
  if (!std::isfinite(value)) fail("an attribute is {}, but must be finite", value);
  member(text("static constexpr f64 {} = {:.17e};", name, value));
}

void KernelSource::type(std::string_view name, DType value) {
  member(text("typedef {} {};", device_type(value), name));
}

void KernelSource::table(std::string_view name, const std::vector<int64_t>& values) {
  std::vector<std::string> texts;
  for (const int64_t value : values) {
    needs_int32(value);
    texts.push_back(std::to_string(value));
  }
  member(
      text("DEVICE static constexpr int {}(int i) {{ return {}; }}", name, choice_by_index(texts)));
}

std::string KernelSource::scalar_text(const Dim& value) {
  if (value.is_constant()) return std::to_string(value.value());
  std::vector<Dim>& scalars = kernel_.launch.scalars;
  const auto position = std::find(scalars.begin(), scalars.end(), value) - scalars.begin();
  if (position == std::ssize(scalars)) scalars.push_back(value);
  return text("scalars[{}]", position);
}

void KernelSource::needs_int32(const Dim& value) {
  std::vector<Dim>& values = kernel_.launch.int32_values;
  if (!surely_fits_32_bits(value) &&
      std::find(values.begin(), values.end(), value) == values.end()) {
    values.push_back(value);
  }
}

void KernelSource::needs_index(const Dim& value) { needs_64_bits_ |= !surely_fits_32_bits(value); }

std::string KernelSource::size_text(const Dim& value) {
  needs_index(value);
  return text("Index({})", scalar_text(value));
}

void KernelSource::extent(std::string_view name, const Dim& value) {
  needs_int32(value);
  member(text("DEVICE int {}() const {{ return int({}); }}", name, scalar_text(value)));
}

void KernelSource::extents(std::string_view name, const std::vector<Dim>& values) {
  std::vector<std::string> texts;
  for (const Dim& value : values) {
    needs_int32(value);
    texts.push_back(text("int({})", scalar_text(value)));
  }
  member(text("DEVICE int {}(int i) const {{ return {}; }}", name, choice_by_index(texts)));
}

void KernelSource::size(std::string_view name, const Dim& value) {
  member(text("DEVICE Index {}() const {{ return {}; }}", name, size_text(value)));
}

void KernelSource::sizes(std::string_view name, const std::vector<Dim>& values) {
  std::vector<std::string> texts;
  for (const Dim& value : values) texts.push_back(size_text(value));
  member(text("DEVICE Index {}(int i) const {{ return {}; }}", name, choice_by_index(texts)));
}

void KernelSource::offsets(std::string_view name, const Shape& shape,
                           const std::vector<Dim>& strides) {
  struct Run {
    Dim extent;
    Dim stride;
  };
  std::vector<Run> runs;  // innermost first, with axes merged where they continue each other
  for (int axis = static_cast<int>(shape.size()) - 1; axis >= 0; --axis) {
    if (shape[axis] == 1 || shape[axis] == 0) continue;
    if (!runs.empty() && strides[axis] == runs.back().extent * runs.back().stride) {
      runs.back().extent = runs.back().extent * shape[axis];
    } else {
      runs.push_back({shape[axis], strides[axis]});
    }
  }
  std::string body = "Index at = 0; ";
  for (size_t i = 0; i < runs.size(); ++i) {
    const bool is_outermost = i + 1 == runs.size();
    if (is_outermost && runs[i].stride == 0) break;
    const std::string position =
        is_outermost ? "i" : text("take(i, {})", size_text(runs[i].extent));
    body += text("at += {} * {}; ", position, size_text(runs[i].stride));
  }
  member(text("DEVICE Index {}(Index i) const {{ {}return at; }}", name, body));
}

void KernelSource::pointer(std::string_view name, const View& view, bool is_written) {
  for (int axis = 0; axis < view.rank(); ++axis) {
    needs_index(view.shape[axis] * view.strides_elems[axis]);
  }
  member(text("DEVICE {0}{1}* {2}() const {{ return static_cast<{1}*>(pointers[{3}]); }}",
              is_written ? "" : "const ", device_type(view.type), name,
              kernel_.launch.pointers.size()));
  kernel_.launch.pointers.push_back(view.address());
  (is_written ? kernel_.writes : kernel_.reads).push_back(view);
}

void KernelSource::input(std::string_view name, const View& view) { pointer(name, view, false); }

void KernelSource::output(std::string_view name, const View& view) { pointer(name, view, true); }

void KernelSource::unused_pointer(std::string_view name, DType type) {
  member(text("DEVICE {}* {}() const {{ return nullptr; }}", device_type(type), name));
}

void KernelSource::status_pointer() {
  member(text("DEVICE int* status() const {{ return static_cast<int*>(pointers[{}]); }}",
              kernel_.launch.pointers.size()));
  kernel_.launch.pointers.push_back({.space = Address::Space::kStatus});
}

void KernelSource::tensor_map(std::string_view name, TensorMap map, const View& view) {
  member(text("DEVICE const TensorMap* {}() const {{ return &maps[{}]; }}", name,
              kernel_.launch.maps.size()));
  map.base = view.address();
  kernel_.launch.maps.push_back(std::move(map));
  kernel_.reads.push_back(view);
}

Kernel KernelSource::finish(const Dim& blocks, int threads, int64_t shared_bytes) {
  constant("kThreads", threads);
  if (shared_bytes > 0) constant("kSharedBytes", shared_bytes);
  Launch& launch = kernel_.launch;
  launch.blocks = blocks;
  launch.threads = threads;
  launch.shared_bytes = static_cast<int>(shared_bytes);
  const auto array = [](std::string_view declaration, size_t count) {
    return count == 0 ? std::string() : text("  {}[{}];\n", declaration, count);
  };
  kernel_.source = text(
      "{}#include \"common/prelude.cuh\"\ntypedef {} Index;\nstruct Layer "
      "{{\n{}{}{}{}}};\n#include "
      "\"{}\"\n",
      macros_, needs_64_bits_ ? "i64" : "int", array("TensorMap maps", launch.maps.size()),
      array("void* pointers", launch.pointers.size()), array("i64 scalars", launch.scalars.size()),
      members_, header_);
  return std::move(kernel_);
}

Kernel KernelSource::finish_items(const Dim& items, int threads) {
  needs_index(items);
  return finish(ceil_div(items, threads), threads);
}

}  // namespace cuboid::cuda
