#include "tests/fuzz/targets.hpp"
#include "tests/support.hpp"

namespace lamina::test::seeds_test {
namespace {

// A target whose seeds were refused would never get past the first check.
TEST(Fuzz, EveryTargetAcceptsItsSeeds) {
  for (const auto& [name, target] : fuzz_targets()) {
    for (const std::string& seed : target.seeds()) EXPECT_NO_THROW(target.run(seed)) << name;
  }
}

}  // namespace
}  // namespace lamina::test::seeds_test
