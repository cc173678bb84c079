#pragma once

#include <memory>
#include <utility>

namespace lamina::detail {

/// Holds the state of a move-only object that steps capture by reference. It still reaches that state after
/// a move, and since all live owners are listed by address, using a destroyed one throws.
class UntypedOwner {
 public:
  explicit UntypedOwner(std::shared_ptr<void> state = nullptr);
  UntypedOwner(UntypedOwner&& other) noexcept : UntypedOwner(std::move(other.owned_)) {}
  UntypedOwner& operator=(UntypedOwner&& other) noexcept {
    owned_ = std::move(other.owned_);
    reached_ = owned_;
    return *this;
  }
  ~UntypedOwner();

 protected:
  void* state(const char* what) const;

 private:
  std::shared_ptr<void> owned_;
  std::weak_ptr<void> reached_;
};

template <class State>
class Owner : UntypedOwner {
 public:
  Owner() = default;
  Owner(std::shared_ptr<State> state) : UntypedOwner(std::move(state)) {}
  /// `what` names the object in a message.
  State& get(const char* what) const { return *static_cast<State*>(state(what)); }
};

}  // namespace lamina::detail
