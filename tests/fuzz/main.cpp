// libFuzzer's entry points. LAMINA_FUZZ names the target, and the last argument is its corpus.

#include <cstdlib>

#include "tests/files/bytes.hpp"
#include "tests/fuzz/targets.hpp"

namespace {

const lamina::test::FuzzTarget* target = nullptr;

}  // namespace

extern "C" int LLVMFuzzerInitialize(const int* argc, char*** argv) {
  const auto& targets = lamina::test::fuzz_targets();
  const char* name = std::getenv("LAMINA_FUZZ");
  if (name == nullptr || !targets.contains(name)) {
    for (const auto& [known, unused] : targets) std::puts(known.c_str());
    std::exit(name == nullptr ? 0 : 2);
  }
  target = &targets.at(name);
  lamina::set_cpu_threads(1);
  if (const std::filesystem::path corpus = (*argv)[*argc - 1]; is_directory(corpus)) {
    for (int number = 0; const std::string& seed : target->seeds())
      lamina::test::write_bytes(corpus / ("seed-" + std::to_string(number++)), seed);
  }
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const char* bytes, std::size_t size) try {
  target->run({bytes, size});
  return 0;
} catch (const lamina::Error&) {
  return 0;
}
