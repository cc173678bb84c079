#include "cuda/runtime/compiler.hpp"

#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <nvrtc.h>

#include <algorithm>
#include <atomic>
#include <future>
#include <list>
#include <map>
#include <mutex>
#include <optional>

#include <lamina/core/threads.hpp>

#include "cuda/engines/custom.hpp"
#include "cuda/runtime/cards.hpp"
#include "cuda/runtime/kernel_cache.hpp"
#include "cuda/runtime/shared_library.hpp"
#include "framework/core/fail.hpp"

namespace lamina::detail::cuda {
namespace {

// NOLINTNEXTLINE(bugprone-macro-parentheses): it declares a member
#define LAMINA_SYMBOL(name) decltype(::name)* name = library.get<decltype(::name)>(#name)
struct Nvrtc {
  static const Nvrtc& get() {
    static const auto* const loaded = new Nvrtc;
    return *loaded;
  }

  Nvrtc() {
    std::array<int, 2> parts{};
    nvrtcVersion(parts.data(), &parts[1]);
    version = fmt::format("{}.{}", parts[0], parts[1]);
    // It opens this one by name, which fails in a folder that the loader doesn't know.
    dlopen(library.path().replace_filename("libnvrtc-builtins.so." + version).c_str(),
           RTLD_LAZY | RTLD_LOCAL);
  }

  SharedLibrary library{"nvrtc"};
  std::string version;
  LAMINA_SYMBOL(nvrtcVersion);
  LAMINA_SYMBOL(nvrtcGetNumSupportedArchs);
  LAMINA_SYMBOL(nvrtcGetSupportedArchs);
  LAMINA_SYMBOL(nvrtcGetPTXSize);
  LAMINA_SYMBOL(nvrtcGetPTX);
  LAMINA_SYMBOL(nvrtcCreateProgram);
  LAMINA_SYMBOL(nvrtcCompileProgram);
  LAMINA_SYMBOL(nvrtcGetProgramLogSize);
  LAMINA_SYMBOL(nvrtcGetProgramLog);
  LAMINA_SYMBOL(nvrtcGetCUBINSize);
  LAMINA_SYMBOL(nvrtcGetCUBIN);
  LAMINA_SYMBOL(nvrtcDestroyProgram);
  LAMINA_SYMBOL(nvrtcGetErrorString);
};
#undef LAMINA_SYMBOL

std::string run_nvrtc(const std::string& source, const std::string& target, bool ptx) {
  const Nvrtc& nvrtc = Nvrtc::get();
  std::vector<const char*> names;
  std::vector<const char*> texts;
  for (const KernelFile& file : kernel_files()) names.push_back(file.name), texts.push_back(file.text);
  nvrtcProgram program = nullptr;
  nvrtcResult status = nvrtc.nvrtcCreateProgram(&program, source.c_str(), "kernel.cu",
                                                static_cast<int>(names.size()), texts.data(), names.data());
  if (status != NVRTC_SUCCESS) fail("starting NVRTC: {}", nvrtc.nvrtcGetErrorString(status));

  const std::array options{target.c_str(), "-std=c++20", "-default-device"};
  status = nvrtc.nvrtcCompileProgram(program, options.size(), options.data());
  const bool compiled = status == NVRTC_SUCCESS;
  std::size_t size = 0;
  (!compiled ? nvrtc.nvrtcGetProgramLogSize
   : ptx     ? nvrtc.nvrtcGetPTXSize
             : nvrtc.nvrtcGetCUBINSize)(program, &size);
  std::string output(size, '\0');
  (!compiled ? nvrtc.nvrtcGetProgramLog
   : ptx     ? nvrtc.nvrtcGetPTX
             : nvrtc.nvrtcGetCUBIN)(program, output.data());
  nvrtc.nvrtcDestroyProgram(&program);
  if (!compiled) fail("compiling a kernel: {}\n{}", nvrtc.nvrtcGetErrorString(status), output.c_str());
  return output;
}

std::size_t hash_of_kernel_files() {
  static const std::size_t hash = [] {
    std::string all;
    for (const KernelFile& file : kernel_files()) all += file.text;
    return std::hash<std::string>{}(all);
  }();
  return hash;
}

/// The modules that were used last. Plans and kernels keep their own alive.
class RecentModules {
 public:
  std::optional<Module> find(const std::string& source, int architecture) {
    const std::scoped_lock lock(mutex_);
    const auto found = std::ranges::find_if(entries_, [&](const Entry& entry) {
      return entry.architecture == architecture && entry.source == source;
    });
    if (found == entries_.end()) return std::nullopt;
    entries_.splice(entries_.begin(), entries_, found);
    return found->module;
  }

