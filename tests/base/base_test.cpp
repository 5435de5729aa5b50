#include <gtest/gtest.h>
#include <unistd.h>

#include <cmath>

#include <nlohmann/json.hpp>
#include "base/checked.hpp"
#include "base/files.hpp"
#include "base/hash.hpp"
#include "base/json.hpp"
#include "base/printable.hpp"
#include "base/reporter.hpp"
#include "base/tensor.hpp"

namespace cuboid {
namespace {

Tensor scalar(DType type, double value) { return Tensor::of_reals(type, {}, {&value, 1}); }

// Between each two neighbours, the midpoint goes to the even one and anything else to the nearer.
void expect_rounds_to_nearest_even(uint16_t (*narrow)(float), float (*widen)(uint16_t),
                                   uint16_t largest) {
  for (uint16_t bits = 0; bits < largest; ++bits) {
    const float low = widen(bits);
    const float middle = low + ((widen(bits + 1) - low) / 2);
    ASSERT_EQ(narrow(low), bits);
    ASSERT_EQ(narrow(-low), bits | 0x8000);
    ASSERT_EQ(narrow(std::nextafter(middle, 0.0F)), bits);
    ASSERT_EQ(narrow(middle), bits + (bits % 2));
    ASSERT_EQ(narrow(std::nextafter(middle, INFINITY)), bits + 1);
  }
  EXPECT_TRUE(std::isnan(widen(narrow(NAN))));
  EXPECT_EQ(widen(narrow(-INFINITY)), -INFINITY);
}

TEST(DType, Float16) {
  expect_rounds_to_nearest_even(to_f16_bits, from_f16_bits, 0x7bff);
  EXPECT_EQ(from_f16_bits(0x3c00), 1);
  EXPECT_EQ(from_f16_bits(1), 0x1p-24F);
  EXPECT_EQ(from_f16_bits(to_f16_bits(65519)), 65504);
  EXPECT_EQ(from_f16_bits(to_f16_bits(65520)), INFINITY);
}

TEST(DType, BFloat16) {
  expect_rounds_to_nearest_even(to_bf16_bits, from_bf16_bits, 0x7f7f);
  EXPECT_EQ(from_bf16_bits(0x3f80), 1);
}

TEST(Tensor, NarrowsADoubleWithOneRounding) {
  EXPECT_EQ(scalar(DType::kF16, 1 + 0x1p-11 + 0x1p-40).real(0), 1 + 0x1p-10);
  EXPECT_EQ(scalar(DType::kF16, 1 + 0x3p-11 - 0x1p-40).real(0), 1 + 0x1p-10);
}

TEST(Tensor, ConvertsAsACast) {
  EXPECT_EQ(scalar(DType::kU8, 300).integer(0), 255);
  EXPECT_EQ(scalar(DType::kI8, -2.9).integer(0), -2);
  EXPECT_EQ(scalar(DType::kI64, 1e30).integer(0), INT64_MAX);
  EXPECT_EQ(scalar(DType::kI32, NAN).integer(0), 0);
  EXPECT_EQ(scalar(DType::kBool, 0.25).integer(0), 1);
  EXPECT_EQ(Tensor::of_integers(DType::kU8, {1}, Extents{257}).integer(0), 1);
  EXPECT_EQ(Tensor::of_integers(DType::kI64, {1}, Extents{INT64_MAX - 1}).integer(0),
            INT64_MAX - 1);
}

TEST(Tensor, CopiesBytesOnlyWhenMisaligned) {
  const Bytes bytes = Tensor(DType::kU8, {9}).bytes();
  EXPECT_EQ(Tensor(DType::kF32, {2}, bytes.slice(0, 8)).bytes().data(), bytes.data());
  EXPECT_NE(Tensor(DType::kF32, {2}, bytes.slice(1, 8)).bytes().data(), bytes.data() + 1);
}

TEST(Tensor, RefusesImpossibleSizes) {
  EXPECT_THROW(Tensor(DType::kF32, {2, -1}), Error);
  EXPECT_THROW(Tensor(DType::kF32, {INT64_MAX, 2}), Error);
  EXPECT_THROW(Tensor(DType::kF32, {INT64_MAX / 2}), Error);
  EXPECT_THROW(Tensor(DType::kF32, {3}, Bytes::copy_of("abcd", 4)), Error);
  EXPECT_THROW(Bytes::copy_of("abcd", 4).slice(2, SIZE_MAX), Error);
  EXPECT_THROW(checked_add(INT64_MAX, 1), Error);
}

TEST(Text, SizesAndJson) {
  EXPECT_EQ(byte_size_text(320 << 10), "320 KiB");
  EXPECT_EQ(byte_size_text(3 << 29), "1.5 GiB");
  EXPECT_EQ(json_string("a\"\\\né"), "\"a\\\"\\\\\\né\"");
  EXPECT_EQ(json_string("\xff\xed\xa0\x80\xc3"), "\"\uFFFD\uFFFD\uFFFD\uFFFD\uFFFD\"");
  EXPECT_EQ(json_text({{"b", {1, 0.5, true, "x", double{NAN}}}, {"a", double{INFINITY}}}),
            R"({"b":[1,0.5,true,"x",null],"a":null})");
}

TEST(ParseJson, TakesWhatPeopleType) {
  EXPECT_EQ(json_text(parse_json("{\"b\":\u00a0[1, NaN, /* ] */ ], // \"\n \"a\": \"NaN,]\",}")),
            R"({"b":[1,null],"a":"NaN,]"})");
  for (const char* bad : {"", "[1", "[Infinity]", R"({"a": 1, "a": 1})"})
    EXPECT_THROW(parse_json(bad), Error) << bad;
}

TEST(ParseJson, KeepsPythonsNumbersOnRequest) {
  const Json list = parse_json(R"([NaN, Infinity, -Infinity, "NaN"])", {.keeps_non_finite = true});
  EXPECT_TRUE(std::isnan(list[0].get<double>()));
  EXPECT_EQ(list[1], double{INFINITY});
  EXPECT_EQ(list[2], -double{INFINITY});
  EXPECT_EQ(list[3], "NaN");
}

TEST(ParseJson, NestsAsDeepAsItsLimit) {
  EXPECT_NO_THROW(parse_json(R"([{"a": 1}])", {.deepest_nesting = 2}));
  EXPECT_THROW(parse_json(R"([{"a": []}])", {.deepest_nesting = 2}), Error);
}

// Engine files depend on these staying what xxHash publishes.
TEST(Hash, IsXxh3) {
  EXPECT_EQ(checksum({}), 0x2d06800538d394c2U);
  EXPECT_EQ(digest(""), "99aa06d3014798d86001c324468d497f");
}

TEST(Reporter, CancelsWhenTold) {
  const Reporter reporter{.on_progress = [](auto, int64_t done, auto) { return done < 2; }};
  EXPECT_NO_THROW(reporter.progress("tuning", 1, 3));
  EXPECT_THROW(reporter.progress("tuning", 2, 3), Error);
}

TEST(AtomicFile, ReplacesTheFileOnlyOnCommit) {
  std::string folder = testing::TempDir() + "cuboid-XXXXXX";
  ASSERT_NE(mkdtemp(folder.data()), nullptr);
  const std::string path = folder + "/file";
  const std::string link = folder + "/link";
  const auto write = [](const std::string& target, std::string_view content, bool commit) {
    AtomicFile file(target);
    file.write(std::as_bytes(std::span(content)));
    if (commit) file.commit();
  };
  write(path, "older", true);
  write(path, "dropped", false);
  EXPECT_EQ(map_file(path).chars(), "older");
  ASSERT_EQ(symlink("file", link.c_str()), 0);
  write(link, "newer", true);
  EXPECT_EQ(map_file(path).chars(), "newer");
  EXPECT_THROW(map_file(folder), Error);

  unlink(path.c_str());
  unlink(link.c_str());
  EXPECT_EQ(rmdir(folder.c_str()), 0) << "a temporary file was left";
}

TEST(Printable, ControlsBecomeTextAndLettersStay) {
  // NOLINTBEGIN(misc-misleading-bidirectional)
  const std::string name = "a\n\x1b\x7f\u009b\u202e\u2066\xff côte\\";
  // NOLINTEND(misc-misleading-bidirectional)
  EXPECT_EQ(printable(name), R"(a\n\x1b\x7f\u009b\u202e\u2066\xff côte\)");
  EXPECT_EQ(printable(printable(name)), printable(name));
  EXPECT_EQ(json_string("\x7f\u009b"), R"("\u007f\u009b")");
}

TEST(Printable, AMessageKeepsOnlyItsOwnLines) {
  std::string warned;
  const Reporter reporter{.on_message = [&](Reporter::Level, auto said) { warned = said; }};
  try {
    try {
      fail_with_lines(ErrorKind::kInvalid, {"two:", "a\nb"});
    } catch (const Error& inner) {
      reporter.warn(text("{}: {}", "c\nd", inner.what()));
      fail("{}: {}\nTry again", "c\nd", inner.what());
    }
  } catch (const Error& outer) {
    EXPECT_STREQ(outer.what(), "c\\nd: two:\na\\nb\nTry again");
  }
  EXPECT_EQ(warned, "c\\nd: two:\na\\nb");
}

}  // namespace
}  // namespace cuboid
