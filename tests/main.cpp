// With --distributed, the tests run as the ranks of a job.

#include <unistd.h>

#include <string_view>

#include "tests/support.hpp"

int main(int argc, char** argv) {
#ifdef LAMINA_DISTRIBUTED
  if (argc > 1 && argv[1] == std::string_view("--distributed") &&
      lamina::distribute({.sync_batch_norm = true, .bucket_bytes = 4096}).index > 0) {
    // The other ranks report only their failures.
    dup2(STDERR_FILENO, STDOUT_FILENO);
    GTEST_FLAG_SET(brief, true);
  }
#endif
  testing::InitGoogleTest(&argc, argv);
  return RUN_ALL_TESTS();
}
