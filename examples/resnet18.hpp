#pragma once

// ResNet-18 with the parameter paths of timm and torchvision, so that their files load unchanged.

#include <cstdint>
#include <filesystem>

#include <lamina/lamina.hpp>

namespace networks {

using namespace lamina;

constexpr auto plain_conv(int width, int kernel, int stride) {
  return conv2d(width, kernel, {.stride = stride, .padding = kernel / 2, .bias = false});
}

/// Like `residual`, which would put "body" and "shortcut" in the paths.
constexpr auto timm_block(int width, int stride) {
  return [=](Scope& self, Value x) {
    const auto body = named("conv1", plain_conv(width, 3, stride)) | named("bn1", batch_norm()) | relu() |
                      named("conv2", plain_conv(width, 3, 1)) | named("bn2", batch_norm());
    const Value y = body(self, x);
    return relu(y +
                (stride == 1 ? x : self.apply("downsample", plain_conv(width, 1, stride) | batch_norm(), x)));
  };
}

constexpr auto timm_stage(int width, int stride) {
  return repeat(2, [=](int index) { return timm_block(width, index == 0 ? stride : 1); });
}

/// The published weights expect RGB from 0 to 1, less (0.485, 0.456, 0.406), over (0.229, 0.224, 0.225).
constexpr auto timm_resnet18(std::int64_t classes, std::int64_t side = 224) {
  // clang-format off
  return input(3, side, side)
      | named("conv1", plain_conv(64, 7, 2)) | named("bn1", batch_norm()) | relu()
      | max_pool2d(3, {.stride = 2, .padding = 1})
      | named("layer1", timm_stage(64, 1)) | named("layer2", timm_stage(128, 2))
      | named("layer3", timm_stage(256, 2)) | named("layer4", timm_stage(512, 2))
      | global_avg_pool() | named("fc", linear(classes));
  // clang-format on
}

/// Loads a ResNet-18 such as timm/resnet18.a1_in1k. If it has another number of classes, the model keeps
/// its own head, "fc". Any other difference throws and changes nothing.
inline void load_timm_resnet18(Model& model, const std::filesystem::path& path) {
  const auto stored = read_safetensors(path).tensors;
  const auto bias = stored.find("fc.bias");
  const bool new_head = bias != stored.end() && bias->second.shape() != model.parameter("fc.bias").shape();
  // A partial load alone would accept half a network.
  if (new_head)
    Model(timm_resnet18(bias->second.shape().size()), {.device = Device::cpu(), .seed = 0}).load(path);
  model.load(path, {.partial = new_head});
}

}  // namespace networks
