#pragma once

#include <cstddef>
#include <cstdint>
#include <future>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include <lamina/training/dataset.hpp>

namespace lamina::detail {

/// What is behind a `Dataset`: tensors, or a source.
class Samples {
 public:
  static const Samples& of(const Dataset& data);
  /// A data set that streams from `source`, but whose `fields()` work, by reading all of it.
  static Dataset read_on_demand(std::shared_ptr<const Source> source);

  /// The shape of a field for `count` samples.
  Shape shape(std::size_t field, std::int64_t count) const {
    return fields[field].shape().erased(0).inserted(0, count);
  }
  std::size_t sample_bytes(std::size_t field) const {
    return shape(field, 1).size() * size_of(fields[field].dtype());
  }
  /// Writes sample `index` as row `row` of the host's `arrays`, one for each field.
  void copy(std::int64_t index, std::span<std::byte* const> arrays, std::int64_t row) const;

  std::int64_t size = 0;
  /// With a source they have no rows, and only give the shapes and types.
  std::vector<Tensor> fields;
  std::shared_ptr<const Source> source = nullptr;
  /// The source's samples that a subset has.
  std::optional<std::vector<std::int64_t>> rows = std::nullopt;
  /// Only for `read_on_demand`.
  std::shared_future<std::vector<Tensor>> whole = {};
};

}  // namespace lamina::detail
