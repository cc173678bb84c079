#include <lamina/data/arrays.hpp>

#include <memory>

#include "framework/core/fail.hpp"
#include "framework/files/npy_rows.hpp"

namespace lamina {
namespace {

using detail::fail;

class NpySource final : public Source {
 public:
  explicit NpySource(const std::vector<std::filesystem::path>& files) : fields_(files.begin(), files.end()) {
    if (files.empty()) fail("stream_npy: needs at least one file");
    for (std::size_t field = 1; field < files.size(); ++field) {
      if (fields_[field].size() != size()) {
        fail("every field of a data set needs one row per sample, but {} has {} and {} has {}",
             files[0].string(), size(), files[field].string(), fields_[field].size());
      }
    }
  }

  std::int64_t size() const override { return fields_[0].size(); }
  std::vector<Tensor> sample(std::int64_t index) const override {
    std::vector<Tensor> rows;
    rows.reserve(fields_.size());
    for (const detail::NpyRows& field : fields_) rows.push_back(field.row(index));
    return rows;
  }

 private:
  std::vector<detail::NpyRows> fields_;
};

class WindowSource final : public Source {
 public:
  WindowSource(const Tensor& series, const Tensor& targets, std::int64_t length,
               const SlidingOptions& options)
      : series_(series.to(Device::cpu())),
        targets_(targets.to(Device::cpu())),
        length_(length),
        options_(options) {}

  std::int64_t size() const override {
    return (series_.shape()[0] - length_ - options_.horizon) / options_.stride + 1;
  }
  std::vector<Tensor> sample(std::int64_t index) const override {
    const std::int64_t first = index * options_.stride;
    const std::int64_t count = options_.target_length.value_or(1);
    const Tensor target = targets_.rows(first + length_ + options_.horizon - count, count);
    return {series_.rows(first, length_),
            options_.target_length ? target : target.reshape(target.shape().erased(0))};
  }

 private:
  Tensor series_;
  Tensor targets_;
  std::int64_t length_;
  SlidingOptions options_;
};

}  // namespace

Dataset stream_npy(const std::vector<std::filesystem::path>& files) {
  return Dataset(std::make_shared<NpySource>(files));
}

Dataset sliding_windows(const Tensor& series, const Tensor& targets, std::int64_t length,
                        const SlidingOptions& options) {
  const auto& [stride, horizon, target_length] = options;
  const std::int64_t rows = Dataset(series, targets).size();
  if (length < 1 || stride < 1 || horizon < 0) {
    fail(
        "sliding_windows: the length and stride must be positive and the horizon not negative, but they are "
        "{}, {} and {}",
        length, stride, horizon);
  }
  if (horizon > rows - length)
    fail("sliding_windows: a series of {} rows is too short for a length of {} and a horizon of {}", rows,
         length, horizon);
  if (target_length && (*target_length < 1 || *target_length > length + horizon))
    fail("sliding_windows: the target's length must be from 1 to {}, not {}", length + horizon,
         *target_length);
  return Dataset(std::make_shared<WindowSource>(series, targets, length, options));
}

}  // namespace lamina
