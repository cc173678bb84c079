#include <lamina/files/npy.hpp>

#include <fmt/ranges.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <charconv>
#include <optional>
#include <system_error>

#include "framework/core/bytes.hpp"
#include "framework/files/file.hpp"
#include "framework/files/npy_rows.hpp"
#include "framework/files/stored_type.hpp"

namespace lamina {
namespace {

using detail::fail;
using detail::StoredType;

constexpr std::string_view magic = "\x93NUMPY";
constexpr std::uint64_t longest_npy_header = 65'535;

struct Header {
  std::string_view descr;
  bool fortran_order;
  Shape shape;
};

/// Reads the Python literal {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }.
class HeaderParser {
 public:
  explicit HeaderParser(std::string_view text) : rest_(text) {}

  Header parse() {
    std::optional<std::string_view> descr;
    std::optional<bool> fortran_order;
    std::optional<Shape> shape;
    list("{", "}", [&] {
      const std::string_view key = string();
      expect(":");
      if (key == "descr") {
        if (take("[")) fail("arrays with named fields aren't supported: save each field as its own array");
        descr = string();
      } else if (key == "fortran_order") {
        fortran_order = take("True");
        if (!*fortran_order) expect("False");
      } else if (key == "shape") {
        shape.emplace();
        list("(", ")", [&] { shape->push_back(size()); });
      } else {
        fail("the header has the unknown key {}", detail::excerpt(key));
      }
    });
    if (!descr || !fortran_order || !shape) fail("the header lacks 'descr', 'fortran_order' or 'shape'");
    return {*descr, *fortran_order, *shape};
  }

 private:
  [[noreturn]] void malformed() const { fail("the header is malformed at {}", detail::excerpt(rest_)); }

  void skip_spaces() { rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size())); }
  bool take(std::string_view token) {
    skip_spaces();
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }
  void expect(std::string_view token) {
    if (!take(token)) malformed();
  }

  template <class Item>
  void list(std::string_view open, std::string_view close, const Item& item) {
    expect(open);
    while (!take(close)) {
      item();
      if (!take(",")) return expect(close);
    }
  }

  std::string_view string() {
    const std::string_view quote = take("\"") ? "\"" : "'";
    if (quote == "'") expect(quote);
    const std::string_view text = rest_.substr(0, rest_.find(quote));
    rest_.remove_prefix(text.size());
    expect(quote);
    return text;
  }

  std::int64_t size() {
    skip_spaces();
    std::int64_t number = 0;
    const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), number);
    if (error != std::errc() || number < 0) malformed();
    rest_.remove_prefix(end - rest_.data());
    take("L");  // as Python 2 wrote long integers
    return number;
  }

  std::string_view rest_;
};

std::string read_npy_header(detail::InputFile& file) {
  const std::string start = file.read_text(std::min<std::uint64_t>(magic.size(), file.remaining()));
  if (start.starts_with("PK")) fail("this is a zip archive, as .npz files are: use read_npz");
  if (start != magic) fail("not an npy file");
  const std::uint64_t major = file.read_number(1);
  const std::uint64_t minor = file.read_number(1);
  if (major < 1 || major > 3) fail("npy version {}.{} isn't supported", major, minor);
  const std::uint64_t length = file.read_number(major == 1 ? 2 : 4);
  if (length > longest_npy_header)
    fail("the header has {} bytes; the limit is {}", length, longest_npy_header);
  return file.read_text(length);
}

/// Reads up to the first element, and checks that all of them are there.
detail::NpyArray read_array(detail::InputFile& file) {
  const std::string text = read_npy_header(file);
  auto [descr, fortran_order, shape] = HeaderParser(text).parse();
  const std::endian order = descr.starts_with('>') ? std::endian::big : std::endian::little;
  if (descr.find_first_of("<>|=") == 0) descr.remove_prefix(1);
  if (descr == "O") fail("the array holds pickled Python objects: convert it with astype before saving");
  const StoredType& type = detail::stored_type_named(&StoredType::numpy, descr);
  file.expect_remaining(shape.size() * type.bytes);
  return {shape, &type, order, fortran_order};
}

