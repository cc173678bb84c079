#include "framework/training/feeding/loader.hpp"

#include <algorithm>
#include <utility>

#include <lamina/core/threads.hpp>

#include "framework/core/bytes.hpp"
#include "framework/core/runtime.hpp"
#include "framework/graph/graph.hpp"
#include "framework/training/feeding/samples.hpp"

namespace lamina::detail {

Loader::Loader(Dataset data, std::int64_t batch, bool shuffle, Device device)
    : data_(std::move(data)),
      batch_(batch),
      shuffle_(shuffle),
      device_(device),
      thread_count_(std::clamp(cpu_threads(), 2, 16)) {
  const Samples& samples = Samples::of(data_);
  for (Slot& slot : slots_) {
    for (std::size_t field = 0; field < samples.fields.size(); ++field) {
      slot.pinned.emplace_back(device, Allocation::Kind::pinned, samples.shape(field, batch).size(),
                               size_of(samples.fields[field].dtype()));
      slot.arrays.push_back(slot.pinned.back().data());
    }
    if (device.is_cuda()) slot.landing = make_fields(batch);
    slot.stream.emplace(device);
  }
  while (std::ssize(threads_) < thread_count_)
    threads_.emplace_back([this](const std::stop_token& stop) { work(stop); });
}

std::vector<Tensor> Loader::make_fields(std::int64_t count) const {
  const Samples& samples = Samples::of(data_);
  std::vector<Tensor> fields(samples.fields.size());
  for (std::size_t field = 0; field < fields.size(); ++field)
    fields[field] = Tensor::empty(samples.shape(field, count), samples.fields[field].dtype(), device_);
  return fields;
}

void Loader::take(std::int64_t seed, std::int64_t position, const std::vector<Tensor>& fields, Shard shard) {
  const std::int64_t end = position + fields[0].shape()[0];
  const Wanted wanted = shard.count == end - position ? Wanted{} : Wanted{end - position, shard};
  if (std::exchange(next_, std::nullopt) != position || seed != seed_ || wanted != wanted_)
    restart(seed, position, wanted);
  for (std::int64_t at = position; at < end;) {
    const std::int64_t row = row_at(at);
    const std::int64_t count = std::min(end - at, batch_ - row);
    await(slot_at(at), at + count);
    const std::int64_t first = std::max(at - position, shard.first);
    const std::int64_t own = std::min(at - position + count, shard.first + shard.count) - first;
    if (own > 0) send(slot_at(at), row_at(position + first), own, fields, first);
    // The slot before this one is waited for, not this one, so that the device always has a step to run.
    if (row == 0 && at > start_) reopen(slot_at(at - 1));
    at += count;
  }
  next_ = end;
}

void Loader::restart(std::int64_t seed, std::int64_t position, Wanted wanted) {
  std::unique_lock lock(mutex_);
  open_ = claimed_;
  filled_.wait(lock, [&] { return busy_ == 0; });
  for (Slot& slot : slots_) {
    runtime(device_).drain(slot.stream->handle());
    slot.filled = 0;
  }
  failure_ = nullptr;
  seed_ = seed;
  wanted_ = wanted;
  start_ = claimed_ = position;
  open_ = position + slot_count * batch_;
  opened_.notify_all();
}

void Loader::await(const Slot& slot, std::int64_t end) {
  std::unique_lock lock(mutex_);
  filled_.wait(lock, [&] { return slot.filled == batch_; });
  if (failure_ && failed_at_ < end) std::rethrow_exception(failure_);
}

void Loader::send(const Slot& slot, std::int64_t row, std::int64_t count, const std::vector<Tensor>& fields,
                  std::int64_t first) const {
  Runtime& owner = runtime(device_);
  const Runtime::Queue side = slot.stream->handle();
  for (std::size_t field = 0; field < fields.size(); ++field) {
    const std::size_t bytes = Samples::of(data_).sample_bytes(field);
    const std::byte* from = slot.arrays[field] + row * bytes;
    if (device_.is_cuda()) {
      std::byte* const landing = address_of(slot.landing[field]) + row * bytes;
      owner.copy(landing, from, count * bytes, side);
      owner.order(side, owner.main_queue());
      from = landing;
    }
    copy_bytes(device_, address_of(fields[field]) + first * bytes, device_, from, count * bytes);
  }
  owner.order(owner.main_queue(), side);
}

void Loader::reopen(Slot& slot) {
  runtime(device_).drain(slot.stream->handle());
  const std::scoped_lock lock(mutex_);
  slot.filled = 0;
  open_ += batch_;
  opened_.notify_all();
}

void Loader::work(const std::stop_token& stop) {
  const Samples& samples = Samples::of(data_);
  std::unique_lock lock(mutex_);
  while (opened_.wait(lock, stop, [&] { return claimed_ < open_; }) && !stop.stop_requested()) {
    std::int64_t at = claimed_;
    const std::int64_t count = std::min(
        divide_up(batch_ * wanted_.shard.count / wanted_.period + 1, thread_count_), batch_ - row_at(at));
    const std::int64_t end = claimed_ += count;
    Slot& slot = slot_at(at);
    ++busy_;
    lock.unlock();
    std::exception_ptr failure;
    try {
      for (; at < end && !stop.stop_requested(); ++at) {
        const std::int64_t own = (at - start_) % wanted_.period - wanted_.shard.first;
        if (own < 0 || own >= wanted_.shard.count) continue;
        const std::int64_t place = at % samples.size;
        const std::int64_t key = fn::mix(seed_, at / samples.size);
        samples.copy(shuffle_ ? fn::shuffle(place, samples.size, key) : place, slot.arrays, row_at(at));
      }
    } catch (...) {
      failure = std::current_exception();
    }
    lock.lock();
    if (failure && (!failure_ || at < failed_at_)) failure_ = failure, failed_at_ = at;
    slot.filled += count;
    --busy_;
    if (slot.filled == batch_ || busy_ == 0) filled_.notify_one();
  }
}

}  // namespace lamina::detail
