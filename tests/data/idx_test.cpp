#include "tests/data/idx_bytes.hpp"

namespace lamina::test::idx_test {
namespace {

Tensor read_idx_bytes(const std::string& bytes) {
  const TemporaryFolder folder;
  return read_idx(write_bytes(folder / "array.idx", bytes));
}

testing::AssertionResult idx_refused(const std::string& bytes, const std::string& cause) {
  return throws([&] { read_idx_bytes(bytes); }, {"array.idx", cause});
}

TEST(Idx, ReadsEveryTypeBigEndianGzippedOrNot) {
  const std::vector<std::pair<std::string, Tensor>> cases{
      {idx(0x08, {2, 1}, "\1\xff"), tensor_of({2, 1}, {1, 255}, DType::u8)},
      {idx(0x09, {2}, "\1\xff"), list_of({1, -1}, DType::i32)},
      {idx(0x0b, {2}, "\1\2\xff\xfe"), list_of({258, -2}, DType::i32)},
      {idx(0x0c, {2}, "\1\2\3\4\xff\xff\xff\xfd"), list_of({16909060, -3}, DType::i32)},
      {idx(0x0d, {1}, big_endian(0x3fc00000, 4)), list_of({1.5}, DType::f32)},
      {idx(0x0e, {}, big_endian(0xc004000000000000, 8)), tensor_of({}, {-2.5})},
      {idx(0x08, {0, 300}, ""), Tensor::empty({0, 300}, DType::u8)},
  };
  for (const auto& [bytes, expected] : cases) {
    EXPECT_TRUE(identical(read_idx_bytes(bytes), expected));
    EXPECT_TRUE(identical(read_idx_bytes(gzipped(bytes)), expected));
  }
}

TEST(Idx, ReadsGzipInSeveralMembers) {
  EXPECT_TRUE(identical(read_idx_bytes(gzipped(idx(0x08, {3}, "\1")) + gzipped("\2\3")),
                        list_of({1, 2, 3}, DType::u8)));
}

TEST(Idx, ReadsDataThatCompressesVeryWell) {
  std::vector<std::uint8_t> values(1'000'000);
  values.front() = 1;
  values.back() = 2;
  const std::string bytes = gzipped(idx(0x08, {1000, 1000}, std::string(values.begin(), values.end())));
  EXPECT_TRUE(identical(read_idx_bytes(bytes), Tensor({1000, 1000}, values)));
}

TEST(Idx, RefusesAGzipBomb) {
  // Members of one megabyte each, which makes ten gigabytes.
  const std::string zeros = gzipped(std::string(1'000'000, '\0'));
  std::string body;
  for (int member = 0; member < 10'000; ++member) body += zeros;
  EXPECT_TRUE(idx_refused(gzipped(idx(0x08, {10'000, 1'000'000}, "")) + body, "expand to 10000000000"));
  // A claim that the file's size makes plausible is found out as the bytes come.
  EXPECT_TRUE(idx_refused(gzipped(idx(0x08, {300, 1'000'000}, "")) + body, "expand to 67108876"));
}

TEST(Idx, NoticesACutOrWrongTrailer) {
  std::mt19937 random(1);
  // zlib reads large requests by another path, and stops early when its buffer is exactly full.
  for (const int size : {10, (256 << 10) - 8, 700'000}) {
    std::string data(size, '\0');
    std::ranges::generate(data, [&] { return static_cast<char>(random() % 16); });
    std::string bytes = gzipped(idx(0x08, {size}, data));
    EXPECT_EQ(read_idx_bytes(bytes).shape(), Shape{size});
    for (const int cut : {1, 4, 8, 9}) {
      EXPECT_TRUE(idx_refused(bytes.substr(0, bytes.size() - cut), "truncated")) << size << " less " << cut;
    }
    bytes[bytes.size() - 8] ^= 1;
    EXPECT_TRUE(idx_refused(bytes, "damaged")) << size;
  }
}

TEST(Idx, ChecksTheHeaderAgainstTheFile) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {idx(0x0e, {4'000'000'000, 60'000}, "x"), "truncated"},
      {idx(0x08, {3}, "xx"), "truncated"},
      {idx(0x08, {3}, "xxxx"), "more bytes follow"},
      {idx(0x08, {4'000'000'000, 4'000'000'000}, ""), "too large"},
      {idx(0x08, std::vector<std::int64_t>(9, 1), "x"), "at most 8 axes"},
      {idx(0x0a, {1}, "x"), "0x0a"},
      {"<!DOCTYPE html>", "not an IDX file"},
      {"", "truncated"},
  };
  for (const auto& [bytes, cause] : cases) {
    EXPECT_TRUE(idx_refused(bytes, cause));
    EXPECT_TRUE(idx_refused(gzipped(bytes), cause));
  }
  EXPECT_TRUE(idx_refused(gzipped(gzipped(idx(0x08, {1}, "x"))), "gzipped twice"));
}

TEST(Idx, HandlesDamage) {
  const std::string bytes = idx(0x0b, {2, 3}, "twelve bytes");
  expect_damage_is_handled(bytes, read_idx);
  expect_damage_is_handled(gzipped(bytes), read_idx);
}

}  // namespace
}  // namespace lamina::test::idx_test
