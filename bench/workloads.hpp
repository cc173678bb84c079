#pragma once

// The training steps that the benchmark times, and whose plans the tests pin.

#include <map>
#include <string>

#include "examples/networks.hpp"

namespace networks {

struct Workload {
  Builder build;
  std::int64_t batch;
  UpdateRule rule;
};

inline constexpr int vocabulary = 96;
inline constexpr auto small_transformer = transformer(vocabulary);
inline constexpr auto wide_transformer = transformer(vocabulary, 256, 384, 6, 6);

inline const Adam adam{.rate = 1e-3};
inline const Sgd sgd{.rate = 0.01, .momentum = 0.9, .weight_decay = 5e-4, .nesterov = true};
inline const std::map<std::string, Workload> workloads{
    {"mlp", {build<mlp>, 128, adam}},
    {"lenet", {build<lenet>, 128, adam}},
    {"mnist-cnn", {build<mnist_cnn>, 128, adam}},
    {"resnet20", {build<resnet20>, 128, sgd}},
    {"resnet9", {build<resnet9>, 512, sgd}},
    {"resnet18", {build<resnet18>, 64, sgd}},
    {"odd-cnn", {build<odd_cnn>, 50, adam}},
    {"vgg", {build<vgg>, 96, sgd}},
    {"wide-mlp", {build<wide_mlp>, 1024, adam}},
    {"mobilenet", {build<mobilenet>, 128, sgd}},
    {"transformer", {build<small_transformer>, 64, adam}},
    {"wide-transformer", {build<wide_transformer>, 64, adam}},
};

}  // namespace networks
