#pragma once

#include <array>
#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>

#include <lamina/core/error.hpp>
#include <lamina/core/stream.hpp>

namespace lamina {

/// The size of a grid or a block: one number, or up to three.
struct Dim3 {
  constexpr Dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
  unsigned x, y, z;
};

/// What CUDA puts between `<<<` and `>>>`.
struct LaunchConfig {
  Dim3 grid = {};
  Dim3 block = {};
  /// Dynamic shared memory. A kernel's default limit is raised as needed.
  std::size_t shared_bytes = 0;
  /// It also names the GPU.
  Stream stream = Stream::main(Device::cuda());
};

namespace detail {
class Function;
}

/// Compiled GPU code. Copies share it.
class Module {
 public:
  /// Compiles CUDA C++20 for `device` with NVRTC, or finds it in the kernel cache.
  static Module from_source(const std::string& source, Device device = Device::cuda());
  /// Loads a copy of a cubin, a fatbin or PTX.
  static Module from_image(std::span<const std::byte> image);
  static Module from_ptx(std::string_view text) { return from_image(std::as_bytes(std::span(text))); }

 private:
  friend class detail::Function;
  explicit Module(std::shared_ptr<void> library) : library_(std::move(library)) {}

  std::shared_ptr<void> library_;
};

namespace detail {

/// Checks `config`, selects its GPU and gives its stream. The kernel's name may be mangled.
CUstream_st* begin_launch(const char* kernel, const LaunchConfig& config);
[[noreturn]] void refuse_launch(const char* kernel, const LaunchConfig& config, const char* reason);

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
  /// `name` is a symbol, or a C++ name without the parameters: "ops::scale<float>".
  Kernel(const Module& module, const std::string& name)
      : function_(module, name, std::array<std::size_t, sizeof...(Arguments)>{sizeof(Arguments)...}) {}

  /// Queues the kernel and returns.
  void operator()(const LaunchConfig& config, const Arguments&... arguments) const {
    const std::array<const void*, sizeof...(Arguments)> addresses{&arguments...};
    function_.launch(config, addresses.data());
  }

 private:
  detail::Function function_;
};

}  // namespace lamina
