#pragma once

#include <deque>
#include <map>
#include <optional>

#include "distributed/transport.hpp"

namespace lamina::detail {

/// Collects the sums of a step into buckets. One is sent when it is full or when a sum is needed, and waited
/// for only when one of its own is.
class Buckets {
 public:
  Buckets(Transport& transport, Device device, std::int64_t bytes)
      : transport_(&transport), device_(device), bytes_(bytes) {}

  struct Ticket {
    std::size_t bucket;
    std::int64_t offset;
    Shape shape;
    DType dtype;
  };
  Ticket add(Value term);
  /// The sum of every rank's term.
  Value total(const Ticket& ticket);

 private:
  struct Entry {
    Bucket bucket;
    std::optional<Transport::Sum> sum = std::nullopt;
    std::optional<Value> totals = std::nullopt;
  };
  void send(DType dtype);

  Transport* transport_;
  Device device_;
  std::int64_t bytes_;
  std::deque<Entry> entries_;
  std::map<DType, std::size_t> open_;
  std::deque<Entry*> under_way_;
  std::optional<Value> latest_;
};

}  // namespace lamina::detail