/// Reorders elements that were stored with the first axis moving fastest.
Tensor from_fortran_order(const Tensor& stored) {
  const Shape& shape = stored.shape();
  const std::int64_t count = shape.size();
  if (count == 0) return stored;
  std::array<std::int64_t, Shape::max_rank> strides{1};
  for (int axis = 1; axis < shape.rank(); ++axis) strides[axis] = strides[axis - 1] * shape[axis - 1];

  Tensor result = Tensor::empty(shape, stored.dtype());
  detail::with_type(stored.dtype(), [&]<class T>(T) {
    const T* from = stored.buffer<T>().data();
    T* to = result.buffer<T>().data();
    std::array<std::int64_t, Shape::max_rank> index{};
    for (std::int64_t i = 0, source = 0; i < count; ++i) {
      to[i] = from[source];
      for (int axis = shape.rank() - 1; axis >= 0; --axis) {
        source += strides[axis];
        if (++index[axis] < shape[axis]) break;
        source -= strides[axis] * std::exchange(index[axis], 0);
      }
    }
  });
  return result;
}

std::string header_of(const Tensor& tensor) {
  constexpr std::size_t alignment = 64;
  constexpr std::size_t preamble = magic.size() + 4;
  const StoredType& type = detail::stored_type_of(tensor.dtype());
  const Shape& shape = tensor.shape();
  std::string header = fmt::format("{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}{}), }}",
                                   type.bytes == 1 ? '|' : '<', type.numpy, fmt::join(shape, ", "),
                                   shape.rank() == 1 ? "," : "");
  header.resize(detail::round_up(preamble + header.size() + 1, alignment) - preamble, ' ');
  header.back() = '\n';
  return header;
}

}  // namespace

Tensor detail::read_npy_array(InputFile& file) {
  const auto [shape, type, order, fortran_order] = read_array(file);
  const Tensor stored =
      read_elements(shape, *type, order, [&](std::span<std::byte> bytes) { file.read(bytes); });
  return fortran_order ? from_fortran_order(stored) : stored;
}

Tensor read_npy(const std::filesystem::path& path) {
  return detail::naming_file(path, [&] {
    detail::InputFile file(path);
    return detail::read_npy_array(file);
  });
}

detail::NpyRows::NpyRows(const std::filesystem::path& path) : path_(path) {
  naming_file(path, [&] {
    InputFile file(path);
    const std::uint64_t bytes = file.remaining();
    array_ = read_array(file);
    start_ = bytes - file.remaining();
    if (array_.shape.rank() == 0 || size() == 0) fail("an array of shape {} has no rows", array_.shape);
    if (array_.fortran_order && array_.shape.rank() > 1) {
      fail(
          "an array in Fortran order has its rows scattered: save numpy.ascontiguousarray of it, or use "
          "read_npy");
    }
    file_.reset(std::fopen(path.c_str(), "rbe"));
    if (!file_) fail("can't open: {}", std::generic_category().message(errno));
  });
}

Tensor detail::NpyRows::row(std::int64_t index) const {
  return naming_file(path_, [&] {
    return read_elements(array_.shape.erased(0), *array_.type, array_.order, [&](std::span<std::byte> bytes) {
      for (auto offset = static_cast<off_t>(start_ + index * bytes.size()); !bytes.empty();) {
        const ssize_t count = ::pread(::fileno(file_.get()), bytes.data(), bytes.size(), offset);
        if (count < 0) fail("can't read: {}", std::generic_category().message(errno));
        if (count == 0) fail("truncated while it was being read");
        bytes = bytes.subspan(count);
        offset += count;
      }
    });
  });
}

void write_npy(const std::filesystem::path& path, const Tensor& tensor) {
  detail::write_file(path, [&](detail::Replacement& file) {
    const Tensor stored = tensor.dtype() == DType::bf16 ? tensor.to(Device::cpu()).to(DType::f32) : tensor;
    const std::string header = header_of(stored);
    file.write(magic);
    file.write_number(1, 2);  // version 1.0
    file.write_number(header.size(), 2);
    file.write(header);
    file.write(stored);
  });
}

}  // namespace lamina
