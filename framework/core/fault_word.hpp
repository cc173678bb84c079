#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include <lamina/core/device.hpp>

namespace lamina::detail {

/// Each `what` in `layer` must be at least 0 and below `limit`. Without a limit, `what` is the whole
/// complaint.
struct IndexCheck {
  std::string layer;
  std::string what;
  std::int64_t limit = 0;
};

/// Where one plan reports a failed check. The host and the device can both reach it.
class FaultWord {
 public:
  /// A report is the index, clamped to 32 bits, plus `index_bias`, plus the check's code.
  static constexpr std::int64_t index_bias = (std::int64_t{1} << 31) + 1;
  /// An earlier check has a larger code, since it is the likelier cause.
  static constexpr std::int64_t code(std::int64_t check) { return ((1 << 29) - check) << 33; }

  /// A GPU reports late, so its words outlive their plans until they have been read.
  static std::shared_ptr<FaultWord> make(Device device, std::vector<IndexCheck> checks);
  /// After a wait for `device`: throws the report of any plan that ran there.
  static void throw_any(Device device);

  FaultWord(Device device, std::vector<IndexCheck> checks) : device_(device), checks_(std::move(checks)) {}

  std::int64_t* address() { return pinned_ != nullptr ? pinned_ : &own_; }
  bool is_set();
  /// Throws once for each report.
  void throw_if_set();

 private:
  Device device_;
  std::vector<IndexCheck> checks_;
  std::int64_t own_ = 0;
  std::int64_t* pinned_ = nullptr;
};

}  // namespace lamina::detail
