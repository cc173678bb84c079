#include "distributed/buckets.hpp"

#include <lamina/graph/scope.hpp>

#include "framework/core/bytes.hpp"
#include "framework/graph/primitives.hpp"

namespace lamina::detail {

Buckets::Ticket Buckets::add(Value term) {
  const DType wide = size_of(term.dtype()) >= 4 ? term.dtype()
                     : is_real(term.dtype())    ? DType::f32
                                                : DType::i32;
  const auto [open, is_new] = open_.try_emplace(wide, entries_.size());
  if (is_new) entries_.push_back({{device_, wide}});
  Bucket& bucket = entries_[open->second].bucket;
  // Each part starts where vector loads can.
  const Ticket ticket{open->second, round_up(bucket.size, 16), term.shape(), term.dtype()};
  bucket.parts.push_back(cast(term, wide));
  bucket.offsets.push_back(ticket.offset);
  bucket.size = ticket.offset + ticket.shape.size();
  if (bucket.size * static_cast<std::int64_t>(size_of(wide)) >= bytes_) send(wide);
  return ticket;
}

void Buckets::send(DType dtype) {
  const Origin origin("ranks");
  Entry& entry = entries_[open_.extract(dtype).mapped()];
  std::vector<Value> inputs = entry.bucket.parts;
  if (latest_) inputs.push_back(*latest_);
  latest_ = entry.sum.emplace(transport_->start(entry.bucket, inputs)).started;
  under_way_.push_back(&entry);
}

Value Buckets::total(const Ticket& ticket) {
  Entry& entry = entries_[ticket.bucket];
  while (!entry.totals && !open_.empty()) send(open_.begin()->first);
  // Each wait follows a first use of the totals before it, so that the work on those hides it.
  for (std::optional<Value> before = latest_; !entry.totals; under_way_.pop_front()) {
    const Origin origin("ranks");
    Entry& oldest = *under_way_.front();
    oldest.totals = oldest.sum.value().finish(before.value());
    before = slice(*oldest.totals, 0, 0, 1);
  }
  const Value own = slice(*entry.totals, 0, ticket.offset, ticket.offset + ticket.shape.size());
  return cast(reshape(own, ticket.shape), ticket.dtype);
}

}  // namespace lamina::detail
