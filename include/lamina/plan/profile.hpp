#pragma once

#include <iosfwd>
#include <string>
#include <vector>

namespace lamina {

/// Where a step's time goes. Each kernel is timed alone with warm caches, so on a GPU, where kernels
/// overlap, the sum can exceed the step's time.
struct Profile {
  /// One kernel, or all those of a layer in one pass.
  struct Entry {
    /// The layer's path, or "data", "loss" or "optimizer". Fused kernels count for their first layer.
    std::string layer;
    bool backward = false;
    double seconds = 0;
    /// Of matrix products and convolutions only.
    double flops = 0;
    /// Each tensor that is read or written, once.
    double bytes = 0;
  };

  /// In the order in which they run.
  std::vector<Entry> kernels;
  /// The sums for each layer and pass.
  std::vector<Entry> layers() const;
};

/// A table of time, FLOP/s and bytes. That of a whole profile has its layers.
std::string to_string(const std::vector<Profile::Entry>& entries);
std::string to_string(const Profile& profile);
std::ostream& operator<<(std::ostream& out, const Profile& profile);

}  // namespace lamina
