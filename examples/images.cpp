// Trains or fine-tunes a classifier on a folder of images, and classifies photos with the saved file.

#include <fmt/format.h>
#include <lamina/lamina.hpp>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "examples/networks.hpp"
#include "examples/resnet18.hpp"
#include "examples/support/classifier.hpp"

using namespace lamina;

namespace {

struct Settings : support::Settings {
  std::string from = {};
  std::string cut = {};
  std::string load = {};
  std::int64_t size = 0;
  std::int64_t memory = 4096;
  bool skip_unreadable = false;
  bool no_flip = false;
  bool classify = false;
  std::vector<std::string> photos = {};
};

const ImageFormat imagenet{
    .crop = 0.95, .bicubic = true, .mean = {0.485, 0.456, 0.406}, .deviation = {0.229, 0.224, 0.225}};

/// Our two networks take any size. All call their head "fc".
Model build(const std::string& network, const ImageDescription& images, const ModelOptions& options,
            const Sequential& backbone = {}) {
  using namespace networks;
  const auto scaled = input(images.format.shape()) | scale_pixels(images.format);
  const std::int64_t classes = std::ssize(images.classes);
  const auto head = named("fc", linear(classes));
  Model model = network == "onnx" ? Model(input(images.format.shape()) | backbone | head, options)
                : network == "resnet18"
                    ? Model(scaled | timm_resnet18(classes).layers, options)
                    : Model(scaled | conv_bn_relu(32) | halving_block(64) | halving_block(128) |
                                halving_block(256) | global_avg_pool() | head,
                            options);
  model.metadata()["network"] = network;
  describe_images(model, images);
  return model;
}

std::string network_in(const std::string& weights) {
  std::string network = read_metadata(weights)["network"];
  if (network == "onnx") throw Error(weights + ": its network came from ONNX, so use the file from --onnx");
  return network;
}

bool is_onnx(const std::filesystem::path& file) { return file.extension() == ".onnx"; }

Model load(const std::string& file, const ModelOptions& options) {
  if (is_onnx(file)) return import_onnx(file, {.model = options});
  const ImageDescription images = read_image_description(file);
  Model model = build(network_in(file), images, options);
  model.load(file);
  return model;
}

void classify(const Settings& settings) {
  if (settings.load.empty() || settings.photos.empty())
    throw Error("to classify, give --load FILE --classify PHOTO...");
  const Model model = load(settings.load, support::start_device(settings).get());
  const ImageDescription images = image_description_in(model.metadata());
  if (!settings.onnx.empty()) export_onnx(model, settings.onnx);
  for (const std::string& photo : settings.photos) {
    const std::vector<double> scores = model.predict(read_image(photo, images.format)).to_vector<double>();
    const auto best = std::ranges::max_element(scores);
    double odds = 0;
    for (const double score : scores) odds += std::exp(score - *best);
    fmt::print("{}: {} ({:.1f}%)\n", photo, images.classes[best - scores.begin()], 100 / odds);
  }
}

/// Where a run starts: at random weights, at an earlier run's, at timm's, which name no network, or at an
/// ONNX file's.
struct Start {
  std::string network;
  ImageDescription images;
  bool timm = false;
  /// The ONNX file's network without its head, for pixels.
  Sequential backbone = {};
};

/// A file from --onnx scales its pixels itself. Any other is taken for a classifier of ImageNet.
Start start_of_onnx(const Settings& settings) {
  const auto backbone =
      settings.cut.empty() ? onnx_backbone(settings.from) : onnx_layer(settings.from, settings.cut);
  const std::vector<Input> inputs = backbone.inputs();
  if (inputs.size() != 1 || inputs[0].shape.rank() != 3)
    throw Error(settings.from + ": it must take one input [batch, channels, height, width]");
  const bool is_ours = backbone.metadata().contains("network");
  Start start{"onnx",
              is_ours ? image_description_in(backbone.metadata()) : ImageDescription{.format = imagenet}};
  ImageFormat& format = start.images.format;
  if (inputs[0].shape[1] > 0) format.height = static_cast<int>(inputs[0].shape[1]);
  if (inputs[0].shape[2] > 0) format.width = static_cast<int>(inputs[0].shape[2]);
  if (!is_ours) start.backbone.add(scale_pixels(format));
  start.backbone.add(named("backbone", backbone)).add(flatten());
  return start;
}

Start start_of(const Settings& settings) {
  if (settings.from.empty()) return {settings.model, {.format = {.height = 64, .width = 64}}};
  if (is_onnx(settings.from)) return start_of_onnx(settings);
  const std::string network = network_in(settings.from);
  if (network.empty()) return {"resnet18", {.format = imagenet}, true};
  return {network, read_image_description(settings.from)};
}

void load_start(Model& model, const std::string& file, const Start& start, const ImageDescription& images) {
  const auto without_head = [](const std::string& key) { return key.starts_with("fc.") ? "" : key; };
  if (start.timm) {
    networks::load_timm_resnet18(model, file);
  } else {
    model.load(file,
               start.images.classes == images.classes ? LoadOptions{} : LoadOptions{true, without_head});
  }
  describe_images(model, images);  // loading may have brought the earlier size
}

/// The folder's own held-out set, or a fifth of its images, the same for every seed. Leaves that set's files.
TrainAndTest hold_out(ImageFolder& folder) {
  std::vector<std::filesystem::path>& files = folder.files;
  if (folder.test || folder.validation) {
    const Dataset& held = folder.test ? *folder.test : *folder.validation;
    files.erase(files.begin(), files.end() - held.size());
    return {folder.train, held};
  }
  std::vector<std::int64_t> rows(files.size());
  std::iota(rows.begin(), rows.end(), 0);
  rows = Dataset(Tensor({std::ssize(rows)}, rows)).split(0.2).test.fields()[0].to_vector<std::int64_t>();
  for (std::size_t i = 0; i < rows.size(); ++i) files[i] = files[rows[i]];
  files.resize(rows.size());
  return folder.train.split(0.2);
}

void train(Settings settings) {
  if (settings.data.empty()) throw Error("name a folder of images with --data, or see --help");
  std::future<ModelOptions> options = support::start_device(settings);
  const Start start = start_of(settings);
  settings.model = start.network;
  ImageFormat format = start.images.format;
  if (settings.size > 0) format.height = format.width = static_cast<int>(settings.size);

  // A run that began with another JPEG decoder keeps it.
  if (std::filesystem::exists(settings.checkpoint))
    format.stb_jpeg = read_image_description(settings.checkpoint).format.stb_jpeg;

  ImageFolder folder = read_image_folder(
      settings.data,
      {.format = format, .skip_unreadable = settings.skip_unreadable, .memory = settings.memory << 20});
  for (const std::string& reason : folder.skipped) fmt::print("skipped {}\n", reason);
  if (folder.description.classes.size() < 2) throw Error(settings.data + ": it needs two classes or more");
  const TrainAndTest data = hold_out(folder);
  Model model = build(start.network, folder.description, options.get(), start.backbone);
  if (!settings.from.empty() && !is_onnx(settings.from))
    load_start(model, settings.from, start, folder.description);

  FitOptions run = support::resumable(settings, {.epochs = static_cast<int>(settings.epochs),
                                                 .batch = settings.batch,
                                                 .validation = folder.validation.value_or(data.test),
                                                 .augment = {random_crop(format.height / 8)}});
  if (!settings.no_flip) run.augment.push_back(random_flip());
  support::begin_run(settings, model, data);
  const std::int64_t steps = settings.epochs * ((data.train.size() + settings.batch - 1) / settings.batch);
  // Most ONNX files have their batch norms folded away, and a network without them needs a lower rate.
  const bool has_batch_norm = std::ranges::any_of(
      model.state(), [](const NamedVariable& named) { return named.path.ends_with("running_mean"); });
  const double rate = settings.from.empty() ? 3e-3 : has_batch_norm ? 1e-3 : 1e-4;
  const AdamW adam{.rate = rate, .weight_decay = 0.05, .schedule = warmup_decay(steps)};
  const std::vector<Epoch> history = fit(model, data.train, cross_entropy(), adam, run);
  support::leave_if_interrupted(settings);

  const Assessment held_out = assess(model, data.test, cross_entropy(), {.batch = settings.batch});
  support::end_run(settings, model, history, held_out.metrics);
  if (settings.report.empty()) return;
  write_report(
      settings.report, history, held_out,
      {.title = settings.data, .classes = folder.description.classes, .describe = [&](std::int64_t sample) {
         return folder.files[sample].lexically_relative(settings.data).string();
       }});
}

}  // namespace

