#include "distributed/meetings.hpp"

#include <algorithm>
#include <array>

#include "framework/core/fail.hpp"

namespace lamina::detail {
namespace {

struct Greeting {
  Meetings::Errand errand;
  std::size_t subject;
  std::int64_t value;
};

const char* describe(Meetings::Errand errand) {
  constexpr std::array texts{"has left the job", "writes a file", "runs a step", "prepares a step for a GPU",
                             "is between the steps of fit"};
  return texts.at(static_cast<std::size_t>(errand));
}

}  // namespace

std::vector<std::int64_t> Meetings::meet(Errand errand, std::size_t subject, std::int64_t value) {
  const std::scoped_lock lock(mutex_);
  const Greeting own{errand, subject, value};
  const auto differs = [&](const Greeting& other) {
    return other.errand != errand || other.subject != subject;
  };
  std::vector<Greeting> all(ranks_->count);
  while (true) {
    if (ranks_->broken) fail("the job can't go on: an earlier step broke off on rank {}", ranks_->own);
    check_mpi(MPI_Allgather(&own, sizeof own, MPI_BYTE, all.data(), sizeof own, MPI_BYTE, world_),
              "meeting the other ranks");
    const auto other = std::ranges::find_if(all, differs);
    if (other == all.end()) break;
    if (errand == Errand::writing && (all[0].errand != errand || !differs(all[0]))) return {};
    if (errand == Errand::leaving || std::ranges::count(all, Errand::writing, &Greeting::errand) > 0)
      continue;
    fail(
        "rank {} {}, but rank {} {}; every rank must run the same program, on data of the same shape",
        ranks_->own, describe(errand), other - all.begin(),
        other->errand == errand ? "has other layers, shapes or options in its own" : describe(other->errand));
  }
  std::vector<std::int64_t> values(all.size());
  std::ranges::transform(all, values.begin(), &Greeting::value);
  return values;
}

}  // namespace lamina::detail
