#include "framework/training/metrics/history.hpp"

#include <cmath>

namespace lamina::detail {

Tensor table_of(const std::vector<Epoch>& history) {
  std::vector<double> cells;
  for (const Epoch& epoch : history) {
    for (const Metrics& metrics : {epoch.train, epoch.validation.value_or(Metrics{NAN, NAN})})
      cells.insert(cells.end(), {metrics.loss, metrics.accuracy, metrics.mae, metrics.rmse});
    cells.push_back(epoch.seconds);
  }
  return {{std::ssize(history), std::ssize(history_columns)}, cells};
}

std::vector<Epoch> history_of(const Tensor& table, bool validated) {
  const std::vector<double> cells = table.to_vector<double>();
  const auto metrics_at = [&](std::size_t at) {
    return Metrics{cells[at], cells[at + 1], cells[at + 2], cells[at + 3]};
  };
  std::vector<Epoch> history;
  for (std::size_t row = 0; row < cells.size(); row += history_columns.size()) {
    history.push_back({.train = metrics_at(row), .seconds = cells[row + 8]});
    if (validated) history.back().validation = metrics_at(row + 4);
  }
  return history;
}

}  // namespace lamina::detail
