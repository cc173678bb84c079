// What Lamina finds out about the machine, and what it sets there.

#include <fstream>

#include "cpu/limits.hpp"
#include "tests/plan/threads.hpp"
#include "tests/support.hpp"

namespace lamina::test::machine_test {
namespace {

detail::cpu::Limits limits_of(const std::string& groups, const std::map<std::string, std::string>& files) {
  const TemporaryFolder root;
  const auto write = [&](const std::string& name, const std::string& text) {
    std::filesystem::create_directories((root / name).parent_path());
    std::ofstream(root / name) << text << '\n';
  };
  write("proc/self/cgroup", groups);
  for (const auto& [name, text] : files) write("sys/fs/cgroup/" + name, text);
  return detail::cpu::read_limits(root.path());
}

TEST(Limits, OfAContainerAreThoseOfItsTopGroup) {
  const auto second = limits_of("0::/", {{"cpu.max", "150000 100000"}, {"memory.max", "1000"}});
  const auto first = limits_of("5:memory:/docker/abc\n4:cpu,cpuacct:/docker/abc\n0::/",
                               {{"cpu,cpuacct/cpu.cfs_quota_us", "75000"},
                                {"cpu,cpuacct/cpu.cfs_period_us", "50000"},
                                {"memory/memory.limit_in_bytes", "1000"}});
  for (const auto& [cores, bytes] : {first, second}) {
    EXPECT_EQ(cores, 1.5);
    EXPECT_EQ(bytes, 1000U);
  }
}

TEST(Limits, OfNestedGroupsAreTheTightestOnTheWay) {
  const auto [cores, bytes] = limits_of("0::/slurm/job/task", {{"slurm/cpu.max", "800000 100000"},
                                                               {"slurm/job/cpu.max", "300000 100000"},
                                                               {"slurm/job/memory.max", "2000"},
                                                               {"slurm/job/task/cpu.max", "max 100000"},
                                                               {"slurm/job/task/memory.max", "5000"},
                                                               {"slurm/other/memory.max", "7"}});
  EXPECT_EQ(cores, 3.0);
  EXPECT_EQ(bytes, 2000U);
}

TEST(Limits, MayBeAbsent) {
  const auto [cores, bytes] =
      limits_of("4:cpu:/\n0::/",
                {{"cpu/cpu.cfs_quota_us", "-1"}, {"cpu/cpu.cfs_period_us", "100000"}, {"memory.max", "max"}});
  EXPECT_FALSE(cores || bytes);
}

TEST(Cpu, StepsFlushDenormalsAndTheCallerKeepsThem) {
  const Threads threads(3);
  const Tensor tiny = Tensor::full({1 << 18}, 1e-20, DType::f32);
  EXPECT_TRUE(
      same(run_once(Device::cpu(), [](Value x) { return x * x; }, tiny), Tensor::full(tiny.shape(), 0)));
  const volatile float x = 1e-20F;
  EXPECT_GT(x * x, 0);
}

TEST(MachineReport, NamesTheThreadsAndTheChosenDevice) {
  const Threads threads(7);
  const std::string report = machine_report();
  EXPECT_NE(report.find("\nthreads    7, "), std::string::npos) << report;
  EXPECT_NE(report.find("\ndevice     " + to_string(Device::best()) + ", because "), std::string::npos)
      << report;
}

}  // namespace
}  // namespace lamina::test::machine_test
