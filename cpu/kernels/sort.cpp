// Keeps a row's best elements so far, and passes over whole blocks in which none beats the worst of those.

#include <algorithm>
#include <limits>

#include <lamina/core/threads.hpp>

#include "cpu/kernels/kernels.hpp"
#include "cpu/kernels/tile_ops.hpp"
#include "cpu/thread_pool.hpp"
#include "cpu/windows.hpp"
#include "framework/graph/sort_key.hpp"

namespace lamina::detail::cpu {
namespace {

template <class T>
void sort_row(const T* row, int length, const Sort& op, std::int32_t* positions) {
  using Plain = std::conditional_t<std::is_same_v<T, std::int64_t>, long long, Held<T>>;
  using Key = decltype(sort_key(Plain{}));
  const Key flip = op.descending ? ~Key{0} : 0;
  const auto key_at = [=](int at) { return sort_key(static_cast<Plain>(row[at])) ^ flip; };
  thread_local std::vector<std::pair<Key, std::int32_t>> own;
  auto& kept = own;
  kept.clear();
  const auto keep_best = [&] {
    std::nth_element(kept.begin(), kept.begin() + op.count - 1, kept.end());
    kept.resize(op.count);
  };

  constexpr int block = 64;
  Key worst = std::numeric_limits<Key>::max();
  for (int first = 0; first < length; first += block) {
    const int end = std::min(length, first + block);
    Key least = std::numeric_limits<Key>::max();
    for (int at = first; at < end; ++at) least = std::min(least, key_at(at));
    // A tie loses to the earlier element.
    const bool is_full = std::ssize(kept) >= op.count;
    if (is_full && least >= worst) continue;
    for (int at = first; at < end; ++at) {
      if (!is_full || key_at(at) < worst) kept.emplace_back(key_at(at), at);
    }
    if (std::ssize(kept) < 2 * op.count) continue;
    keep_best();
    worst = kept.back().first;
  }
  keep_best();
  std::ranges::sort(kept);
  for (const auto& [key, position] : kept) *positions++ = position;
}

}  // namespace

Launcher sort_launcher(const Sort& op, const Shape& keys, DType dtype) {
  const std::int64_t length = keys[-1];
  const std::int64_t rows = keys.size() / length;
  const std::int64_t items =
      std::clamp<std::int64_t>(keys.size() >> 12, 1, std::min<std::int64_t>(rows, 4 * cpu_threads()));
  return [=](const Task& task, Addresses addresses) {
    auto* const positions = reinterpret_cast<std::int32_t*>(addresses[task.call->results[0]]);
    return with_type(dtype, [&]<class T>(T) -> std::function<void()> {
      return [=, all = reinterpret_cast<const T*>(addresses[task.call->operands[0]])] {
        parallel_for(items, [&](std::int64_t item) {
          const Range own = Range::piece(item, items, rows);
          for (std::int64_t row = own.first; row < own.end(); ++row)
            sort_row(all + row * length, static_cast<int>(length), op, positions + row * op.count);
        });
      };
    });
  };
}

}  // namespace lamina::detail::cpu
