#pragma once

#include <concepts>
#include <cstdint>
#include <iterator>
#include <memory>
#include <optional>
#include <vector>

#include <lamina/core/lifetime.hpp>
#include <lamina/core/tensor.hpp>
#include <lamina/graph/value.hpp>

namespace lamina {
namespace detail {
class Samples;
}
struct NamedVariable;
struct TrainAndTest;

/// Samples that are made or read on demand.
class Source {
 public:
  virtual ~Source() = default;
  /// The number of samples.
  virtual std::int64_t size() const = 0;
  /// The fields of one sample, without a batch axis, in the shapes and types of sample 0. It is called from
  /// several threads at once, and ahead of time.
  virtual std::vector<Tensor> sample(std::int64_t index) const = 0;
};

/// For `Dataset::split`.
struct SplitOptions {
  /// Otherwise the test set is the last samples.
  bool shuffle = true;
  std::uint64_t seed = 0;
};

/// Samples with any number of fields, the target last. Copies share the data.
class Dataset {
 public:
  /// Each field is a tensor whose first axis counts the samples.
  explicit Dataset(std::vector<Tensor> fields);
  template <std::convertible_to<Tensor>... Tensors>
  explicit Dataset(const Tensor& first, const Tensors&... rest)
      : Dataset(std::vector<Tensor>{first, Tensor(rest)...}) {}
  /// Reads sample 0, to learn the fields' shapes and types.
  explicit Dataset(std::shared_ptr<const Source> source);

  /// The number of samples.
  std::int64_t size() const;
  /// The tensors that the set was made of. Throws for a `Source`, which has none.
  const std::vector<Tensor>& fields() const;
  /// The fields of `count` samples from `first` on, copied to the CPU.
  std::vector<Tensor> read(std::int64_t first, std::int64_t count) const;

  /// These samples, in this order. Tensors are copied, and a `Source` is shared.
  Dataset subset(const std::vector<std::int64_t>& rows) const;
  /// Two subsets, each in this set's order. The test set has `test_share` of the samples, to the nearest
  /// one. Throws if either would be empty.
  TrainAndTest split(double test_share, const SplitOptions& options = {}) const;

 private:
  friend class detail::Samples;
  std::shared_ptr<const detail::Samples> samples_;
};

/// A data set in two parts: `auto [train, test] = ...`.
struct TrainAndTest {
  Dataset train;
  Dataset test;
};

/// For `Batches`.
struct BatchOptions {
  std::int64_t batch = 32;
  /// A new order for every epoch.
  bool shuffle = true;
  std::uint64_t seed = 0;
  /// Where the data is kept. By default the GPU where there is one.
  std::optional<Device> device = std::nullopt;
  /// Sends each batch to the device as it is needed. A `Source` always streams, and so do tensors that
  /// would take more than half of the device's free memory. The batches are the same either way.
  bool stream = false;
};

/// A data set that serves a device, and a cursor that moves through it epoch after epoch.
class Batches {
 public:
  explicit Batches(const Dataset& data, const BatchOptions& options = {});

  /// Inside a step: the fields of the next `count` samples (by default a full batch). At the end of an
  /// epoch it carries on into the next. `Step::repeat` takes new samples for each of its steps.
  std::vector<Value> next(std::optional<std::int64_t> count = std::nullopt);

  /// For a range-based `for`.
  class Iterator {
   public:
    const std::vector<Tensor>& operator*() const { return fields_; }
    Iterator& operator++();
    bool operator==(std::default_sentinel_t /*end*/) const { return fields_.empty(); }

   private:
    friend Batches;
    Iterator(Batches& batches, std::int64_t remaining);

    Batches* batches_;
    std::int64_t remaining_;
    std::vector<Tensor> fields_;
  };
  /// On the host: `for (const auto& batch : batches) step(batch);` runs from the cursor to the end of its
  /// epoch, the short last batch included. So it finishes an epoch that a `break` or a checkpoint cut short.
  Iterator begin();
  static std::default_sentinel_t end() { return {}; }
  /// The number of batches in an epoch.
  std::int64_t size() const;
  /// The number of epochs that have been handed out whole.
  std::int64_t epoch() const;
  /// "seed", and "cursor": the number of samples handed out. Setting them moves to that place in the data.
  std::vector<NamedVariable> state() const;

 private:
  friend class Checkpoint;
  struct State;
  /// What gives the cursor its meaning.
  struct Layout {
    std::int64_t samples, batch;
    bool shuffle;
  };
  Layout layout() const;
  State& self() const { return state_.get("Batches"); }
  detail::Owner<State> state_;
};

}  // namespace lamina
