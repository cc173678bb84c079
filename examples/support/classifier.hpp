#pragma once

// The flags and the reports of the examples that train a classifier.

#include <cstdint>
#include <vector>

#include <lamina/training/dataset.hpp>
#include <lamina/training/fit.hpp>
#include <lamina/training/report.hpp>

#include "examples/support/settings.hpp"

namespace support {

void add_flags(Flags& flags, Settings& settings, const Choices& models);

/// Says what is about to be trained, on what and where.
void begin_run(const Settings& settings, const lamina::Model& model, const lamina::TrainAndTest& data);
/// Writes the page that --report asks for, if it does.
void report_run(const Settings& settings, const lamina::Model& model,
                const std::vector<lamina::Epoch>& history, const lamina::Dataset& test,
                const lamina::Loss& loss, const lamina::ReportOptions& options);
/// Saves and exports the model if asked, and reports the results.
void end_run(const Settings& settings, const lamina::Model& model, const std::vector<lamina::Epoch>& history,
             const lamina::Metrics& test);

std::int64_t count_parameters(const lamina::Model& model);

}  // namespace support
