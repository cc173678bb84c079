#include <lamina/core/lifetime.hpp>

#include <cstring>
#include <mutex>
#include <unordered_map>

#include "framework/core/fail.hpp"

namespace lamina::detail {
namespace {

struct LiveObjects {
  std::mutex mutex;
  std::unordered_map<const void*, const std::type_info*> kinds;
};

LiveObjects& live_objects() {
  static auto* const live = new LiveObjects;  // never destroyed, so that globals may be listed
  return *live;
}

}  // namespace

void note_alive(const void* address, const std::type_info& kind) noexcept {
  const std::scoped_lock lock(live_objects().mutex);
  live_objects().kinds[address] = &kind;
}

void note_dead(const void* address) noexcept {
  const std::scoped_lock lock(live_objects().mutex);
  live_objects().kinds.erase(address);
}

void check_alive(const void* address, const std::type_info& kind, const char* what) {
  const std::scoped_lock lock(live_objects().mutex);
  const auto found = live_objects().kinds.find(address);
  // By name, since each file has its own type_info for a pointer to an incomplete type.
  if (found == live_objects().kinds.end() || std::strcmp(found->second->name(), kind.name()) != 0)
    fail("this {} has been destroyed; what a step's function captures must live as long as the step", what);
}

void throw_orphaned(const char* what) {
  fail("this {} was moved into one that has since been destroyed", what);
}

}  // namespace lamina::detail
