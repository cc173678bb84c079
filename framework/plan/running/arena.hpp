#pragma once

#include <algorithm>
#include <memory>
#include <mutex>
#include <tuple>
#include <vector>

#include <lamina/core/buffer.hpp>

namespace lamina::detail {

/// The memory in which a call of a step keeps its tensors, whichever plan it runs.
struct Arena {
  Buffer<std::byte> memory;
  /// The plan that ran last, whose padding is still zero.
  std::weak_ptr<const void> last_plan = {};
};

class ArenaPool {
 public:
  struct GiveBack {
    ArenaPool* pool;
    void operator()(Arena* arena) const {
      const std::scoped_lock lock(pool->mutex_);
      pool->idle_.emplace_back(arena);
    }
  };
  using Lease = std::unique_ptr<Arena, GiveBack>;

  /// The smallest idle arena that has `bytes`, or else the largest, which grows.
  Lease take(Device device, std::size_t bytes) {
    std::unique_lock lock(mutex_);
    const auto found = std::ranges::min_element(idle_, {}, [&](const std::unique_ptr<Arena>& arena) {
      const std::size_t size = arena->memory.size();
      return std::tuple(arena->memory.device() != device, size < bytes, size < bytes ? bytes - size : size);
    });
    const bool exists = found != idle_.end() && (*found)->memory.device() == device;
    Lease arena(exists ? found->release() : new Arena{{device, 0}}, {this});
    std::erase(idle_, nullptr);
    lock.unlock();
    if (arena->memory.size() < bytes) {
      *arena = {{device, 0}};  // the two are never held together
      arena->memory = {device, bytes};
    }
    return arena;
  }

 private:
  std::mutex mutex_;
  std::vector<std::unique_ptr<Arena>> idle_;
};

}  // namespace lamina::detail