int main(int argc, char** argv) {
  Settings settings{{.model = "small", .epochs = 15, .batch = 64}};
  support::Flags flags(
      "Trains a classifier on the images in a folder for each class (--data), or classifies "
      "photos with one (--load FILE --classify PHOTO...).");
  support::add_flags(flags, settings, {"small", "resnet18"});
  flags.path("--from", settings.from,
             "Fine-tune a file from --save, timm's ResNet-18 or an ONNX file; it decides the network");
  flags.text("--cut", settings.cut,
             "The ONNX value that the new head takes; by default the old head's input");
  flags.number("--size", settings.size, "The side that images are given: 64, or that of --from", 16, 1024);
  flags.number("--memory", settings.memory, "Read from disk a set that takes more MiB than this", 0);
  flags.toggle("--skip-unreadable", settings.skip_unreadable, "Leave out the files that can't be decoded");
  flags.toggle("--no-flip", settings.no_flip, "Don't train on mirror images, as for digits or signs");
  flags.path("--load", settings.load, "A file from --save or --onnx, to classify with");
  flags.toggle("--classify", settings.classify, "Classify photos instead of training");
  flags.texts("PHOTO", settings.photos, "The files to classify");
  return flags.run(argc, argv, [&] {
    settings.classify || !settings.load.empty() || !settings.photos.empty() ? classify(settings)
                                                                            : train(settings);
  });
}
