#include <lamina/core/owner.hpp>

#include <mutex>
#include <unordered_set>

#include "framework/core/fail.hpp"

namespace lamina::detail {
namespace {

struct LiveOwners {
  std::mutex mutex;
  std::unordered_set<const UntypedOwner*> addresses;
};

LiveOwners& live_owners() {
  static auto* const live = new LiveOwners;  // never destroyed, so that globals may be owners
  return *live;
}

}  // namespace

UntypedOwner::UntypedOwner(std::shared_ptr<void> state) : owned_(std::move(state)), reached_(owned_) {
  const std::scoped_lock lock(live_owners().mutex);
  live_owners().addresses.insert(this);
}

UntypedOwner::~UntypedOwner() {
  const std::scoped_lock lock(live_owners().mutex);
  live_owners().addresses.erase(this);
}

void* UntypedOwner::state(const char* what) const {
  if (const std::scoped_lock lock(live_owners().mutex); !live_owners().addresses.contains(this))
    fail("this {} has been destroyed; what a step's function captures must live as long as the step", what);
  void* const state = reached_.lock().get();
  if (state == nullptr) fail("this {} was moved into one that has since been destroyed", what);
  return state;
}

}  // namespace lamina::detail
