#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include <lamina/training/gradient_check.hpp>

#include "framework/training/check/subject.hpp"

namespace lamina::detail {

enum class Verdict : std::uint8_t { right, unclear, wrong };

/// One element's two values, and the difference allowed between them.
struct Reading {
  std::int64_t element = 0;
  double found = 0;
  double expected = 0;
  double allowed = 0;

  /// The difference as a share of what is allowed: infinite for NaN.
  double excess() const;
};

/// What a check has learnt about the elements of one tensor.
class Findings {
 public:
  explicit Findings(Part part) : part_(std::move(part)), verified_(part_.shape.size()) {}

  const Part& part() const { return part_; }
  void note(Verdict verdict, const Reading& reading);
  void verify(std::int64_t begin, std::int64_t end);

  bool has_wrong() const { return worst(Verdict::wrong).has_value(); }
  /// The elements that still need a verdict: none once one is wrong.
  std::vector<std::int64_t> open() const;
  GradientEntry entry(Precision precision) const;

 private:
  const std::optional<Reading>& worst(Verdict verdict) const { return worst_.at(static_cast<int>(verdict)); }

  Part part_;
  std::vector<bool> verified_;
  std::array<std::optional<Reading>, 3> worst_;
};

bool any_open(const std::vector<Findings>& all);
std::vector<GradientEntry> entries_of(const std::vector<Findings>& all, Precision precision);

}  // namespace lamina::detail
