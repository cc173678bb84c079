#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include <lamina/graph/random.hpp>
#include <lamina/training/augmenter.hpp>
#include <lamina/training/dataset.hpp>
#include <lamina/training/model.hpp>
#include <lamina/training/optimizer.hpp>

namespace lamina {
namespace detail {
struct CheckpointPart;
}

/// The things whose state makes up a run, each under a name without '/'. It refers to them and copies
/// nothing, so build it once and save as often as you like.
class Checkpoint {
 public:
  /// Its parameters, running statistics, random state, metadata and frozen flags.
  Checkpoint& add(const std::string& name, const Model& model);
  /// Its state, its rates and its place in the schedule.
  Checkpoint& add(const std::string& name, const Optimizer& optimizer);
  /// Their order and position. The sizes of the data and of a batch must be the same when loading.
  Checkpoint& add(const std::string& name, const Batches& batches);
  Checkpoint& add(const std::string& name, const Random& random);
  Checkpoint& add(const std::string& name, const Augmenter& augmenter);
  Checkpoint& add(const std::string& name, const Variable& variable);

  /// Between steps: replaces `path` atomically. If a model or an optimizer has diverged it throws instead.
  void save(const std::filesystem::path& path) const;
  /// Between steps: restores all that was added, and ignores the file's other names. If anything doesn't
  /// fit, it throws with every fault and changes nothing.
  void load(const std::filesystem::path& path) const;

 private:
  friend struct detail::CheckpointPart;
  std::vector<std::shared_ptr<const detail::CheckpointPart>> parts_;
};

}  // namespace lamina
