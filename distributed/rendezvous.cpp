#include "distributed/rendezvous.hpp"

#include <algorithm>
#include <array>

#include "framework/core/fail.hpp"

namespace lamina::detail {
namespace {

struct Greeting {
  Rendezvous::Purpose purpose;
  std::size_t subject;
  std::int64_t value;
};

const char* describe(Rendezvous::Purpose purpose) {
  constexpr std::array texts{"has left the job", "writes a file", "runs a step", "prepares a step for a GPU",
                             "is between the steps of fit"};
  return texts.at(static_cast<std::size_t>(purpose));
}

}  // namespace

std::vector<std::int64_t> Rendezvous::meet(Purpose purpose, std::size_t subject, std::int64_t value) {
  const std::scoped_lock lock(mutex_);
  const Greeting own{purpose, subject, value};
  const auto differs = [&](const Greeting& other) {
    return other.purpose != purpose || other.subject != subject;
  };
  std::vector<Greeting> all(ranks_->count);
  while (true) {
    ranks_->throw_if_sum_lost();
    if (ranks_->broken) fail("the job can't go on: an earlier step broke off on rank {}", ranks_->own);
    check_mpi(MPI_Allgather(&own, sizeof own, MPI_BYTE, all.data(), sizeof own, MPI_BYTE, world_),
              "meeting the other ranks");
    const auto other = std::ranges::find_if(all, differs);
    if (other == all.end()) break;
    if (purpose == Purpose::writing && (all[0].purpose != purpose || !differs(all[0]))) return {};
    if (purpose == Purpose::leaving || std::ranges::count(all, Purpose::writing, &Greeting::purpose) > 0)
      continue;
    fail("rank {} {}, but rank {} {}; every rank must run the same program, on data of the same shape",
         ranks_->own, describe(purpose), other - all.begin(),
         other->purpose == purpose ? "has other layers, shapes or options in its own"
                                   : describe(other->purpose));
  }
  std::vector<std::int64_t> values(all.size());
  std::ranges::transform(all, values.begin(), &Greeting::value);
  return values;
}

}  // namespace lamina::detail
