// Trains a U-Net on a folder of images and a folder of their masks, and writes masks for new images.

#include <lamina/lamina.hpp>

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "examples/application_networks.hpp"
#include "examples/support/digits.hpp"
#include "examples/support/settings.hpp"

using namespace lamina;
namespace fs = std::filesystem;

namespace {

struct Job {
  std::string masks, load, output = "predicted", scenes;
  std::vector<std::string> predict;
  std::int64_t size = 0, width = 16, count = 10'000;
  bool mirror = false;
};

/// Turns each of the masks' levels, such as 0 and 255, into its position among them. Returns them in order.
std::vector<std::uint8_t> number_classes(const Tensor& masks) {
  const std::span labels(masks.buffer<std::uint8_t>().data(), masks.shape().size());
  const std::set<std::uint8_t> found(labels.begin(), labels.end());
  const std::vector levels(found.begin(), found.end());
  if (levels.size() < 2) throw Error("the masks need at least two different labels");
  for (std::uint8_t& label : labels) label = std::ranges::lower_bound(levels, label) - levels.begin();
  return levels;
}

/// The model's state holds the level that stands for each class.
auto with_levels(std::int64_t width, const Tensor& levels) {
  return networks::segment::unet(width, levels.shape()[0]) |
         named("mask", [=](Scope& self, Value logits) { return self.state("levels", levels), logits; });
}

std::optional<ImageFormat> format_for(std::int64_t size) {
  return size > 0 ? std::optional(ImageFormat{3, static_cast<int>(size), static_cast<int>(size)})
                  : std::nullopt;
}

Model train(const support::Settings& settings, const Job& job) {
  if (settings.data.empty() || job.masks.empty())
    throw Error("name the folders with --images and --masks, or a model with --load");
  const Dataset all = read_masked_images(settings.data, job.masks, format_for(job.size));
  const std::vector<std::uint8_t> levels = number_classes(all.fields()[1]);
  const auto [training, validation] = all.split(0.1);
  fmt::print("{} images of {} classes\n", all.size(), levels.size());
  Model model(with_levels(job.width, Tensor({std::ssize(levels)}, levels)),
              support::start_device(settings).get());
  model.metadata()["width"] = std::to_string(job.width);

  const AugmentOptions both{.fields = {0, 1}, .reflect = true};
  FitOptions options{
      .epochs = static_cast<int>(settings.epochs),
      .batch = settings.batch,
      .validation = validation,
      .augment = {random_rotation(8, both), random_scale(0.9, 1.1, both), color_jitter({0.2, 0.2, 0.2})},
      .metrics = {{"iou", intersection_over_union({.background = false})}},
      .drop_last = true};
  if (job.mirror) options.augment.push_back(random_flip(both));
  const Loss loss = [](Value logits, Value labels) {
    return cross_entropy(logits, labels) + dice_loss(logits, labels);
  };
  const std::int64_t steps = settings.epochs * std::max<std::int64_t>(1, training.size() / settings.batch);
  fit(model, training, loss, AdamW{.rate = 1e-2, .schedule = warmup_decay(steps, 0.1)},
      support::resumable(settings, options));
  support::leave_if_interrupted(settings);
  if (!settings.save.empty()) model.save(settings.save);
  return model;
}

Model load(const support::Settings& settings, const std::string& path) {
  const TensorFile file = read_safetensors(path);
  if (!file.metadata.contains("width") || !file.tensors.contains("mask.levels"))
    throw Error(path + ": not a model that segment saved");
  return Model(with_levels(std::stoi(file.metadata.at("width")), file.tensors.at("mask.levels")),
               support::start_device(settings).get(), Pretrained{path});
}

void run(const support::Settings& settings, const Job& job) {
  if (!job.scenes.empty()) return support::write_digit_scenes(job.scenes, job.count, settings.seed);
  std::set<fs::path> names;
  for (const fs::path image : job.predict) {
    if (!names.insert(image.stem()).second)
      throw Error("two images would both get the mask " + image.stem().string() + "_mask.png");
  }
  const Model model = job.load.empty() ? train(settings, job) : load(settings, job.load);
  Step mask_of([&](Value image) {
    const Value classes = argmax(model(image, Mode::eval), 1);
    return reshape(index_select(model.parameter("mask.levels"), 0, reshape(classes, {-1})), classes.shape());
  });
  for (const fs::path image : job.predict) {
    fs::create_directories(job.output);
    const fs::path path = (job.output / image.stem()).concat("_mask.png");
    write_png(path, mask_of(read_image(image)));
    fmt::print("wrote {}\n", path.string());
  }
}

}  // namespace

int main(int argc, char** argv) {
  support::Settings settings{.epochs = 6, .batch = 16};
  Job job;
  support::Flags flags(
      "Trains a U-Net on images and their masks, and writes masks for new images of any size.");
  flags.path("--images", settings.data, "The folder of images");
  flags.path("--masks", job.masks, "The folder of masks, each named as its image, perhaps with _mask");
  flags.number("--size", job.size, "Train on squares of this side; by default on the images as they are", 8,
               8192);
  flags.number("--width", job.width, "Channels of the first level", 1, 512);
  flags.toggle("--mirror", job.mirror, "Train on mirrored images too");
  flags.path("--save", settings.save, "Write the trained model to this file");
  flags.path("--checkpoint", settings.checkpoint,
             "Save the run to this file, and resume from it if it exists");
  flags.path("--load", job.load, "Take the model from this file instead of training");
  flags.texts("predict", job.predict, "Images to write masks for, at their own size");
  flags.path("--output", job.output, "The folder for those masks");
  flags.path("--write-scenes", job.scenes,
             "Only write scenes of MNIST digits to images/ and masks/ in this folder");
  flags.number("--scenes", job.count, "How many", 1);
  support::add_training_flags(flags, settings);
  return flags.run(argc, argv, [&] { run(settings, job); });
}
