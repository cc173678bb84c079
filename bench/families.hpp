#pragma once

// Large networks of families that the examples lack. bench/peers/workloads.py describes their twins.

#include "examples/networks.hpp"

namespace networks {

// clang-format off
constexpr auto prenorm_block(int width, int heads, bool causal) {
  return transformer_block(heads, {.hidden = 4 * width, .dropout = 0, .activation = gelu({.approximate = true}),
                                   .norm_first = true, .causal = causal});
}

constexpr auto gpt2_of(const auto& block) {
  return input<int>(1024) | named("wte", embedding(50'257, 768)) | positional_embedding(1024)
      | repeat(12, block) | layer_norm() | tied("wte.weight", linear(50'257, {.bias = false}));
}
constexpr auto gpt2 = gpt2_of(prenorm_block(768, 12, true));
constexpr auto gpt2_recomputed = gpt2_of(recomputed(prenorm_block(768, 12, true)));

// ViT-S/16, which averages its tokens.
constexpr auto vit = input(3, 224, 224)
    | conv2d(384, 16, {.stride = 16}) | reshape({384, 196}) | permute({1, 0}) | positional_embedding(196)
    | repeat(12, prenorm_block(384, 6, false)) | layer_norm()
    | permute({1, 0}) | global_avg_pool() | linear(1000);

constexpr auto bottleneck(int inner, int groups, int width, int stride) {
  return conv_bn(inner, 1) | relu()
      | conv2d(inner, 3, {.stride = stride, .padding = 1, .groups = groups, .bias = false}) | batch_norm() | relu()
      | conv_bn(width, 1);
}
constexpr auto bottlenecks(int inner, int groups, std::array<int, 4> depths) {
  const auto stage = [=](int number) {
    const int width = 256 << number, stride = number > 0 ? 2 : 1;
    return residual(bottleneck(inner << number, groups, width, stride), conv_bn(width, 1, stride)) | relu()
        | repeat(depths[number] - 1, residual(bottleneck(inner << number, groups, width, 1)) | relu());
  };
  return input(3, 224, 224) | conv_bn(64, 7, 2) | relu() | max_pool2d(3, {.stride = 2, .padding = 1})
      | repeat(4, stage) | global_avg_pool() | linear(1000);
}
constexpr auto resnet50 = bottlenecks(64, 1, {3, 4, 6, 3});
constexpr auto resnext = bottlenecks(128, 32, {2, 2, 2, 2});

constexpr auto convnext_stage(int width, int patch, int depth) {
  return conv2d(width, patch, {.stride = patch})
      | repeat(depth, residual(conv2d(width, 7, {.padding = 3, .groups = width}) | permute({1, 2, 0})
                               | layer_norm() | linear(4 * width) | gelu() | linear(width) | permute({2, 0, 1})));
}
constexpr auto convnext = input(3, 224, 224)
    | convnext_stage(96, 4, 2) | convnext_stage(192, 2, 2) | convnext_stage(384, 2, 4) | convnext_stage(768, 2, 2)
    | global_avg_pool() | linear(1000);

constexpr auto char_lstm = input<int>(128) | embedding(96, 256) | lstm(256, {.layers = 2}) | linear(96);

constexpr auto field = input(32) | repeat(4, linear(64, {.bias = false}) | relu()) | linear(3, {.bias = false});

constexpr auto recommender = input<int>(26) | embedding(1'000'000, 32)
    | flatten() | linear(512) | relu() | linear(256) | relu() | linear(10);
// clang-format on

}  // namespace networks
