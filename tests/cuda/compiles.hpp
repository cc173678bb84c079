#pragma once

#include <set>

#include "cuda/codegen/job.hpp"
#include "cuda/runtime/compiler.hpp"
#include "tests/cuda/plans.hpp"

namespace lamina::test {

inline void expect_compiles(const detail::Plan& plan, const detail::cuda::Hardware& hardware) {
  std::set<std::string> sources;
  for (const detail::cuda::Job& job : make_jobs(plan, hardware)) {
    sources.insert(job.source);
    for (const detail::cuda::Job& inner : job.body) sources.insert(inner.source);
  }
  sources.erase("");
  ASSERT_FALSE(sources.empty());
  for (const std::string& source : sources) {
    EXPECT_TRUE(detail::cuda::compile(source, hardware.architecture).starts_with("\177ELF")) << source;
  }
}

}  // namespace lamina::test
