#pragma once

#include <array>
#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <type_traits>

#include <lamina/core/stream.hpp>

namespace lamina {

struct Dim3 {
  constexpr Dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
  unsigned x, y, z;
};

struct LaunchConfig {
  Dim3 grid = {};
  Dim3 block = {};
  std::size_t shared_bytes = 0;
  Stream stream = Stream::main(Device::cuda());
};

namespace detail {
class Function;
}

/// Compiled GPU code. Copies share it.
class Module {
 public:
  /// Loads a cubin.
  static Module from_image(std::span<const std::byte> image);

 private:
  friend class detail::Function;
  explicit Module(std::shared_ptr<void> library) : library_(std::move(library)) {}

  std::shared_ptr<void> library_;
};

namespace detail {

/// A kernel whose arguments are known only by their sizes.
class Function {
 public:
  Function(Module module, std::string name, std::span<const std::size_t> argument_bytes);
  void launch(const LaunchConfig& config, const void* const* arguments) const;

 private:
  Module module_;
  std::string name_;
  void* handle_ = nullptr;
};

}  // namespace detail

/// A kernel of a module, which it keeps alive. Throws unless the real kernel's arguments have the count
/// and the sizes of `Arguments`.
template <class... Arguments>
  requires(std::is_trivially_copyable_v<Arguments> && ...)
class Kernel {
 public:
  Kernel(const Module& module, const std::string& name)
      : function_(module, name, std::array<std::size_t, sizeof...(Arguments)>{sizeof(Arguments)...}) {}

  void operator()(const LaunchConfig& config, const Arguments&... arguments) const {
    const std::array<const void*, sizeof...(Arguments)> addresses{&arguments...};
    function_.launch(config, addresses.data());
  }

 private:
  detail::Function function_;
};

}  // namespace lamina
