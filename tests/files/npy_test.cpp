#include <cmath>
#include <fstream>
#include <numeric>

#include "tests/files/bytes.hpp"
#include "tests/files/fixture_values.hpp"

namespace lamina::test::npy_test {
namespace {

Tensor read_npy_bytes(const std::string& bytes) {
  const TemporaryFolder folder;
  return read_npy(write_bytes(folder / "array.npy", bytes));
}

std::string npy_with_header(const std::string& header, const std::string& data = "") {
  return "\x93NUMPY" + little_endian(1, 2) + little_endian(header.size(), 2) + header + data;
}

std::string npy(const std::string& descr, const std::string& shape, const std::string& data = "") {
  return npy_with_header("{'descr': " + descr + ", 'fortran_order': False, 'shape': " + shape + ", }\n",
                         data);
}

testing::AssertionResult npy_refused(const std::string& bytes, const std::string& cause) {
  return throws([&] { read_npy_bytes(bytes); }, {"array.npy", cause});
}

TEST(Npy, ReadsEveryTypeInBothByteOrders) {
  for (const auto& [code, expected] : fixture_values()) {
    EXPECT_TRUE(identical(read_npy(file_fixture(code + ".npy")), expected)) << code;
    if (code[1] == '1') continue;
    EXPECT_TRUE(identical(read_npy(file_fixture(code + "-big.npy")), expected)) << code;
  }
}

TEST(Npy, ReadsFortranOrder) {
  const std::string stored =
      npy_with_header("{'descr': '|u1', 'fortran_order': True, 'shape': (2, 3)}", "\1\4\2\5\3\6");
  EXPECT_TRUE(identical(read_npy_bytes(stored), tensor_of({2, 3}, {1, 2, 3, 4, 5, 6}, DType::u8)));
  std::vector<int> counting(24);
  std::iota(counting.begin(), counting.end(), 0);
  EXPECT_TRUE(identical(read_npy(file_fixture("fortran.npy")), Tensor({2, 3, 4}, counting)));
}

TEST(Npy, ReadsOtherWritersHeaders) {
  EXPECT_TRUE(identical(read_npy(file_fixture("version3.npy")), fixture_values().at("f4")));
  const std::string header = R"({"shape":(1L, 2L,),"fortran_order":False,"descr":"u1"})";
  EXPECT_TRUE(
      identical(read_npy_bytes(npy_with_header(header, "\7\10")), tensor_of({1, 2}, {7, 8}, DType::u8)));
}

TEST(Npy, AnyByteButZeroIsTrue) {
  const Tensor flags = read_npy_bytes(npy("'|b1'", "(3,)", std::string("\0\2\xff", 3)));
  EXPECT_TRUE(identical(flags, list_of({0, 1, 1}, DType::boolean)));
}

TEST(Npy, WidensEveryHalfExactly) {
  std::string data;
  for (int bits = 0; bits < 65536; ++bits) data += little_endian(bits, 2);
  const std::vector<float> read = read_npy_bytes(npy("'<f2'", "(65536,)", data)).to_vector<float>();
  for (int bits = 0; bits < 65536; ++bits) {
    const int exponent = bits / 1024 % 32;
    const int fraction = bits % 1024;
    ASSERT_EQ(std::signbit(read[bits]), bits >= 32768) << bits;
    if (exponent == 31) {
      ASSERT_EQ(std::fpclassify(read[bits]), fraction == 0 ? FP_INFINITE : FP_NAN) << bits;
    } else {
      const double expected =
          exponent == 0 ? std::ldexp(fraction, -24) : std::ldexp(1024 + fraction, exponent - 25);
      ASSERT_EQ(std::abs(read[bits]), expected) << bits;
    }
  }
}

DEVICE_TEST(Npy, WritesNumPysBytes) {
  const TemporaryFolder folder;
  std::map<std::string, Tensor> tensors{{"scalar", tensor_of({}, {1.5})},
                                        {"vector", list_of({1, 2, 3}, DType::i32)},
                                        {"empty", Tensor::empty({0, 3}, DType::f32)}};
  for (const char* code : {"b1", "u1", "i4", "i8", "f4", "f8"}) tensors[code] = fixture_values().at(code);
  for (const auto& [name, tensor] : tensors) {
    write_npy(folder / "out.npy", tensor.to(device));
    EXPECT_EQ(read_bytes(folder / "out.npy"), read_bytes(file_fixture(name + ".npy"))) << name;
    EXPECT_TRUE(identical(read_npy(file_fixture(name + ".npy")), tensor)) << name;
  }
  write_npy(folder / "out.npy", tensors["f4"].to(DType::bf16).to(device));
  EXPECT_EQ(read_bytes(folder / "out.npy"), read_bytes(file_fixture("f4.npy")));
  write_npy(folder / "out.npy", read_npy(file_fixture("f2.npy")).to(DType::f16).to(device));
  EXPECT_EQ(read_bytes(folder / "out.npy"), read_bytes(file_fixture("f2.npy")));
}

TEST(Npy, ReadsBackWhatItWrote) {
  const TemporaryFolder folder;
  std::mt19937 random(1);
  for (int trial = 0; trial < 40; ++trial) {
    const Tensor tensor = arbitrary_tensor(random);
    write_npy(folder / "out.npy", tensor);
    const Tensor expected = tensor.dtype() == DType::bf16 ? tensor.to(DType::f32) : tensor;
    EXPECT_TRUE(identical(read_npy(folder / "out.npy"), expected)) << trial;
  }
}

TEST(Npy, NamesWhatItCannotHold) {
  EXPECT_TRUE(npy_refused(npy("'<c8'", "(0,)"), "'c8'"));
  EXPECT_TRUE(npy_refused(npy("'<U3'", "(0,)"), "'U3'"));
  EXPECT_TRUE(npy_refused(npy("''", "(0,)"), "unsupported element type"));
  EXPECT_TRUE(npy_refused(npy("'|O'", "(1,)"), "Python objects"));
  EXPECT_TRUE(npy_refused(npy("[('a', '<f4')]", "(0,)"), "named fields"));
  EXPECT_TRUE(npy_refused(npy("'<u8'", "(1,)", little_endian(1ULL << 63, 8)), "9223372036854775808"));
  EXPECT_TRUE(npy_refused(npy("'|u1'", "(1, 1, 1, 1, 1, 1, 1, 1, 1)", "x"), "at most 8 axes"));
  EXPECT_TRUE(npy_refused("PK\3\4 and so on", ".npz"));
  EXPECT_TRUE(npy_refused("1,2,3\n4,5,6\n", "not an npy file"));
  EXPECT_TRUE(npy_refused("\x93NUMPY" + little_endian(4, 6), "version 4.0"));
}

TEST(Npy, ChecksTheHeaderAgainstTheFile) {
  EXPECT_TRUE(npy_refused(npy("'<f8'", "(100000000000000,)"), "truncated"));
  EXPECT_TRUE(npy_refused(npy("'<f8'", "(4294967296, 4294967296)"), "too large"));
  EXPECT_TRUE(npy_refused(npy("'<f8'", "(99999999999999999999,)"), "malformed"));
  EXPECT_TRUE(npy_refused(npy("'<f8'", "(-1,)"), "malformed"));
  EXPECT_TRUE(npy_refused(npy("'|u1'", "(1,)", "abc"), "2 bytes follow"));
  EXPECT_TRUE(npy_refused(npy_with_header("{'descr': '|u1', 'shape': ()}", "x"), "lacks"));
  EXPECT_TRUE(npy_refused("\x93NUMPY" + little_endian(2, 2) + little_endian(65536, 4), "the limit is 65535"));
}

TEST(Npy, StreamsRowsOfEveryType) {
  for (const auto& [code, expected] : fixture_values()) {
    const Dataset data = stream_npy(
        {file_fixture(code + ".npy"), file_fixture(code + (code[1] == '1' ? ".npy" : "-big.npy"))});
    for (const Tensor& field : data.read(0, data.size())) EXPECT_TRUE(identical(field, expected)) << code;
  }
}

TEST(Npy, StreamsAFileLargerThanMemory) {
  const TemporaryFolder folder;
  const auto path = write_bytes(folder / "huge.npy", npy("'<i4'", "(137438953472, 2)"));
  const std::uintmax_t header = std::filesystem::file_size(path);
  std::filesystem::resize_file(path, header + (std::uintmax_t{1} << 40) - 4);  // a hole, which takes no room
  std::ofstream(path, std::ios::binary | std::ios::app) << little_endian(7, 4);
  const Dataset data = stream_npy({path});
  EXPECT_TRUE(same(data.read(data.size() - 1, 1)[0], tensor_of({1, 2}, {0, 7})));
  std::filesystem::resize_file(path, header + 12);
  EXPECT_TRUE(throws([&] { data.read(0, 2); }, {"sample 1", "huge.npy", "truncated"}));
}

TEST(Npy, NamesWhatItCannotStream) {
  EXPECT_TRUE(throws([] { stream_npy({file_fixture("fortran.npy")}); }, {"fortran.npy", "Fortran order"}));
  EXPECT_TRUE(throws([] { stream_npy({file_fixture("scalar.npy")}); }, {"scalar.npy", "no rows"}));
  EXPECT_TRUE(throws([] { stream_npy({file_fixture("vector.npy"), file_fixture("f4.npy")}); },
                     {"vector.npy has 3", "f4.npy"}));
  EXPECT_TRUE(throws([] { stream_npy({}); }, {"one file"}));
}

TEST(Npy, HandlesDamage) { expect_damage_is_handled(read_bytes(file_fixture("fortran.npy")), read_npy); }

TEST(Npz, GivesItsArraysByName) {
  for (const char* name : {"stored.npz", "deflated.npz"}) {
    const std::map<std::string, Tensor> arrays = read_npz(file_fixture(name));
    ASSERT_EQ(arrays.size(), 2);
    EXPECT_TRUE(identical(arrays.at("x"), fixture_values().at("f4")));
    EXPECT_TRUE(identical(arrays.at("labels/é"), fixture_values().at("i2")));
    expect_damage_is_handled(read_bytes(file_fixture(name)), read_npz);
  }
}

TEST(Npz, RefusesAFlippedBitAndAFalseSize) {
  const TemporaryFolder folder;
  const std::string good = read_bytes(file_fixture("stored.npz"));
  const auto refused = [&](std::size_t at, const std::string& bytes, const std::string& cause) {
    write_bytes(folder / "x.npz", std::string(good).replace(at, bytes.size(), bytes));
    return throws([&] { read_npz(folder / "x.npz"); }, {"x.npz", cause});
  };
  EXPECT_TRUE(refused(good.find("PK\3\4", 1) - 1, "x", "array 'x': its checksum"));
  EXPECT_TRUE(refused(good.find("PK\1\2") + 24, little_endian(1 << 30, 4), "damaged"));
}

}  // namespace
}  // namespace lamina::test::npy_test
