#include "cuda/runtime/kernel_cache.hpp"

#include <cstdlib>
#include <fstream>
#include <thread>

#include "tests/support.hpp"

namespace lamina::test::kernel_cache_test {
namespace {

using detail::cuda::find_cached;
using detail::cuda::store_cached;

class KernelCache : public testing::Test {
 protected:
  KernelCache() {
    if (const char* old = std::getenv("LAMINA_CACHE")) old_ = old;
    use(folder_.path());
  }
  ~KernelCache() override { use(old_); }

  static void use(const std::filesystem::path& folder) { setenv("LAMINA_CACHE", folder.c_str(), 1); }
  std::filesystem::path entry() const { return std::filesystem::directory_iterator(folder_.path())->path(); }

  TemporaryFolder folder_;
  std::string old_;
};

TEST_F(KernelCache, ADamagedEntryIsAMiss) {
  store_cached("key", "contents");
  EXPECT_EQ(find_cached("key"), "contents");
  std::fstream(entry(), std::ios::in | std::ios::out).seekp(-1, std::ios::end).put('x');
  EXPECT_EQ(find_cached("key"), std::nullopt);
  for (const int size : {18, 3, 0}) {
    store_cached("key", "contents");
    std::filesystem::resize_file(entry(), size);
    EXPECT_EQ(find_cached("key"), std::nullopt);
  }
}

TEST_F(KernelCache, AnotherKeysEntryIsAMiss) {
  store_cached("old", "stale");
  const std::filesystem::path old = entry();
  const TemporaryFolder aside;
  std::filesystem::rename(old, aside / "old");
  store_cached("new", "fresh");
  std::filesystem::rename(aside / "old", entry());
  EXPECT_EQ(find_cached("new"), std::nullopt);
}

TEST_F(KernelCache, AFolderThatCannotBeMadeIsIgnored) {
  std::ofstream(folder_ / "file") << "in the way";
  use(folder_ / "file" / "cache");
  store_cached("key", "contents");
  EXPECT_EQ(find_cached("key"), std::nullopt);
}

TEST_F(KernelCache, PastItsLimitLosesWhatWasUsedLongestAgo) {
  const std::string contents(300'000, 'k');
  std::ofstream(folder_ / "notes.kernel") << contents << contents << contents << contents;
  setenv("LAMINA_CACHE_MB", "1", 1);
  for (const char* key : {"a", "b", "c"}) store_cached(key, contents);
  // A file's time may be coarse.
  for (const auto& file : std::filesystem::directory_iterator(folder_.path()))
    std::filesystem::last_write_time(file, file.last_write_time() - std::chrono::hours(1));
  EXPECT_TRUE(find_cached("a") && find_cached("c"));
  store_cached("d", contents);
  EXPECT_TRUE(find_cached("a") && !find_cached("b") && find_cached("c") && find_cached("d"));
  EXPECT_TRUE(std::filesystem::exists(folder_ / "notes.kernel"));
  setenv("LAMINA_CACHE_MB", "1G", 1);
  EXPECT_TRUE(throws([&] { store_cached("e", contents); }, {"LAMINA_CACHE_MB", "1G"}));
  unsetenv("LAMINA_CACHE_MB");
}

TEST_F(KernelCache, WritersAndReadersCanShareIt) {
  const std::string contents(100'000, 'k');
  const auto work = [&] {
    for (int i = 0; i < 50; ++i) {
      store_cached("key", contents);
      EXPECT_TRUE(find_cached("key") == contents);
    }
  };
  const std::jthread other(work);
  work();
}

}  // namespace
}  // namespace lamina::test::kernel_cache_test
