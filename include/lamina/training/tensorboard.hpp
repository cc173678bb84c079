#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>

#include <lamina/core/tensor.hpp>
#include <lamina/training/callbacks.hpp>

namespace lamina {

/// Writes a new event file in a run's folder, which it creates. Each call's record is in the file when it
/// returns. Copies share the file, and in a job only rank 0 writes.
class TensorBoard {
 public:
  explicit TensorBoard(const std::filesystem::path& folder);

  void add_scalar(const std::string& tag, double value, std::int64_t step) const;
  /// The image is as `write_png` takes it.
  void add_image(const std::string& tag, const Tensor& image, std::int64_t step) const;

 private:
  friend FitCallback tensorboard_log(const std::filesystem::path& folder, std::int64_t every);
  struct File;
  std::shared_ptr<File> file_;
};

/// Logs each epoch's metrics and, if `every` is positive, the epoch's metrics so far after every so many
/// steps.
FitCallback tensorboard_log(const std::filesystem::path& folder, std::int64_t every = 0);

}  // namespace lamina
