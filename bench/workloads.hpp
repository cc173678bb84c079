#pragma once

// The training steps that the benchmark times, and whose plans the tests pin.

#include <map>
#include <string>

#include "bench/families.hpp"

namespace networks {

/// One batch that stays on the device, in place of a data set.
struct FixedBatch {
  /// The labels' range, or 0 for real targets and the mean squared error.
  int classes = 10;
  /// The range of an input of indices.
  int vocabulary = 0;
};

struct Workload {
  Builder build;
  std::int64_t batch;
  UpdateRule rule;
  std::optional<FixedBatch> fixed = std::nullopt;
  std::optional<double> clip_norm = std::nullopt;
};

inline constexpr int vocabulary = 96;
inline constexpr auto small_transformer = transformer(vocabulary);
inline constexpr auto wide_transformer = transformer(vocabulary, 256, 384, 6, 6);

inline const Adam adam{.rate = 1e-3};
inline const AdamW adamw{.rate = 1e-4};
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
    {"gpt2", {build<gpt2>, 16, adamw, FixedBatch{50'257, 50'257}, 1}},
    {"gpt2-recomputed", {build<gpt2_recomputed>, 16, adamw, FixedBatch{50'257, 50'257}, 1}},
    {"vit", {build<vit>, 128, adamw, FixedBatch{}}},
    {"resnet50", {build<resnet50>, 128, adamw, FixedBatch{}}},
    {"resnext", {build<resnext>, 64, adamw, FixedBatch{}}},
    {"convnext", {build<convnext>, 64, adamw, FixedBatch{}}},
    {"lstm", {build<char_lstm>, 64, adamw, FixedBatch{96, 96}}},
    {"field", {build<field>, 1 << 18, adamw, FixedBatch{0}}},
    {"recommender", {build<recommender>, 4096, adamw, FixedBatch{10, 1'000'000}}},
    {"mixer", {build<mixer>, 128, adamw, FixedBatch{}}},
    {"unet", {build<unet>, 64, adamw, FixedBatch{0}}},
    {"llama", {build<llama>, 8, adamw, FixedBatch{32'000, 32'000}, 1}},
    {"wavenet", {build<wavenet>, 16, adamw, FixedBatch{256}}},
};

}  // namespace networks
