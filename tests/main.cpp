// With --distributed, the tests run as the ranks of a job. With --graphs=N, those of random graphs take N
// seeds.

#include <unistd.h>

#include <span>
#include <string>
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
  constexpr std::string_view graphs = "--graphs=";
  for (const std::string_view flag : std::span(argv, argc)) {
    if (flag.starts_with(graphs))
      lamina::test::random_graphs = std::stoul(std::string(flag.substr(graphs.size())));
  }
  return RUN_ALL_TESTS();
}
