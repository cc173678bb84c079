#include <elf.h>

#include <cstdint>

#include <lamina/cuda/kernel.hpp>

#include "cuda/runtime/compiler.hpp"
#include "cuda/runtime/gpu.hpp"
#include "framework/core/fail.hpp"

namespace lamina {
namespace {

using detail::fail;
using detail::cuda::Gpu;

struct FatbinHeader {
  std::uint32_t magic;
  std::uint16_t version;
  std::uint16_t header_bytes;
  std::uint64_t body_bytes;
};

void check_fits(std::string_view image, std::uint64_t offset, std::uint64_t bytes) {
  if (offset > image.size() || bytes > image.size() - offset) {
    fail("loading a module: the image is cut off after {} bytes", image.size());
  }
}

template <class Header>
Header header_of(std::string_view image) {
  check_fits(image, 0, sizeof(Header));
  Header header{};
  image.copy(reinterpret_cast<char*>(&header), sizeof header);
  return header;
}

/// The driver is given no size, and would read past the end of an image that is cut off.
void check_image(std::string_view image) {
  if (image.starts_with(ELFMAG)) {
    const auto header = header_of<Elf64_Ehdr>(image);
    check_fits(image, header.e_shoff, std::uint64_t{header.e_shnum} * header.e_shentsize);
    check_fits(image, header.e_phoff, std::uint64_t{header.e_phnum} * header.e_phentsize);
  } else if (image.starts_with("\x50\xed\x55\xba")) {
    const auto header = header_of<FatbinHeader>(image);
    check_fits(image, header.header_bytes, header.body_bytes);
  } else if (image.find(".version") == std::string_view::npos) {
    fail("loading a module: these {} bytes are not a cubin, a fatbin or PTX", image.size());
  }
}

}  // namespace

Module Module::from_source(const std::string& source, Device device) {
  if (!device.is_cuda()) fail("a module is compiled for a GPU, not for the cpu");
  return detail::cuda::load_modules({source}, Gpu::get(device.index()).hardware().architecture).front();
}

Module Module::from_image(std::span<const std::byte> image) {
  // A string is aligned and ends with the null that PTX needs. It is kept, as CUDA loads lazily.
  const auto copy =
      std::make_shared<const std::string>(reinterpret_cast<const char*>(image.data()), image.size());
  check_image(*copy);
  detail::cuda::require_gpu(Device::best().index());
  cudaLibrary_t library = nullptr;
  detail::cuda::check(cudaLibraryLoadData(&library, copy->c_str(), nullptr, nullptr, 0, nullptr, nullptr, 0),
                      "loading a module");
  return Module(std::shared_ptr<void>(library, [copy](cudaLibrary_t loaded) {
    Gpu::drain_all_gpus();
    cudaLibraryUnload(loaded);
  }));
}

}  // namespace lamina