  void add(const std::string& source, int architecture, const Module& module) {
    const std::scoped_lock lock(mutex_);
    entries_.push_front({source, architecture, module});
    // Unloading waits for the GPU, which under compute-sanitizer spoils a recording.
    while (entries_.size() > capacity && modules_of_recording() == nullptr) entries_.pop_back();
  }

 private:
  static constexpr std::size_t capacity = 512;
  struct Entry {
    std::string source;
    int architecture;
    Module module;
  };
  std::mutex mutex_;
  std::list<Entry> entries_;
};

}  // namespace

bool nvrtc_refuses(int architecture) try {
  int count = 0;
  Nvrtc::get().nvrtcGetNumSupportedArchs(&count);
  std::vector<int> known(count);
  Nvrtc::get().nvrtcGetSupportedArchs(known.data());
  return std::ranges::count(known, architecture) == 0;
} catch (const Error&) {
  return false;  // buffers work without it, and the first step says what to install
}

std::string describe_nvrtc() {
  return fmt::format("{}, in {}", Nvrtc::get().version, Nvrtc::get().library.path().string());
}

std::string compile(const std::string& source, int architecture, bool ptx) {
  // Hopper's own instructions need the "a".
  const std::string target =
      fmt::format("-arch={}_{}{}", ptx ? "compute" : "sm", architecture, architecture == 90 ? "a" : "");
  const std::string key =
      fmt::format("// NVRTC {} {} {:x}\n{}", Nvrtc::get().version, target, hash_of_kernel_files(), source);
  if (std::optional<std::string> cached = find_cached(key)) return *std::move(cached);
  std::string image = run_nvrtc(source, target, ptx);
  store_cached(key, image);
  return image;
}

std::vector<Module> load_modules(const std::vector<std::string>& sources, int architecture) {
  static auto* const recent = new RecentModules;
  std::map<std::string, std::optional<Module>> loaded;
  std::vector<std::string> missing;
  for (const std::string& source : sources) {
    const auto [entry, is_new] = loaded.emplace(source, recent->find(source, architecture));
    if (is_new && !entry->second) missing.push_back(source);
  }
  // Longest first, so that no thread is left alone with a slow one.
  std::ranges::stable_sort(missing, std::greater{}, &std::string::size);
  std::vector<std::string> images(missing.size());
  // An older card's machine code wouldn't run, so the driver translates its PTX.
  const bool ptx = older_card().architecture.has_value();
  std::atomic<std::size_t> next = 0;
  const auto work = [&] {
    for (std::size_t i = next++; i < missing.size(); i = next++)
      images[i] = compile(missing[i], architecture, ptx);
  };
  std::vector<std::future<void>> workers(std::min<std::size_t>(missing.size(), cpu_threads()));
  for (std::future<void>& worker : workers) worker = std::async(std::launch::async, work);
  for (std::future<void>& worker : workers) worker.get();

  for (std::size_t i = 0; i < missing.size(); ++i) {
    const Module module = Module::from_image(std::as_bytes(std::span(images[i])));
    recent->add(missing[i], architecture, module);
    loaded[missing[i]] = module;
  }
  std::vector<Module> modules;
  modules.reserve(sources.size());
  for (const std::string& source : sources) modules.push_back(*loaded.at(source));
  return modules;
}

}  // namespace lamina::detail::cuda
