#include "tests/files/bytes.hpp"
#include "tests/files/fixture_values.hpp"

namespace lamina::test::safetensors_test {
namespace {

TensorFile read_safetensors_bytes(const std::string& bytes) {
  const TemporaryFolder folder;
  return read_safetensors(write_bytes(folder / "weights.safetensors", bytes));
}

std::string with_length(const std::string& header) { return little_endian(header.size(), 8) + header; }

std::string entry(const std::string& name, const std::string& dtype, const std::string& shape,
                  const std::string& offsets) {
  return '"' + name + R"(":{"dtype":")" + dtype + R"(","shape":)" + shape + R"(,"data_offsets":)" + offsets +
         "}";
}

testing::AssertionResult entries_refused(const std::string& entries, int data_bytes,
                                         const std::string& cause) {
  return throws(
      [&] { read_safetensors_bytes(with_length("{" + entries + "}") + std::string(data_bytes, 'x')); },
      {"weights.safetensors", cause});
}

void expect_same_contents(const TensorFile& actual, const TensorFile& expected) {
  EXPECT_EQ(actual.metadata, expected.metadata);
  ASSERT_EQ(actual.tensors.size(), expected.tensors.size());
  for (const auto& [name, tensor] : expected.tensors) {
    EXPECT_TRUE(identical(actual.tensors.at(name), tensor)) << name;
  }
}

TEST(Safetensors, ReadsEveryType) {
  TensorFile expected{.tensors = fixture_values()};
  expected.tensors["bf16"] = expected.tensors["f4"].to(DType::bf16);
  expect_same_contents(read_safetensors(file_fixture("every_type.safetensors")), expected);
}

DEVICE_TEST(Safetensors, WritesTheReferenceLibrarysBytes) {
  TensorFile file{.tensors = {{"scalar", tensor_of({}, {7}, DType::i64)},
                              {"empty", Tensor::empty({0, 3}, DType::f32)},
                              {"naïve \"name\"", list_of({1}, DType::f32)}},
                  .metadata = {{"format", "pt"}}};
  for (const char* code : {"b1", "u1", "i4", "i8", "f4", "f8"})
    file.tensors[code] = fixture_values().at(code);
  file.tensors["bf16"] = file.tensors["f4"].to(DType::bf16);
  expect_same_contents(read_safetensors(file_fixture("written.safetensors")), file);

  const TemporaryFolder folder;
  for (auto& [name, tensor] : file.tensors) tensor = tensor.to(device);
  write_safetensors(folder / "out", file);
  EXPECT_EQ(read_bytes(folder / "out"), read_bytes(file_fixture("written.safetensors")));
}

TEST(Safetensors, ReadsBackWhatItWrote) {
  const TemporaryFolder folder;
  std::mt19937 random(1);
  for (int count = 0; count < 12; ++count) {
    TensorFile file;
    for (int i = 0; i < count; ++i)
      file.tensors[std::to_string(random()) + ".weight"] = arbitrary_tensor(random);
    for (int i = 0; i < count % 3; ++i) file.metadata[std::to_string(i)] = "line\nbreak \\ \"quote\"";
    write_safetensors(folder / "out", file);
    expect_same_contents(read_safetensors(folder / "out"), file);
  }
}

TEST(Safetensors, ReadsUnalignedTensorsInAnyOrder) {
  const std::string header = R"({"__metadata__":null,)" + entry("a", "I32", "[]", "[1,5]") + "," +
                             entry("b", "U8", "[]", "[0,1]") + "}";
  expect_same_contents(
      read_safetensors_bytes(with_length(header) + "\7" + little_endian(70000, 4)),
      {.tensors = {{"a", tensor_of({}, {70000}, DType::i32)}, {"b", tensor_of({}, {7}, DType::u8)}}});
}

TEST(Safetensors, ChecksTheHeaderAgainstTheFile) {
  const std::string first = entry("a", "U8", "[2]", "[0,2]") + ",";
  EXPECT_TRUE(entries_refused(first + entry("b", "U8", "[2]", "[1,3]"), 3, "'b' overlaps"));
  EXPECT_TRUE(entries_refused(first + entry("b", "U8", "[2]", "[3,5]"), 5, "gap before tensor 'b'"));
  EXPECT_TRUE(entries_refused(entry("a", "U8", "[2]", "[0,2]"), 5, "3 bytes follow"));
  EXPECT_TRUE(entries_refused(entry("a", "U8", "[100000000000000]", "[0,100000000000000]"), 1, "truncated"));
  EXPECT_TRUE(entries_refused(entry("a", "F32", "[2]", "[0,4]"), 4, "8 bytes of F32 [2]"));
  EXPECT_TRUE(entries_refused(entry("a", "U8", "[2]", "[2,0]"), 2, "data_offsets"));
  EXPECT_TRUE(entries_refused(entry("a", "U8", "[0]", "[0]"), 0, "data_offsets"));
  EXPECT_TRUE(entries_refused(entry("a", "U8", "[4294967296,4294967296]", "[0,0]"), 0, "too large"));
  for (const char* shape : {"[-1]", "[1.5]", "[18446744073709551615]", "1", "[[1]]"}) {
    EXPECT_TRUE(entries_refused(entry("a", "U8", shape, "[0,1]"), 1, "tensor 'a': 'shape'")) << shape;
  }
  EXPECT_TRUE(entries_refused(entry("a", "F8_E4M3", "[1]", "[0,1]"), 1, "'F8_E4M3'"));
  EXPECT_TRUE(entries_refused(R"("a":3)", 0, "'dtype'"));
  EXPECT_TRUE(entries_refused(R"("__metadata__":{"epoch":3})", 0, "metadata"));
}

TEST(Safetensors, NamesOtherKindsOfFile) {
  const auto refused = [](const std::string& bytes, const std::string& cause) {
    return throws([&] { read_safetensors_bytes(bytes); }, {"weights.safetensors", cause});
  };
  EXPECT_TRUE(refused(little_endian(100'000'001, 8), "the limit is 100000000"));
  EXPECT_TRUE(refused(little_endian(100'000'000, 8), "truncated"));
  EXPECT_TRUE(refused("PK\3\4 and so on", "torch.save"));
  EXPECT_TRUE(refused("<!DOCTYPE html>", "not a safetensors file"));
  EXPECT_TRUE(refused(with_length(std::string(100'000, '[') + std::string(100'000, ']')), "JSON object"));
}

TEST(Safetensors, RefusesNamesThatTheFormatCannotHold) {
  const TemporaryFolder folder;
  const auto path = write_bytes(folder / "out", "old");
  EXPECT_TRUE(
      throws([&] { write_safetensors(path, {.tensors = {{"__metadata__", Tensor()}}}); }, {"reserves"}));
  EXPECT_TRUE(throws([&] { write_safetensors(path, {.tensors = {{"\xff", Tensor()}}}); }, {"UTF-8"}));
  EXPECT_EQ(read_bytes(path), "old");
}

TEST(Safetensors, HandlesDamage) {
  expect_damage_is_handled(read_bytes(file_fixture("written.safetensors")), read_safetensors);
}

}  // namespace
}  // namespace lamina::test::safetensors_test
