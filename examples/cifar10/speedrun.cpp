// A race to 94% on CIFAR-10. The network is that of Keller Jordan's airbench. SiLU, the jitter and the second
// look at doubtful images come from Hiverge, and the small images in early epochs from Fulcrum.

#include "examples/cifar10/speedrun.hpp"

#include <Eigen/Eigenvalues>

#include <chrono>
#include <cmath>
#include <numeric>

#include <lamina/lamina.hpp>

namespace speedrun {
namespace {

using namespace lamina;

/// So much of the training is over when the images stop having this side.
struct Stage {
  double until;
  int side;

  std::int64_t end(std::int64_t steps) const { return static_cast<std::int64_t>(std::ceil(until * steps)); }
};
constexpr std::array stages{Stage{0.2, 24}, Stage{0.65, 28}, Stage{1, 32}};

Value standardised(Value bytes) { return normalize(bytes, {125.3, 123.0, 113.9}, {63.0, 62.1, 66.7}); }

auto block(std::int64_t width) {
  const auto convolve = conv2d(width, 3, {.padding = 1, .bias = false});
  const auto activate = batch_norm({.epsilon = 1e-12, .momentum = 0.6}) | silu();
  return convolve | max_pool2d(2) | activate | convolve | activate;  // NOLINT(misc-redundant-expression)
}

/// It scales images to the `side` that is set while a step is traced.
auto network(const std::shared_ptr<int>& side) {
  const auto shrink = [=](Scope& self, Value x) {
    return *side == 32 ? x : upsample_to(*side, {.mode = Interpolation::linear})(self, x);
  };
  // The whitening's bias trains only in the first stage.
  const auto cut = as_layer([=](Value x) { return *side == stages[0].side ? x : detach(x); });
  return input(3, 32, 32) | shrink | named("whiten", conv2d(24, 2)) | cut | silu() | block(64) | block(256) |
         block(256) | global_max_pool() | named("head", linear(10, {.bias = false})) |
         as_layer([](Value x) { return x / 256; });
}

bool is_filter(const NamedVariable& parameter) {
  return parameter.variable.shape().rank() == 4 && parameter.path != "whiten.weight";
}

/// The first filters, one for each channel of the input, pass that channel on. The others are random.
Tensor partly_identity(const Shape& shape, std::uint64_t seed) {
  const std::int64_t fan_in = shape.erased(0).size();
  std::vector<double> filters =
      uniform(-1 / std::sqrt(fan_in), 1 / std::sqrt(fan_in))(shape, seed).to_vector<double>();
  std::copy_n(dirac()(shape, seed).to_vector<double>().begin(), shape[1] * fan_in, filters.begin());
  return {shape, filters};
}

/// [12, 12], over all patches of 2x2 pixels.
Value second_moments(Value images) {
  std::vector<Value> corners;
  for (const int row : {0, 1}) {
    for (const int column : {0, 1})
      corners.push_back(slice(slice(images, 2, row, row + 31), 3, column, column + 31));
  }
  const Value patches = reshape(permute(stack(corners, 4), {0, 2, 3, 1, 4}), {-1, 12});
  return matmul(transpose(patches, 0, 1), patches) / patches.shape()[0];
}

/// The patches' principal directions at unit variance, with both signs.
Tensor whitening_filters(const Tensor& moments) {
  using Square = Eigen::Matrix<double, 12, 12>;
  const Eigen::SelfAdjointEigenSolver<Square> solver(Square(moments.to_vector<double>().data()));
  const Square scaled =
      solver.eigenvectors() * (solver.eigenvalues().array() + 5e-4).rsqrt().matrix().asDiagonal();
  std::vector<double> filters(scaled.data(), scaled.data() + scaled.size());
  for (const double weight : scaled.reshaped()) filters.push_back(-weight);
  return {Shape{24, 3, 2, 2}, filters};
}

/// Standardises the images, and changes their brightness and contrast by up to 14%.
void jitter(std::vector<Value>& fields, SampleRandom& random) {
  const Value brightness = 0.28 * random.uniform({1, 1, 1}) - 0.14;
  fields[0] = (standardised(fields[0]) + brightness) * (0.86 + 0.28 * random.uniform({1, 1, 1}));
}

Optimizer optimizer_of(const Model& model, std::int64_t steps) {
  const auto sgd = [](double rate, std::int64_t until) {
    return Sgd{rate, /*momentum=*/0.85, /*weight_decay=*/0.0015 / rate, /*nesterov=*/true,
               warmup_decay(until, 0)};
  };
  const Muon muon{
      .rate = 0.2, .weight_decay = 0, .momentum = 0.6, .iterations = 3, .schedule = warmup_decay(steps, 0)};
  const auto filters = [](const std::string& path, const Variable& weight) {
    return is_filter({path, weight});
  };
  return {sgd(0.05, steps),
          model,
          {.groups = {{.prefix = "whiten", .rule = sgd(0.05, stages[0].end(steps))},
                      {.prefix = "head", .rule = sgd(0.55, steps)},
                      {.where = filters, .rule = muon}}}};
}

/// Averages over the image and its mirror: half as they are, and half moved by a pixel along the diagonal.
Value six_views(const Model& model, Value images) {
  const auto mirrored = [&](Value x) { return model(x, Mode::eval) + model(flip(x, 3), Mode::eval); };
  const auto moved = [&](int by) {
    const Value reflected = 31 - abs(31 - abs(arange(32) + by));
    return mirrored(index_select(index_select(images, 2, reflected), 3, reflected));
  };
  return 2 * mirrored(images) + moved(-1) + moved(1);
}

/// The class of each image. Only the least certain quarter get more than one look.
Value classify(const Model& model, Value images) {
  const Value logits = model(images, Mode::eval);
  const Value doubtful = topk(-amax(softmax(logits, 1), 1), (images.shape()[0] + 3) / 4).indices;
  return scatter(argmax(logits, 1), 0, doubtful,
                 argmax(six_views(model, index_select(images, 0, doubtful)), 1));
}

}  // namespace

Run run(const TrainAndTest& data, const ModelOptions& options, std::int64_t epochs, std::int64_t batch) {
  const auto side = std::make_shared<int>(32);
  Model model(network(side), options);
  model.initialize(is_filter, partly_identity);
  model.initialize("head", uniform(-std::sqrt(3), std::sqrt(3)));
  model.freeze([](const NamedVariable& own) {
    return own.path == "whiten.weight" || (own.path.ends_with("weight") && own.variable.shape().rank() == 1);
  });

  const Device device = model.device();
  const std::uint64_t seed = options.seed.value_or(0);
  const std::int64_t count = data.train.size();
  const Dataset train(data.train.fields()[0].to(device), data.train.fields()[1].to(device),
                      uniform(0, 1)({count}, seed));
  Batches sample(train, {.batch = 5000, .shuffle = false, .device = device});
  Step moments([&] { return second_moments(standardised(sample.next()[0])); });

  batch = std::min(batch, count);
  const std::int64_t steps = epochs * count / batch;
  Batches batches(train, {.batch = batch, .seed = seed, .device = device});
  const Augmenter augment({random_crop(2, {.reflect = true}), jitter}, seed);
  Optimizer optimizer = optimizer_of(model, steps);
  const auto learn = [&] {
    const Value epoch = floor_divide(batches.state()[1].variable + arange(batch), count);
    const std::vector<Value> fields = augment(batches.next());
    // A coin decides once whether an image starts mirrored. Then all images turn over in each epoch.
    const Value mirrors = reshape((fields[2] < 0.5) == (epoch % 2 == 0), {-1, 1, 1, 1});
    const Value logits = model(where(mirrors, flip(fields[0], 3), fields[0]));
    optimizer.minimize(
        cross_entropy(logits, fields[1], {.label_smoothing = 0.1, .reduction = Reduction::sum}));
    for (const auto& [path, weight] : model.parameters()) {
      if (is_filter({path, weight})) weight.assign(weight * (std::sqrt(weight.shape()[0]) / norm(weight)));
    }
  };
  std::vector<std::pair<Step, std::int64_t>> training;
  for (std::int64_t done = 0; const Stage& stage : stages) {
    const std::int64_t end = stage.end(steps);
    if (end > done) training.emplace_back(Step([&, stage] { *side = stage.side, learn(); }), end - done);
    done = end;
  }

  Batches tests(data.test, {.batch = std::gcd(data.test.size(), 2000), .shuffle = false, .device = device});
  const Variable hits(0.0);
  Step test([&] {
    *side = 32;
    const std::vector<Value> fields = tests.next();
    hits.assign(hits + sum(classify(model, standardised(fields[0])) == fields[1]));
  });

  // Profiling compiles a step and warms the device up, but leaves every variable as it was.
  for (auto& [step, turns] : training) step.profile();
  moments.profile(), test.profile();
  device.synchronize();

  const auto start = std::chrono::steady_clock::now();
  model.parameter("whiten.weight").set(whitening_filters(moments()));
  for (auto& [step, turns] : training) step.repeat(turns);
  test.repeat(tests.size());
  const double accuracy = hits.item() / static_cast<double>(data.test.size());
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
  return {std::move(model), accuracy, elapsed.count()};
}

}  // namespace speedrun
