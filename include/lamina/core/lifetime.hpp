#pragma once

// A step's function may run long after it was made, so what it captures by reference is checked.

#include <memory>
#include <typeinfo>
#include <utility>

namespace lamina::detail {

void note_alive(const void* address, const std::type_info& kind) noexcept;
void note_dead(const void* address) noexcept;
void check_alive(const void* address, const std::type_info& kind, const char* what);
[[noreturn]] void throw_orphaned(const char* what);

/// A member that lists its object as alive. It is fooled only by a new `Kind` at a dead one's address.
template <class Kind>
class Lifetime {
 public:
  Lifetime() noexcept { note_alive(this, typeid(Kind*)); }
  Lifetime(const Lifetime& /*other*/) noexcept : Lifetime() {}
  Lifetime& operator=(const Lifetime&) = default;
  ~Lifetime() { note_dead(this); }

  /// Reads nothing of the object. `what` names it in the message.
  void check(const char* what) const { check_alive(this, typeid(Kind*), what); }
};

/// Holds the state of a move-only object, and still reaches it after a move.
template <class State>
class Owner {
 public:
  Owner(std::shared_ptr<State> state = nullptr) : owned_(std::move(state)), reached_(owned_) {}
  Owner(Owner&& other) noexcept : Owner(std::move(other.owned_)) {}
  Owner& operator=(Owner&& other) noexcept {
    owned_ = std::move(other.owned_);
    reached_ = owned_;
    return *this;
  }

  State& get(const char* what) const {
    lifetime_.check(what);
    State* const state = reached_.lock().get();
    if (state == nullptr) throw_orphaned(what);
    return *state;
  }

 private:
  std::shared_ptr<State> owned_;
  std::weak_ptr<State> reached_;
  Lifetime<State> lifetime_;
};

}  // namespace lamina::detail
