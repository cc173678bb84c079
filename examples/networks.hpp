#pragma once

// The networks of the examples and the benchmark. bench/peers/workloads.py describes their twins.

#include <lamina/lamina.hpp>

namespace networks {

using namespace lamina;

// clang-format off
constexpr auto mlp = input(1, 28, 28)
    | flatten() | linear(256) | relu() | linear(128) | relu() | linear(10);

constexpr auto lenet = input(1, 28, 28)
    | conv2d(6, 5, {.padding = 2}) | relu() | max_pool2d(2)
    | conv2d(16, 5) | relu() | max_pool2d(2)
    | flatten() | linear(120) | relu() | linear(84) | relu() | linear(10);

constexpr auto mnist_cnn = input(1, 28, 28)
    | conv2d(32, 3) | relu() | conv2d(64, 3) | relu() | max_pool2d(2) | dropout(0.25)
    | flatten() | linear(128) | relu() | dropout(0.5) | linear(10);

constexpr auto conv_bn(int width, int kernel = 3, int stride = 1) {
  return conv2d(width, kernel, {.stride = stride, .padding = kernel / 2, .bias = false}) | batch_norm();
}
constexpr auto block(int width) {
  return residual(conv_bn(width) | relu() | conv_bn(width)) | relu();
}
constexpr auto halving_block(int width) {
  return residual(conv_bn(width, 3, 2) | relu() | conv_bn(width), conv_bn(width, 1, 2)) | relu();
}
constexpr auto resnet20 = input(3, 32, 32)
    | conv_bn(16) | relu()
    | block(16) | block(16) | block(16)
    | halving_block(32) | block(32) | block(32)
    | halving_block(64) | block(64) | block(64)
    | global_avg_pool() | linear(10);

constexpr auto conv_bn_relu(int width) { return conv_bn(width) | relu(); }
constexpr auto resnet9 = input(3, 32, 32)
    | conv_bn_relu(64)
    | conv_bn_relu(128) | max_pool2d(2) | residual(conv_bn_relu(128) | conv_bn_relu(128))
    | conv_bn_relu(256) | max_pool2d(2)
    | conv_bn_relu(512) | max_pool2d(2) | residual(conv_bn_relu(512) | conv_bn_relu(512))
    | max_pool2d(4) | flatten() | linear(10);

// torchvision's ResNet-18.
constexpr auto resnet18 = input(3, 224, 224)
    | conv_bn(64, 7, 2) | relu() | max_pool2d(3, {.stride = 2, .padding = 1})
    | block(64) | block(64)
    | halving_block(128) | block(128)
    | halving_block(256) | block(256)
    | halving_block(512) | block(512)
    | global_avg_pool() | linear(1000);

// Sizes that nothing else here has: odd widths, 5x5 kernels, no normalisation, and wide products.
constexpr auto odd_cnn = input(3, 45, 45)
    | conv2d(20, 5, {.padding = 2}) | relu() | max_pool2d(2)
    | conv_bn(50, 5) | relu() | conv_bn(50, 3, 2) | relu()
    | conv2d(100, 3) | relu() | max_pool2d(3)
    | flatten() | linear(75) | relu() | linear(10);

constexpr auto conv_relu(int width) { return conv2d(width, 3, {.padding = 1}) | relu(); }
constexpr auto vgg = input(3, 64, 64)
    | conv_relu(32) | conv_relu(32) | max_pool2d(2)
    | conv_relu(96) | conv_relu(96) | max_pool2d(2)
    | conv_relu(192) | conv_relu(192) | max_pool2d(2)
    | flatten() | linear(256) | relu() | linear(10);

constexpr auto wide_mlp = input(3, 32, 32)
    | flatten() | linear(2048) | relu() | linear(1024) | relu() | linear(1024) | relu() | linear(100);

// MobileNet (v1) for small images.
constexpr auto separable(int channels, int width, int stride = 1) {
  return conv2d(channels, 3, {.stride = stride, .padding = 1, .groups = channels, .bias = false})
      | batch_norm() | relu() | conv_bn(width, 1) | relu();
}
constexpr auto mobilenet = input(3, 32, 32)
    | conv_bn_relu(32) | separable(32, 64)
    | separable(64, 128, 2) | separable(128, 128)
    | separable(128, 256, 2) | separable(256, 256)
    | separable(256, 512, 2) | repeat(5, separable(512, 512))
    | separable(512, 1024, 2) | separable(1024, 1024)
    | global_avg_pool() | linear(10);

constexpr int context = 128;
/// Gives logits [steps, vocabulary] for the token that follows each.
constexpr auto transformer(int vocabulary, int steps = context, int width = 128, int heads = 4, int depth = 4) {
  const TransformerOptions block{.hidden = 4 * width, .activation = gelu(), .norm_first = true, .causal = true};
  return input<int>(steps) | embedding(vocabulary, width) | positional_embedding(steps)
      | repeat(depth, transformer_block(heads, block)) | layer_norm() | linear(vocabulary);
}
// clang-format on

/// Every network has its own type, but `build<lenet>` and `build<mlp>` fit in one table.
template <const auto& network>
Model build(const ModelOptions& options) {
  return Model(network, options);
}
using Builder = Model (*)(const ModelOptions&);

}  // namespace networks
