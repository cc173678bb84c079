#pragma once

#include <span>

#include <lamina/training/ragged.hpp>

namespace lamina::detail {

/// As a source, it pads every sample to the largest bucket.
class RaggedSource final : public Source {
 public:
  RaggedSource(const std::vector<std::vector<Tensor>>& samples, const RaggedOptions& options);
  /// Null unless `data` is ragged.
  static const RaggedSource* of(const Dataset& data);

  std::int64_t size() const override { return std::ssize(samples_); }
  std::vector<Tensor> sample(std::int64_t index) const override;

  /// The smallest that holds the sample.
  int bucket_of(std::int64_t index) const { return buckets_[index]; }
  std::vector<Tensor> batch(std::span<const std::int64_t> indices, int bucket) const;

 private:
  std::vector<std::vector<Tensor>> samples_;
  /// For each field, its size in each bucket. Empty unless it is ragged.
  std::vector<std::vector<std::int64_t>> sizes_;
  std::vector<int> buckets_;
  int largest_bucket_;
};

/// The batches of a ragged data set. In a shuffled epoch, samples of one bucket go together.
class RaggedBatches {
 public:
  RaggedBatches(Dataset data, std::int64_t batch, bool shuffle)
      : data_(std::move(data)), batch_(batch), shuffle_(shuffle) {}

  /// The `count` samples from `position` on, within its epoch.
  std::vector<Tensor> take(std::int64_t seed, std::int64_t position, std::int64_t count);

 private:
  void arrange(std::int64_t key);

  Dataset data_;
  std::int64_t batch_;
  bool shuffle_;
  /// The source's samples in the epoch with this key.
  std::optional<std::int64_t> key_;
  std::vector<std::int64_t> order_;
};

}  // namespace lamina::detail
