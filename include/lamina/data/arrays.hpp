#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <vector>

#include <lamina/training/dataset.hpp>

namespace lamina {

/// A data set with one npy file for each field. Rows are read when they are needed, so the files may be
/// larger than memory. Types widen as in `read_npy`, and Fortran order is refused.
Dataset stream_npy(const std::vector<std::filesystem::path>& files);

/// For `sliding_windows`.
struct SlidingOptions {
  /// Rows from one window's start to the next one's.
  std::int64_t stride = 1;
  /// Rows from the window's last to the target's last. With 0, a window is labelled by its own last row.
  std::int64_t horizon = 1;
  /// The target is this many rows. By default it is one, without an axis for time.
  std::optional<std::int64_t> target_length = std::nullopt;
};

/// Each sample is `length` rows of `series` and a target from `targets`, which may be the same tensor. Both
/// have time as their first axis. Windows are cut when they are needed.
Dataset sliding_windows(const Tensor& series, const Tensor& targets, std::int64_t length,
                        const SlidingOptions& options = {});

}  // namespace lamina
