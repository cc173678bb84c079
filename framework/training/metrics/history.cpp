#include "framework/training/metrics/history.hpp"

#include <cmath>

namespace lamina::detail {

std::vector<std::string> columns_with(const std::vector<Metric>& custom) {
  std::vector<std::string> columns(history_columns.begin(), history_columns.end());
  for (const Metric& metric : custom)
    columns.insert(columns.end(), {metric.name, "validation_" + metric.name});
  return columns;
}

Tensor table_of(const std::vector<Epoch>& history, const std::vector<Metric>& custom) {
  std::vector<double> cells;
  for (const Epoch& epoch : history) {
    for (const Metrics& metrics : {epoch.train, epoch.validation.value_or(Metrics{NAN, NAN})})
      cells.insert(cells.end(), {metrics.loss, metrics.accuracy, metrics.mae, metrics.rmse});
    cells.push_back(epoch.seconds);
    for (const auto& [name, measure] : custom)
      cells.insert(cells.end(),
                   {epoch.train.custom.at(name), epoch.validation ? epoch.validation->custom.at(name) : NAN});
  }
  return {{std::ssize(history), std::ssize(columns_with(custom))}, cells};
}

std::vector<Epoch> history_of(const Tensor& table, bool validated, const std::vector<Metric>& custom) {
  const std::vector<double> cells = table.to_vector<double>();
  const auto metrics_at = [&](std::size_t row, std::size_t part) {
    const double* const own = &cells[row + 4 * part];
    Metrics metrics{own[0], own[1], own[2], own[3]};
    for (std::size_t at = 0; at < custom.size(); ++at)
      metrics.custom[custom[at].name] = cells[row + history_columns.size() + 2 * at + part];
    return metrics;
  };
  std::vector<Epoch> history;
  for (std::size_t row = 0; row < cells.size(); row += table.shape()[1]) {
    history.push_back({.train = metrics_at(row, 0), .seconds = cells[row + 8]});
    if (validated) history.back().validation = metrics_at(row, 1);
  }
  return history;
}

}  // namespace lamina::detail
