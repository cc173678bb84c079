#pragma once

// The epochs of a run as a table, for checkpoints and logs.

#include <array>
#include <vector>

#include <lamina/core/tensor.hpp>
#include <lamina/training/metrics.hpp>

namespace lamina::detail {

/// Their order is part of the checkpoint format.
inline constexpr std::array history_columns{"loss",           "accuracy",        "mae",
                                            "rmse",           "validation_loss", "validation_accuracy",
                                            "validation_mae", "validation_rmse", "seconds"};

/// Those, and then for each of the `custom` metrics, its value in training and in validation.
std::vector<std::string> columns_with(const std::vector<Metric>& custom);
/// Doubles [epochs, columns], with NaN for what wasn't measured.
Tensor table_of(const std::vector<Epoch>& history, const std::vector<Metric>& custom);
std::vector<Epoch> history_of(const Tensor& table, bool validated, const std::vector<Metric>& custom);

}  // namespace lamina::detail
