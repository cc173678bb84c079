#include "framework/training/checkpoints/weights_match.hpp"

#include <algorithm>

#include "framework/core/fail.hpp"

namespace lamina::detail {

WeightsMatch::WeightsMatch(const Model& model, const std::map<std::string, Shape>& offered) {
  const auto skip = [&](std::vector<std::string>& list, const std::string& path, const std::string& why) {
    list.push_back(path);
    faults.push_back(fmt::format("\"{}\" {}", path, why));
  };
  const std::vector<NamedVariable> state = model.state();
  for (const NamedVariable& own : state) {
    const auto& [path, variable] = own;
    const auto is_offered = [&](const NamedVariable& alias) {
      return alias.variable == own.variable && offered.contains(alias.path);
    };
    if (!offered.contains(path)) {
      if (std::ranges::none_of(state, is_offered)) skip(skipped.missing, path, "is missing");
    } else if (const Shape& shape = offered.at(path); shape != variable.shape()) {
      skip(skipped.misshapen, path, fmt::format("is {}, but the model's is {}", shape, variable.shape()));
    } else if (std::ranges::count(found, variable, &NamedVariable::variable) == 0) {
      found.push_back(own);
    }
  }
  for (const auto& [path, shape] : offered) {
    if (std::ranges::count(state, path, &NamedVariable::path) == 0)
      skip(skipped.extra, path, "isn't in the model");
  }
}

}  // namespace lamina::detail
