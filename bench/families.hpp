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

// Mixer-S/16.
constexpr auto mixing(int hidden, int width) { return linear(hidden) | gelu() | linear(width); }
constexpr auto mixer = input(3, 224, 224) | conv2d(512, 16, {.stride = 16}) | reshape({512, 196}) | permute({1, 0})
    | repeat(8, residual(layer_norm() | permute({1, 0}) | mixing(256, 196) | permute({1, 0}))
                | residual(layer_norm() | mixing(2048, 512)))
    | layer_norm() | permute({1, 0}) | global_avg_pool() | linear(1000);

// A U-Net of the kind that diffusion models use.
constexpr auto unet_block(int width) {
  return residual(repeat(2, group_norm(32) | silu() | conv2d(width, 3, {.padding = 1})));
}
constexpr auto unet_level(int width, const auto& inner) {
  return unet_block(width)
      | concat(identity(), conv2d(2 * width, 3, {.stride = 2, .padding = 1}) | inner | upsample(2))
      | conv2d(width, 3, {.padding = 1}) | unet_block(width);
}
constexpr auto unet = input(3, 64, 64) | conv2d(64, 3, {.padding = 1})
    | unet_level(64, unet_level(128, unet_block(256))) | conv2d(3, 3, {.padding = 1});

/// Eight heads of 128, which share two key heads.
inline Value rotary_attention(Scope& self, Value x) {
  const auto heads = [&](const char* name, int count) {
    return reshape(self.apply(name, linear(128 * count, {.bias = false}), x), {-1, x.shape()[1], count, 128});
  };
  const Value positions = arange(x.shape()[1]), query = heads("query", 8), key = heads("key", 2);
  const Value seen = attention(rotary_embedding(query, positions), rotary_embedding(key, positions),
                               heads("value", 2), {.causal = true});
  return self.apply("output", linear(1024, {.bias = false}), reshape(seen, x.shape()));
}
constexpr auto llama = input<int>(2048) | embedding(32'000, 1024)
    | repeat(6, residual(rms_norm() | as_layer(&rotary_attention))
                | residual(rms_norm() | product_of(linear(2816, {.bias = false}) | silu(), linear(2816, {.bias = false}))
                           | linear(1024, {.bias = false})))
    | rms_norm() | linear(32'000, {.bias = false});

constexpr auto wavenet = input(1, 8192) | conv1d(128, 1)
    | repeat(10, [](int layer) {
        const auto dilated = conv1d(128, 3, {.padding = 1 << layer, .dilation = 1 << layer});
        return residual(product_of(dilated | tanh(), dilated | sigmoid()) | conv1d(128, 1));
      })
    | relu() | conv1d(256, 1) | permute({1, 0});
// clang-format on

}  // namespace networks
