#include <sys/resource.h>
#include <sys/stat.h>

#include <csignal>
#include <thread>

#include "tests/files/bytes.hpp"

namespace lamina::test::file_test {
namespace {

namespace fs = std::filesystem;

std::ptrdiff_t count_entries(const TemporaryFolder& folder) {
  return std::distance(fs::directory_iterator(folder.path()), {});
}

/// While it lives, writing past `bytes` fails as it would on a full disk.
class FileSizeLimit {
 public:
  explicit FileSizeLimit(rlim_t bytes) : handler_(std::signal(SIGXFSZ, SIG_IGN)) {
    getrlimit(RLIMIT_FSIZE, &before_);
    const rlimit limit{bytes, before_.rlim_max};
    setrlimit(RLIMIT_FSIZE, &limit);
  }
  ~FileSizeLimit() {
    setrlimit(RLIMIT_FSIZE, &before_);
    std::signal(SIGXFSZ, handler_);
  }

 private:
  void (*handler_)(int);
  rlimit before_ = {};
};

TEST(Files, AFailedWriteLeavesTheOldFileAndNothingElse) {
  const TemporaryFolder folder;
  const fs::path path = write_bytes(folder / "out", "old");
  // The small one fails only when it is flushed.
  for (const std::int64_t size : {100, 100'000}) {
    const Tensor tensor = Tensor::full({size}, 1);
    const auto fails = [&](const std::function<void()>& write) {
      const FileSizeLimit limit(200);
      return throws(write, {path.string(), "can't write"});
    };
    EXPECT_TRUE(fails([&] { write_npy(path, tensor); }));
    EXPECT_TRUE(fails([&] { write_safetensors(path, {.tensors = {{"a", tensor}}}); }));
    EXPECT_EQ(read_bytes(path), "old");
    EXPECT_EQ(count_entries(folder), 1);
  }
}

TEST(Files, ReplacingKeepsLinksAndPermissions) {
  const TemporaryFolder folder;
  const fs::perms permissions = fs::perms::owner_read | fs::perms::owner_write | fs::perms::group_write;
  fs::permissions(write_bytes(folder / "real", "old"), permissions);
  fs::create_symlink("real", folder / "link");
  write_npy(folder / "link", list_of({1}));
  EXPECT_TRUE(fs::is_symlink(folder / "link"));
  EXPECT_EQ(read_npy(folder / "real").item(), 1);
  EXPECT_EQ(fs::status(folder / "real").permissions(), permissions);
  EXPECT_EQ(count_entries(folder), 2);
}

TEST(Files, ThreadsThatWriteOnePathLeaveOneWholeFile) {
  const TemporaryFolder folder;
  {
    std::vector<std::jthread> writers(4);
    for (int i = 0; i < 4; ++i) {
      writers[i] = std::jthread([&, i] { write_npy(folder / "out", Tensor::full({100'000}, i)); });
    }
  }
  const Tensor read = read_npy(folder / "out");
  EXPECT_TRUE(identical(read, Tensor::full({100'000}, read.rows(0, 1).item())));
  EXPECT_EQ(count_entries(folder), 1);
}

TEST(Files, OnlyRegularFilesAreReadOrReplaced) {
  const TemporaryFolder folder;
  ASSERT_EQ(mkfifo((folder / "pipe").c_str(), 0600), 0);
  fs::create_symlink("loop", folder / "loop");
  const std::map<fs::path, std::string> causes{{folder.path(), "not a regular file"},
                                               {folder / "pipe", "not a regular file"},
                                               {folder / "loop", "symbolic links"},
                                               {folder / "missing/file", "No such file"}};
  for (const auto& bad : causes) {
    const std::vector<std::string> message{bad.first.string(), bad.second};
    EXPECT_TRUE(throws([&] { read_npy(bad.first); }, message));
    EXPECT_TRUE(throws([&] { read_safetensors(bad.first); }, message));
    EXPECT_TRUE(throws([&] { read_idx(bad.first); }, message));
    EXPECT_TRUE(throws([&] { write_npy(bad.first, Tensor()); }, message));
  }
  EXPECT_TRUE(fs::is_fifo(folder / "pipe"));
}

}  // namespace
}  // namespace lamina::test::file_test
