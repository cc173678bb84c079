#include "framework/training/feeding/ragged_source.hpp"

#include <algorithm>
#include <cmath>

#include "framework/core/bytes.hpp"
#include "framework/core/fail.hpp"
#include "framework/graph/graph.hpp"
#include "framework/training/feeding/samples.hpp"

namespace lamina {
namespace detail {
namespace {

void check_ragged(const std::vector<std::vector<Tensor>>& samples, const RaggedOptions& options) {
  if (samples.empty() || samples[0].empty()) fail("a ragged data set needs at least one sample with a field");
  if (options.buckets < 1 || options.buckets > 32)
    fail("a ragged data set has 1 to 32 buckets, not {}", options.buckets);
  const std::vector<Tensor>& first = samples[0];
  for (const int field : options.fields) {
    if (field < 0 || field >= std::ssize(first) || first[field].shape().rank() == 0)
      fail("field {} can't be ragged: sample 0 lacks it, or it has no axis", field);
    if (field + 1 == std::ssize(first) && size_of(first[field].dtype()) == 1)
      fail("a ragged target is padded with -100 or NaN, which {} can't hold", first[field].dtype());
  }
  for (std::size_t index = 0; index < samples.size(); ++index) {
    if (samples[index].size() != first.size())
      fail("sample {} has {} field(s), but sample 0 has {}", index, samples[index].size(), first.size());
    for (int field = 0; field < std::ssize(first); ++field) {
      const Tensor& own = samples[index][field];
      Shape expected = first[field].shape();
      if (std::ranges::count(options.fields, field) > 0 && own.shape().rank() > 0)
        expected[0] = own.shape()[0];
      if (own.shape() != expected || own.dtype() != first[field].dtype())
        fail("field {} of sample {} is {} {}, but that of sample 0 is {} {}", field, index, own.dtype(),
             own.shape(), first[field].dtype(), first[field].shape());
    }
  }
}

}  // namespace

RaggedSource::RaggedSource(const std::vector<std::vector<Tensor>>& samples, const RaggedOptions& options)
    : samples_(samples), buckets_(samples.size()), largest_bucket_(options.buckets - 1) {
  check_ragged(samples, options);
  for (std::vector<Tensor>& sample : samples_) {
    for (Tensor& field : sample) field = field.to(Device::cpu());
  }
  sizes_.resize(samples[0].size());
  for (const int field : options.fields) {
    const auto length_of = [&](const std::vector<Tensor>& sample) { return sample[field].shape()[0]; };
    std::vector<std::int64_t> lengths(size());
    std::ranges::transform(samples, lengths.begin(), length_of);
    std::ranges::sort(lengths);
    // The buckets get about equally many samples.
    std::vector<std::int64_t>& sizes = sizes_[field] = {};
    for (int bucket = 1; bucket <= options.buckets; ++bucket)
      sizes.push_back(std::max<std::int64_t>(1, lengths[divide_up(bucket * size(), options.buckets) - 1]));
    for (std::int64_t index = 0; index < size(); ++index)
      buckets_[index] = std::max<int>(
          buckets_[index], std::ranges::lower_bound(sizes, length_of(samples[index])) - sizes.begin());
  }
}

const RaggedSource* RaggedSource::of(const Dataset& data) {
  return dynamic_cast<const RaggedSource*>(Samples::of(data).source.get());
}

std::vector<Tensor> RaggedSource::sample(std::int64_t index) const {
  std::vector<Tensor> fields = batch({&index, 1}, largest_bucket_);
  for (Tensor& field : fields) field = field.reshape(field.shape().erased(0));
  return fields;
}

std::vector<Tensor> RaggedSource::batch(std::span<const std::int64_t> indices, int bucket) const {
  std::vector<Tensor> fields;
  for (std::size_t field = 0; field < sizes_.size(); ++field) {
    const bool is_ragged = !sizes_[field].empty(), is_target = field + 1 == sizes_.size();
    const DType dtype = samples_[0][field].dtype();
    Shape shape = samples_[0][field].shape();
    if (is_ragged) shape[0] = sizes_[field][bucket];
    const double padding = !is_ragged || !is_target ? 0 : is_real(dtype) ? std::nan("") : -100;
    const Tensor all =
        fields.emplace_back(Tensor::full(shape.inserted(0, std::ssize(indices)), padding, dtype));
    std::vector<std::int32_t> lengths;
    for (std::byte* row = address_of(all); const std::int64_t index : indices) {
      const Tensor& own = samples_[index][field];
      std::copy_n(address_of(own), bytes_of(own), std::exchange(row, row + shape.size() * size_of(dtype)));
      if (is_ragged) lengths.push_back(static_cast<std::int32_t>(own.shape()[0]));
    }
    if (is_ragged && !is_target) fields.emplace_back(Shape{std::ssize(lengths)}, lengths);
  }
  return fields;
}

// The short last batch stays as it was drawn. The others are sorted by bucket, cut, and shuffled as wholes.
void RaggedBatches::arrange(std::int64_t key) {
  const Samples& samples = Samples::of(data_);
  std::vector<std::int64_t> drawn(samples.size);
  for (std::int64_t place = 0; place < samples.size; ++place) {
    const std::int64_t row = shuffle_ ? fn::shuffle(place, samples.size, key) : place;
    drawn[place] = samples.rows ? (*samples.rows)[row] : row;
  }
  order_ = drawn;
  key_ = key;
  if (!shuffle_) return;
  const std::int64_t full = samples.size / batch_;
  std::ranges::stable_sort(
      std::span(drawn).first(full * batch_), {},
      [source = RaggedSource::of(data_)](std::int64_t index) { return source->bucket_of(index); });
  for (std::int64_t at = 0; at < full; ++at)
    std::copy_n(&drawn[fn::shuffle(at, full, fn::mix(key, 1)) * batch_], batch_, &order_[at * batch_]);
}

std::vector<Tensor> RaggedBatches::take(std::int64_t seed, std::int64_t position, std::int64_t count) {
  if (const std::int64_t key = fn::mix(seed, position / data_.size()); key != key_) arrange(key);
  const RaggedSource& source = *RaggedSource::of(data_);
  const std::span<const std::int64_t> own = std::span(order_).subspan(position % data_.size(), count);
  int bucket = 0;
  for (const std::int64_t index : own) bucket = std::max(bucket, source.bucket_of(index));
  return source.batch(own, bucket);
}

}  // namespace detail

Dataset ragged_dataset(const std::vector<std::vector<Tensor>>& samples, const RaggedOptions& options) {
  return Dataset(std::make_shared<detail::RaggedSource>(samples, options));
}

}  // namespace lamina
