// This spelling is public: it must keep compiling and running as it stands.
// clang-format off
#include <lamina/lamina.hpp>
using namespace lamina;

constexpr auto conv_bn(int width, int stride = 1) {
  return conv2d(width, 3, {.stride = stride, .padding = 1, .bias = false}) | batch_norm();
}
constexpr auto block(int width) { return residual(conv_bn(width) | relu() | conv_bn(width)) | relu(); }

float train_resnet(const Dataset& train, const Dataset& test, int depth, int classes) {
  auto network = input(3, 32, 32) | conv_bn(16) | relu() | repeat(depth, block(16))
      | residual(conv_bn(32, 2) | relu() | conv_bn(32), conv2d(32, 1, {.stride = 2})) | relu()
      | concat(conv2d(8, 1), conv_bn(8)) | global_avg_pool() | named("head", linear(classes));
  Model model(network, {.device = Device::cuda(), .precision = Precision::bf16, .seed = 1});
  fit(model, train, cross_entropy({.label_smoothing = 0.1}), Sgd{.rate = 0.1, .momentum = 0.9}, {.epochs = 3});
  return evaluate(model, test, cross_entropy()).accuracy;
}
