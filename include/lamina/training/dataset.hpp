#pragma once

#include <concepts>
#include <cstdint>
#include <iterator>
#include <memory>
#include <optional>
#include <vector>

#include <lamina/core/tensor.hpp>
#include <lamina/graph/value.hpp>

namespace lamina {

/// Samples with any number of fields, the target last. Each field is a tensor whose first axis counts
/// the samples. Copies share the data.
class Dataset {
 public:
  explicit Dataset(std::vector<Tensor> fields);
  template <std::convertible_to<Tensor>... Tensors>
  explicit Dataset(const Tensor& first, const Tensors&... rest)
      : Dataset(std::vector<Tensor>{first, Tensor(rest)...}) {}

  /// The number of samples.
  std::int64_t size() const { return fields_.empty() ? 0 : fields_.front().shape()[0]; }
  const std::vector<Tensor>& fields() const { return fields_; }

 private:
  std::vector<Tensor> fields_;
};

struct BatchOptions {
  std::int64_t batch = 32;
  /// A new order for every epoch.
  bool shuffle = true;
  std::uint64_t seed = 0;
  /// Where the data is kept. By default the GPU where there is one.
  std::optional<Device> device = std::nullopt;
};

/// A data set on a device, and a cursor that moves through it epoch after epoch.
class Batches {
 public:
  explicit Batches(const Dataset& data, const BatchOptions& options = {});
  Batches(Batches&&) noexcept;
  Batches& operator=(Batches&&) noexcept;
  ~Batches();

  /// Inside a step: the fields of the next `count` samples (by default a full batch). At the end of an
  /// epoch it carries on into the next. The host takes no part, so `Step::repeat` can run many steps.
  std::vector<Value> next(std::optional<std::int64_t> count = std::nullopt);

  class Iterator {
   public:
    Iterator(Batches& batches, std::int64_t remaining);
    const std::vector<Tensor>& operator*() const { return fields_; }
    Iterator& operator++();
    bool operator==(std::default_sentinel_t /*end*/) const { return fields_.empty(); }

   private:
    Batches* batches_;
    std::int64_t remaining_;
    std::vector<Tensor> fields_;
  };
  /// On the host: `for (const auto& batch : batches) step(batch);` is one epoch, the short last batch
  /// included. If the last epoch was left unfinished, the rest of it is skipped.
  Iterator begin();
  static std::default_sentinel_t end() { return {}; }
  /// The number of batches in an epoch.
  std::int64_t size() const;

 private:
  struct State;
  State& self() const;
  std::unique_ptr<State> state_;
};

}  // namespace lamina
