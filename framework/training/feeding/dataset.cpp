#include <lamina/training/dataset.hpp>

#include <cmath>
#include <exception>
#include <numeric>

#include "framework/core/bytes.hpp"
#include "framework/core/fail.hpp"
#include "framework/graph/graph.hpp"
#include "framework/training/feeding/samples.hpp"

namespace lamina {

using detail::fail;
using detail::Samples;

namespace {

std::vector<Tensor> sample_of(const Source& source, std::int64_t index) {
  try {
    return source.sample(index);
  } catch (const std::exception& error) {
    fail("reading sample {}: {}", index, error.what());
  } catch (...) {
    fail("reading sample {}: the source threw something that is not a std::exception", index);
  }
}

void check_alike(const Samples& samples, const std::vector<Tensor>& sample, std::int64_t index) {
  if (sample.size() != samples.fields.size())
    fail("sample {} has {} field(s), but sample 0 has {}", index, sample.size(), samples.fields.size());
  for (std::size_t field = 0; field < sample.size(); ++field) {
    const Shape shape = samples.fields[field].shape().erased(0);
    const DType dtype = samples.fields[field].dtype();
    if (sample[field].shape() != shape || sample[field].dtype() != dtype) {
      fail("field {} of sample {} is {} {}, but that of sample 0 is {} {}", field, index,
           sample[field].dtype(), sample[field].shape(), dtype, shape);
    }
  }
}

std::vector<Tensor> gather(const Samples& samples, const std::vector<std::int64_t>& rows) {
  std::vector<Tensor> fields;
  std::vector<std::byte*> arrays;
  for (std::size_t field = 0; field < samples.fields.size(); ++field) {
    fields.push_back(Tensor::empty(samples.shape(field, std::ssize(rows)), samples.fields[field].dtype()));
    arrays.push_back(detail::address_of(fields.back()));
  }
  for (std::int64_t row = 0; row < std::ssize(rows); ++row) samples.copy(rows[row], arrays, row);
  return fields;
}

Samples with_whole(Samples samples) {
  samples.whole = std::async(std::launch::deferred, [samples] {
    std::vector<std::int64_t> rows(samples.size);
    std::iota(rows.begin(), rows.end(), 0);
    return gather(samples, rows);
  });
  return samples;
}

}  // namespace

Dataset Samples::read_on_demand(std::shared_ptr<const Source> source) {
  Dataset data(std::move(source));
  data.samples_ = std::make_shared<Samples>(with_whole(*data.samples_));
  return data;
}

const Samples& Samples::of(const Dataset& data) {
  static const Samples moved_from;
  return data.samples_ ? *data.samples_ : moved_from;
}

void Samples::copy(std::int64_t index, std::span<std::byte* const> arrays, std::int64_t row) const {
  std::vector<Tensor> sample;
  if (source) {
    if (rows) index = (*rows)[index];
    sample = sample_of(*source, index);
    check_alike(*this, sample, index);
  }
  for (std::size_t field = 0; field < fields.size(); ++field) {
    const Tensor& from = source ? sample[field] : fields[field];
    const std::size_t bytes = sample_bytes(field);
    copy_bytes(Device::cpu(), arrays[field] + row * bytes, from.device(),
               address_of(from) + (source ? 0 : index * bytes), bytes);
  }
}

Dataset::Dataset(std::vector<Tensor> fields) {
  if (fields.empty()) fail("a data set needs at least one field");
  for (const Tensor& field : fields) {
    if (field.shape().rank() == 0 || field.shape()[0] != fields[0].shape()[0]) {
      fail("every field of a data set needs one row per sample, but field 0 is {} and another is {}",
           fields[0].shape(), field.shape());
    }
  }
  const std::int64_t size = fields[0].shape()[0];
  samples_ = std::make_shared<Samples>(size, std::move(fields));
}

Dataset::Dataset(std::shared_ptr<const Source> source) {
  if (!source) fail("the source of a data set is null");
  const std::int64_t size = source->size();
  if (size < 1 || size > Shape::max_size) fail("a source needs 1 to 2^48 samples, but this one has {}", size);
  std::vector<Tensor> fields = sample_of(*source, 0);
  if (fields.empty()) fail("a data set needs at least one field, but sample 0 has none");
  for (Tensor& field : fields) field = Tensor::empty(field.shape().inserted(0, 0), field.dtype());
  samples_ = std::make_shared<Samples>(size, std::move(fields), std::move(source));
}

std::int64_t Dataset::size() const { return Samples::of(*this).size; }

const std::vector<Tensor>& Dataset::fields() const {
  const Samples& samples = Samples::of(*this);
  if (samples.whole.valid()) return samples.whole.get();
  if (samples.source) fail("this data set comes from a Source and holds no tensors; use read(first, count)");
  return samples.fields;
}

std::vector<Tensor> Dataset::read(std::int64_t first, std::int64_t count) const {
  if (first < 0 || count < 0 || count > size() - first)
    fail("read: {} samples from sample {} on don't fit a data set of {}", count, first, size());
  if (Samples::of(*this).source) {
    std::vector<std::int64_t> rows(count);
    std::iota(rows.begin(), rows.end(), first);
    return gather(*samples_, rows);
  }
  std::vector<Tensor> parts = fields();
  for (Tensor& part : parts) part = part.rows(first, count).to(Device::cpu());
  return parts;
}

Dataset Dataset::subset(const std::vector<std::int64_t>& rows) const {
  for (const std::int64_t row : rows) {
    if (row < 0 || row >= size()) fail("subset: there is no sample {} in a data set of {}", row, size());
  }
  const Samples& all = Samples::of(*this);
  Samples part{std::ssize(rows), all.fields, all.source};
  if (all.source) {
    for (std::int64_t& row : part.rows.emplace(rows)) row = all.rows ? (*all.rows)[row] : row;
  } else {
    // A GPU's tensor comes over in one piece, not in one for each row.
    for (Tensor& field : part.fields) field = field.to(Device::cpu());
    part.fields = gather(part, rows);
  }
  Dataset result = *this;
  result.samples_ =
      std::make_shared<Samples>(all.whole.valid() ? with_whole(std::move(part)) : std::move(part));
  return result;
}

TrainAndTest Dataset::split(double test_share, const SplitOptions& options) const {
  const std::int64_t count = size();
  const double tested = std::round(test_share * static_cast<double>(count));
  if (!(tested >= 1 && tested < static_cast<double>(count)))
    fail("split: a test share of {} of {} samples leaves the {} set empty", test_share, count,
         tested >= 1 ? "training" : "test");
  // Batches use the keys from 0 on.
  const std::int64_t key = fn::mix(static_cast<std::int64_t>(options.seed), -2);
  std::vector<std::int64_t> train;
  std::vector<std::int64_t> test;
  for (std::int64_t row = 0; row < count; ++row) {
    const std::int64_t place = options.shuffle ? fn::shuffle(row, count, key) : row;
    (place < count - static_cast<std::int64_t>(tested) ? train : test).push_back(row);
  }
  return {subset(train), subset(test)};
}

}  // namespace lamina
