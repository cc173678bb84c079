#include <lamina/training/augmenter.hpp>

#include <lamina/graph/scope.hpp>

#include "framework/core/fail.hpp"
#include "framework/graph/primitives.hpp"

namespace lamina {
namespace {

using detail::fail;

void check_rows(const std::vector<Value>& fields, std::int64_t samples) {
  if (fields.empty()) fail("augment: a batch needs at least one field");
  for (const Value field : fields) {
    if (field.shape().rank() == 0 || field.shape()[0] != samples) {
      fail("augment: every field needs a row for each of the batch's {} sample(s), but one is {}", samples,
           field.shape());
    }
  }
}

}  // namespace

Value SampleRandom::uniform(const Shape& shape) {
  const Value index = reshape(positions_, {-1, 1}) * shape.size() + arange(shape.size(), DType::i64);
  const Value key = detail::mix(seed_, draws_++);
  return reshape(detail::elementwise(detail::Fn::uniform, DType::f32, {key, index}),
                 shape.inserted(0, positions_.shape()[0]));
}

Value SampleRandom::integers(const Shape& shape, int low, int high) {
  constexpr std::int64_t distinct_floats = 1 << 24;
  const std::int64_t count = std::int64_t{high} - low;
  if (count < 1 || count > distinct_floats)
    fail("integers: from {} up to {} there must be 1 to 2^24 of them", low, high);
  return cast(uniform(shape) * count, DType::i32) + low;
}

Augmenter::Augmenter(std::vector<Augmentation> augmentations, std::uint64_t seed)
    : augmentations_(std::move(augmentations)),
      seed_(detail::scalar_tensor(static_cast<std::int64_t>(seed))),
      samples_seen_(detail::scalar_tensor(0)) {
  for (const Augmentation& augmentation : augmentations_) {
    if (!augmentation) fail("augment: an augmentation is an empty function");
  }
}

std::vector<Value> Augmenter::operator()(std::vector<Value> fields) const {
  if (augmentations_.empty()) return fields;
  const detail::Origin origin("data");
  const std::int64_t samples = fields.empty() || fields[0].shape().rank() == 0 ? 1 : fields[0].shape()[0];
  check_rows(fields, samples);
  SampleRandom random(seed_, samples_seen_ + arange(samples, DType::i64));
  samples_seen_.assign(samples_seen_ + samples);
  for (const Augmentation& augmentation : augmentations_) {
    augmentation(fields, random);
    check_rows(fields, samples);
  }
  return fields;
}

}  // namespace lamina
