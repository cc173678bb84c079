#include <algorithm>
#include <cmath>
#include <numbers>
#include <set>

#include "tests/data/image_bytes.hpp"
#include "tests/support.hpp"

namespace lamina::test::masks_test {
namespace {

TEST(Png, IsReadBackAtItsOwnSize) {
  const TemporaryFolder folder;
  const Tensor image = random_integers({3, 5, 7}, 0, 255, 1, DType::u8);
  write_png(folder / "a.png", image);
  write_png(folder / "b.png", read_image(folder / "a.png"));
  EXPECT_TRUE(same(read_image(folder / "b.png"), image.reshape({1, 3, 5, 7})));
  write_png(folder / "a.png", tensor_of({1, 4}, {-1, 0.2, 0.5, 7}));
  const Tensor levels = tensor_of({1, 1, 4}, {0, 51, 128, 255});
  EXPECT_TRUE(same(read_mask(folder / "a.png"), levels));
  EXPECT_TRUE(
      throws([&] { write_png(folder / "a.png", tensor_of({1, 1}, {256}, DType::i32)); }, {"a.png", "256"}));
  EXPECT_TRUE(throws([&] { write_png(folder / "a.png", tensor_of({1, 1}, {NAN})); }, {"nan"}));
  EXPECT_TRUE(throws([&] { write_png(folder / "a.png", Tensor::full({5, 2, 2}, 0)); }, {"[5, 2, 2]"}));
  EXPECT_TRUE(same(read_mask(folder / "a.png"), levels));
}

TEST(Masks, KeepTheirLabels) {
  const TemporaryFolder folder;
  const auto read = [&](const std::string& file, const std::optional<ImageFormat>& format = std::nullopt) {
    return write_file(folder / "mask", file), read_mask(folder / "mask", format);
  };
  const std::string stripes = png(4, 2, Colour::grey, {0, 2, 0, 2, 2, 0, 2, 0});
  EXPECT_TRUE(same(read(stripes, ImageFormat{3, 4, 4}),
                   tensor_of({1, 4, 4}, {2, 2, 0, 0, 2, 2, 0, 0, 0, 0, 2, 2, 0, 0, 2, 2})));
  const std::string colours =
      chunk("PLTE", std::string("\xff\0\0\0\xff\0\0\0\xff", 9)) + chunk("tRNS", "\x10\x20");
  EXPECT_TRUE(same(read(png(3, 1, Colour::palette, {2, 0, 1}, colours)), tensor_of({1, 1, 3}, {2, 0, 1})));
  EXPECT_TRUE(same(read(png(2, 1, Colour::rgba, {7, 7, 7, 255, 9, 9, 9, 0})), tensor_of({1, 1, 2}, {7, 0})));
  EXPECT_TRUE(
      throws([&] { read(png(2, 1, Colour::rgb, {7, 7, 7, 128, 0, 0})); }, {"mask", "(1, 0)", "coloured"}));
  EXPECT_TRUE(throws([&] { read(png(1, 1, Colour::grey, {2}, "", 16)); }, {"16"}));
  EXPECT_TRUE(throws([&] { read("\xff\xd8\xff"); }, {"JPEG"}));
  EXPECT_TRUE(
      throws([&] { read(png(3, 1, Colour::palette, {2, 0, 1}, colours).substr(0, 70)); }, {"damaged"}));
}

TEST(Masks, PairWithImagesByName) {
  const TemporaryFolder folder;
  const auto put = [&](const char* path, int width, int level) {
    write_file(folder / path, png(width, 1, Colour::grey, std::vector(width, level)));
  };
  put("x/b.PNG", 2, 20), put("x/more/a.jpg", 2, 10), put("y/B.png", 2, 2), put("y/more/a_mask.png", 2, 1),
      put("y/spare.png", 1, 0);
  const auto read = [&](const char* images, const char* masks,
                        const std::optional<ImageFormat>& format = std::nullopt) {
    return read_masked_images(folder / images, folder / masks, format).fields();
  };
  EXPECT_TRUE(same(read("x", "y")[1], tensor_of({2, 1, 2}, {2, 2, 1, 1})));
  EXPECT_TRUE(same(read("x", "y", ImageFormat{1, 1, 1})[0], tensor_of({2, 1, 1, 1}, {20, 10})));
  put("both/a.png", 1, 50), put("both/a_mask.png", 1, 3);
  EXPECT_TRUE(same(read("both", "both")[1], tensor_of({1, 1, 1}, {3})));

  put("x/c.png", 3, 0);
  EXPECT_TRUE(throws([&] { read("x", "y"); }, {"c.png", "one mask", "has 0"}));
  put("y/c.png", 2, 0);
  EXPECT_TRUE(throws([&] { read("x", "y", ImageFormat{}); }, {"y/c.png", "2 by 1", "3 by 1"}));
  put("y/c.png", 3, 0);
  EXPECT_TRUE(throws([&] { read("x", "y"); }, {"differ in size", "format"}));
}

Results augmented(Device device, const Augmentation& augmentation, const Tensor& images,
                  const Tensor& masks) {
  const Augmenter augment({augmentation}, 1);
  return Step([&](Value x, Value y) { return augment({x, y}); }, {.device = device})(images, masks);
}

/// Each of `count` images has a channel of its pixels' columns and one of their rows, counted from the
/// centre.
Tensor coordinates(int count, int height, int width) {
  std::vector<float> all;
  for (int plane = 0; plane < 2 * count; ++plane) {
    for (int row = 0; row < height; ++row) {
      for (int column = 0; column < width; ++column)
        all.push_back(plane % 2 == 0 ? column - (width - 1) / 2.0F : row - (height - 1) / 2.0F);
    }
  }
  return {{count, 2, height, width}, all};
}

DEVICE_TEST(Augment, RotationAndScalingMoveImagesAndMasksAlike) {
  constexpr int count = 60, height = 9, width = 13, area = height * width;
  // A label is twice its pixel's number, so a blend would show.
  std::vector<int> numbers(count * std::size_t{area});
  for (int at = 0; at < count * area; ++at) numbers[at] = 2 * (at % area);
  for (const bool turns : {true, false}) {
    const AugmentOptions both{.fields = {0, 1}};
    const Results moved =
        augmented(device, turns ? random_rotation(30, both) : random_scale(0.8, 2, both),
                  coordinates(count, height, width), Tensor({count, height, width}, numbers));
    const std::vector<float> places = moved[0].to_vector<float>();
    const std::vector<int> labels = moved[1].to_vector<int>();
    std::set<double> amounts;
    for (int sample = 0; sample < count; ++sample) {
      // Where the pixels 2 to the right of the centre and 2 below it came from.
      const auto source = [&](int offset, int axis) {
        return places[(2 * sample + axis) * area + area / 2 + offset];
      };
      const double x = source(2, 0), y = source(2, 1);
      EXPECT_NEAR(source(2 * width, 0), -y, 1e-4);
      EXPECT_NEAR(source(2 * width, 1), x, 1e-4);
      EXPECT_NEAR(turns ? std::hypot(x, y) : y, turns ? 2 : 0, 1e-4);
      amounts.insert(turns ? std::atan2(y, x) * 180 / std::numbers::pi : 2 / x);
      EXPECT_EQ(labels[sample * area + area / 2 + 2],
                2 * (area / 2 + std::lround(y) * width + std::lround(x)));
    }
    EXPECT_NEAR(*amounts.begin(), turns ? -27 : 0.86, turns ? 3 : 0.06);
    EXPECT_NEAR(*amounts.rbegin(), turns ? 27 : 1.94, turns ? 3 : 0.06);
    EXPECT_TRUE(std::ranges::all_of(labels, [](int label) { return label % 2 == 0; }));
  }
}

DEVICE_TEST(Augment, ReflectedCropsRepeatNoEdge) {
  std::vector<double> numbers(480);
  for (int at = 0; at < std::ssize(numbers); ++at) numbers[at] = 1 + at % 4;
  const Tensor rows = tensor_of({40, 3, 4}, numbers, DType::u8);
  const Results cropped = augmented(device, random_crop(2, {.fields = {0, 1}, .reflect = true}), rows, rows);
  EXPECT_TRUE(same(cropped[0], cropped[1]));
  std::set<std::vector<int>> found;
  const std::vector<int> all = cropped[0].to_vector<int>();
  for (auto row = all.begin(); row != all.end(); row += 4) found.emplace(row, row + 4);
  EXPECT_EQ(found, (std::set<std::vector<int>>{
                       {3, 2, 1, 2}, {2, 1, 2, 3}, {1, 2, 3, 4}, {2, 3, 4, 3}, {3, 4, 3, 2}}));
  EXPECT_TRUE(
      throws([&] { augmented(device, random_crop(3, {.reflect = true}), rows, rows); }, {"reflected by 3"}));
}

DEVICE_TEST(Augment, ColorJitterChangesOneQualityAtATime) {
  // An orange pixel, whose grey is 0.5218, and a black one.
  std::vector<double> pixels;
  for (int sample = 0; sample < 50; ++sample) pixels.insert(pixels.end(), {0.8, 0, 0.45, 0, 0.162, 0});
  const double grey = 0.299 * 0.8 + 0.587 * 0.45 + 0.114 * 0.162;
  const auto jittered = [&](const JitterOptions& jitter) {
    return augmented(device, color_jitter(jitter), tensor_of({50, 3, 1, 2}, pixels),
                     list_of(std::vector<double>(50)))[0]
        .to_vector<double>();
  };
  for (const auto& [jitter, base] : {std::pair<JitterOptions, double>{{.brightness = 0.5}, 0},
                                     {{.contrast = 0.5}, grey / 2},
                                     {{.saturation = 0.5}, grey}}) {
    const std::vector<double> found = jittered(jitter);
    std::set<double> factors;
    for (int at = 0; at < 300; at += 6) {
      const double factor = *factors.insert((found[at] - base) / (0.8 - base)).first;
      for (const int channel : {2, 4})
        EXPECT_NEAR(found[at + channel], base + factor * (pixels[channel] - base), 1e-6);
    }
    EXPECT_NEAR(*factors.begin(), 0.55, 0.05);
    EXPECT_NEAR(*factors.rbegin(), 1.45, 0.05);
  }
  // A twentieth of a circle is 0.3 of the way from red to yellow, which moves only the green.
  const std::vector<double> turned = jittered({.hue = 0.05});
  std::set<double> greens;
  for (int at = 0; at < 300; at += 6) {
    EXPECT_TRUE(near(list_of({turned[at], turned[at + 1], turned[at + 4]}), list_of({0.8, 0, 0.162})));
    greens.insert((turned[at + 2] - 0.45) / (0.8 - 0.162));
  }
  EXPECT_NEAR(*greens.begin(), -0.27, 0.03);
  EXPECT_NEAR(*greens.rbegin(), 0.27, 0.03);
  const Tensor bright = Tensor::full({50, 1, 1, 1}, 200, DType::u8);
  const std::vector<int> bytes =
      augmented(device, color_jitter({.brightness = 0.5}), bright, bright)[0].to_vector<int>();
  EXPECT_GE(std::ranges::min(bytes), 100);
  EXPECT_EQ(std::ranges::max(bytes), 255);
}

}  // namespace
}  // namespace lamina::test::masks_test
