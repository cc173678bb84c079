#define STB_IMAGE_WRITE_STATIC
#define STB_IMAGE_WRITE_IMPLEMENTATION
#pragma GCC diagnostic ignored "-Wunused-function"
#include <stb/stb_image_write.h>

#include <numeric>
#include <random>

#include "tests/data/image_bytes.hpp"
#include "tests/support.hpp"

namespace lamina::test::images_test {
namespace {

namespace fs = std::filesystem;
using namespace std::string_literals;
using Names = std::vector<std::string>;

std::string grey_jpeg(int width, int height, const std::vector<std::uint8_t>& levels,
                      const std::string& segments = "") {
  std::string file;
  const auto append = [](void* to, void* data, int size) {
    static_cast<std::string*>(to)->append(static_cast<char*>(data), size);
  };
  stbi_write_jpg_to_func(append, &file, width, height, 1, levels.data(), 100);
  return file.insert(2, segments);
}

std::string app1(const std::string& data) { return "\xff\xe1" + high_first(data.size() + 2, 2) + data; }

/// A TIFF structure with one tag, in either byte order.
std::string exif(char orientation, bool high = true) {
  return high ? "MM\0*\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0"s + orientation + std::string(6, '\0')
              : "II*\0\x08\0\0\0\x01\0\x12\x01\x03\0\x01\0\0\0"s + orientation + std::string(7, '\0');
}

Tensor decode(const std::string& file, const ImageFormat& format = {1, 1, 1}) {
  return decode_image(std::as_bytes(std::span(file)), format);
}

std::string dot(int level) { return png(1, 1, Colour::grey, {level}); }

ImageFolder read_dots(const fs::path& folder, ImageFolderOptions options = {}) {
  options.format = {1, 1, 1};
  options.progress = false;
  return read_image_folder(folder, options);
}

testing::AssertionResult holds(const Dataset& set, const std::vector<double>& levels,
                               const std::vector<double>& labels) {
  const std::vector<Tensor> fields = set.read(0, set.size());
  const testing::AssertionResult images = same(fields[0], tensor_of({std::ssize(levels), 1, 1, 1}, levels));
  return images ? same(fields[1], list_of(labels)) : images;
}

TEST(Images, AreResizedAndCroppedAsPillowDoes) {
  const auto expected = read_safetensors("tests/data/fixtures/resized.safetensors").tensors;
  const std::vector<int> cases = expected.at("cases").to_vector<int>();
  for (std::size_t i = 0; i < cases.size() / 4; ++i) {
    for (const std::string kind : {"bilinear", "bicubic", "grey"}) {
      const int side = cases[4 * i + 2];
      const ImageFormat format{kind == "grey" ? 1 : 3, side, side, cases[4 * i + 3] / 100.0,
                               kind == "bicubic"};
      const std::string name = std::to_string(i) + ".";
      EXPECT_TRUE(same(prepare_image(expected.at(name + "pixels"), format), expected.at(name + kind)))
          << name << kind;
    }
  }
}

TEST(Images, OfOneColourKeepItAtAnySize) {
  std::mt19937 random(1);
  const auto side = [&] { return static_cast<int>(1 + random() % (random() % 2 == 0 ? 4 : 60)); };
  for (int level = 0; level < 256; level += 3) {
    const ImageFormat format{3, side(), side(), side() / 60.0, level % 2 == 0};
    EXPECT_TRUE(same(prepare_image(Tensor::full({side(), side()}, level, DType::u8), format),
                     Tensor::full(format.shape().inserted(0, 1), level)));
  }
}

TEST(Images, AreTurnedUpright) {
  const std::vector<std::vector<double>> upright{
      {0, 1, 2, 3, 4, 5, 6, 7}, {3, 2, 1, 0, 7, 6, 5, 4}, {7, 6, 5, 4, 3, 2, 1, 0}, {4, 5, 6, 7, 0, 1, 2, 3},
      {0, 4, 1, 5, 2, 6, 3, 7}, {4, 0, 5, 1, 6, 2, 7, 3}, {7, 3, 6, 2, 5, 1, 4, 0}, {3, 7, 2, 6, 1, 5, 0, 4}};
  for (char code = 0; code <= 9; ++code) {
    const int valid = code >= 1 && code <= 8 ? code : 1;
    const ImageFormat format{1, valid > 4 ? 4 : 2, valid > 4 ? 2 : 4};
    std::vector<double> levels = upright[valid - 1];
    const Shape shape = format.shape().inserted(0, 1);
    EXPECT_TRUE(
        same(decode(png(4, 2, Colour::grey, {0, 1, 2, 3, 4, 5, 6, 7}, chunk("eXIf", exif(code))), format),
             tensor_of(shape, levels)));
    for (double& level : levels) level *= 30;
    const std::string segments = app1("an editor's notes") + app1("Exif\0\0"s + exif(code, code % 2 == 0));
    // JPEG moves a level by up to 3.
    EXPECT_TRUE(near(decode(grey_jpeg(4, 2, {0, 30, 60, 90, 120, 150, 180, 210}, segments), format),
                     tensor_of(shape, levels), 3.0 / 210));
  }
}

TEST(Images, OfEveryKindGiveTheChannelsAskedFor) {
  const TemporaryFolder folder;
  const std::string palette = chunk("PLTE", "\1\2\3\xc8\x64\x32");
  write_file(folder / "a/0.png", dot(70));
  write_file(folder / "a/1.PNG", png(1, 1, Colour::palette, {1}, palette));
  write_file(folder / "a/2.png", png(1, 1, Colour::palette, {0}, palette + chunk("tRNS", "\0"s)));
  write_file(folder / "a/3.PNG", png(1, 1, Colour::rgba, {200, 100, 50, 51}));
  write_file(folder / "a/4.png", png(1, 1, Colour::grey_alpha, {0, 102}));
  write_file(folder / "a/5.png", png(1, 1, Colour::rgb, {1, 2, 3}, chunk("tRNS", "\0\1\0\2\0\3"s)));
  const auto read = [&](const ImageFormat& format) {
    return read_image_folder(folder.path(), {.format = format, .progress = false}).train.fields()[0];
  };
  EXPECT_TRUE(same(read({3, 1, 1}), tensor_of({6, 3, 1, 1}, {70, 70, 70, 200, 100, 50, 255, 255, 255, 244,
                                                             224, 214, 153, 153, 153, 255, 255, 255})));
  EXPECT_TRUE(same(read({.channels = 1, .height = 1, .width = 1, .background = 0}),
                   tensor_of({6, 1, 1, 1}, {70, 124, 0, 25, 0, 0})));
}

TEST(Images, OfEveryFormatHavePillowsPixels) {
  auto images = saved_images();
  ASSERT_EQ(images.size(), 15);
  for (const std::string name : {"jpeg", "jpeg_progressive"}) {
    const auto& [file, pixels] = images[name];
    images[name + " without its end"] = {file.substr(0, file.size() - 2), pixels};
  }
  for (const auto& [name, image] : images) {
    const Shape& shape = image.pixels.shape();
    EXPECT_TRUE(
        same(decode(image.file, {3, static_cast<int>(shape[2]), static_cast<int>(shape[3])}), image.pixels))
        << name;
  }
}

TEST(ImageFolder, TakesEveryFormatUnderAnyImagesName) {
  const TemporaryFolder folder;
  const auto images = saved_images();
  for (const auto& [name, format] :
       {std::pair{"1.jpg", "bmp"}, {"2.BMP", "gif"}, {"3.gif", "webp"}, {"4.webp", "jpeg"}})
    write_file(folder / "a" / name, images.at(format).file);
  const Dataset read = read_image_folder(folder.path(), {.format = {3, 17, 19}, .progress = false}).train;
  for (int row = 0; const char* format : {"bmp", "gif", "webp", "jpeg"})
    EXPECT_TRUE(same(read.read(row++, 1)[0], images.at(format).pixels)) << format;
}

TEST(Images, OfSixteenBitsKeepTheirHighByte) {
  EXPECT_TRUE(same(decode(png(4, 1, Colour::grey, {0, 255, 256, 65535}, "", 16), {1, 1, 4}),
                   tensor_of({1, 1, 1, 4}, {0, 0, 1, 255})));
}

TEST(Images, ThatAreDamagedOrTooLargeAreRefused) {
  const auto refused = [](const std::string& file, const std::string& why) {
    return throws([&] { decode(file); }, {why});
  };
  const std::string jpeg = grey_jpeg(2, 1, {10, 200});
  // A JPEG is whole without its last two bytes, the end marker.
  for (const std::string& file : {jpeg.substr(0, jpeg.size() - 2), dot(1)}) {
    for (std::size_t size = 0; size < file.size(); ++size)
      EXPECT_TRUE(refused(file.substr(0, size), "image")) << size;
  }
  const auto saved = saved_images();
  for (const auto& [name, image] : saved) {
    for (std::size_t size = 0; size + 4 < image.file.size() && name != "gif_animated"; size += 7)
      EXPECT_TRUE(refused(image.file.substr(0, size), "image")) << name << " cut to " << size;
  }
  const auto with = [&](const std::string& name, std::size_t at, const std::string& bytes) {
    return std::string(saved.at(name).file).replace(at, bytes.size(), bytes);
  };
  EXPECT_TRUE(refused(with("bmp", 18, "\0\x20\0\0\0\x20\0\0"s), "can't hold 8192 by 8192"));
  EXPECT_TRUE(refused(with("gif", 6, "\0\x20\0\x20"s), "can't hold 8192 by 8192"));
  EXPECT_TRUE(refused(with("webp", 26, "\xff\x3f\xff\x3f"), "134217728 pixels"));
  EXPECT_TRUE(refused(dot(1).replace(43, 1, "x"), "checksum"));
  EXPECT_TRUE(refused(std::string(jpeg).replace(jpeg.find("\xff\xc4") + 19, 2, "\xff\xff"), "Huffman"));
  EXPECT_TRUE(refused(std::string(jpeg).replace(jpeg.find("\xff\xc0") + 5, 4, "\x20\x01\x20\x01"),
                      "can't hold 8193 by 8193"));
  EXPECT_TRUE(refused(png_of_rows(16384, 8193, Colour::grey, "a"), "134217728 pixels"));
  EXPECT_TRUE(refused(png_of_rows(1, 1, Colour::grey, std::string(4 << 20, '\0')), "damaged"));
  EXPECT_TRUE(
      throws([] { prepare_image(Tensor::full({3, 8, 8}, 0, DType::u8), {}); }, {"[height, width, 1 to 4]"}));
  EXPECT_TRUE(throws([] { prepare_image(Tensor::full({0, 8}, 0, DType::u8), {}); }, {"0 high"}));
  for (const ImageFormat& format : std::vector<ImageFormat>{
           {2}, {3, 0}, {.crop = 0}, {.background = 256}, {.mean = {0, 0}}, {.deviation = {0}}})
    EXPECT_TRUE(throws([&] { decode(dot(1), format); }, {"image format"}));
}

TEST(ImageFolder, IgnoresLitter) {
  const TemporaryFolder folder;
  write_file(folder / "dog/a.png", dot(3));
  write_file(folder / "cat/more/a.png", dot(2));
  write_file(folder / "cat/z.png", png(5, 3, Colour::grey, std::vector(15, 1)));
  for (const char* litter : {".DS_Store", "README", "cover.png", ".ipynb_checkpoints/a.png",
                             "__MACOSX/cat/a.jpg", "cat/._a.jpg", "cat/Thumbs.db"})
    write_file(folder / litter, "litter");
  const ImageFolder read = read_dots(folder.path());
  EXPECT_EQ(read.description.classes, (Names{"cat", "dog"}));
  EXPECT_TRUE(holds(read.train, {1, 2, 3}, {0, 0, 1}));
  EXPECT_EQ(read.files[1], folder / "cat/more/a.png");
  EXPECT_FALSE(read.validation || read.test);
  EXPECT_TRUE(
      holds(read_dots(folder.path(), {.classes = {"ant", "dog", "cat"}}).train, {1, 2, 3}, {2, 2, 1}));
}

TEST(ImageFolder, NumbersEverySplitByTheTrainingSet) {
  for (const Names& splits :
       {Names{"train", "val", "test"}, Names{"pets/Training", "pets/Validation", "pets/Testing"},
        Names{"seg_train/seg_train", "seg_valid", "seg_test/seg_test"}}) {
    const TemporaryFolder folder;
    write_file(folder / splits[0] / "cat/a.png", dot(1));
    write_file(folder / splits[0] / "dog/a.png", dot(2));
    write_file(folder / splits[1] / "cat/a.png", dot(3));
    write_file(folder / splits[2] / "dog/more/a.png", dot(4));
    const ImageFolder read = read_dots(folder.path());
    EXPECT_TRUE(holds(read.train, {1, 2}, {0, 1}));
    EXPECT_TRUE(holds(read.validation.value(), {3}, {0}));
    EXPECT_TRUE(holds(read.test.value(), {4}, {1}));
    write_file(folder / splits[2] / "eel/a.png", dot(5));
    EXPECT_TRUE(throws([&] { read_dots(folder.path()); }, {"eel", "no such class"}));
  }
}

TEST(ImageFolder, TellsSplitsFromClasses) {
  const TemporaryFolder folder;
  for (const char* name : {"a/car/1.png", "a/train/1.png", "b/train/cat/1.png", "b/test/1.png",
                           "c/eye_test/1.png", "c/ear_test/1.png"})
    write_file(folder / name, dot(1));
  EXPECT_EQ(read_dots(folder / "a").description.classes, (Names{"car", "train"}));
  EXPECT_EQ(read_dots(folder / "b").description.classes, Names{"cat"});
  EXPECT_FALSE(read_dots(folder / "b").test);
  EXPECT_EQ(read_dots(folder / "c").description.classes, (Names{"ear_test", "eye_test"}));
  EXPECT_TRUE(throws([&] { read_dots(folder / "a/car"); }, {"a/car", "a folder of images for each class"}));
  EXPECT_TRUE(throws([&] { read_dots(folder / "absent"); }, {"absent", "can't list"}));
  fs::create_directory(folder / "a/bus");
  EXPECT_TRUE(throws([&] { read_dots(folder / "a"); }, {"a/bus", "no images"}));
  fs::create_directory_symlink(".", folder / "a/bus/loop");
  EXPECT_TRUE(throws([&] { read_dots(folder / "a"); }, {"looping"}));
}

TEST(ImageFolder, NamesOrSkipsABadFileInMemoryAndOnDisk) {
  const TemporaryFolder folder;
  write_file(folder / "cat/a.png", dot(1));
  write_file(folder / "cat/b.jpg", "<html>Not found");
  write_file(folder / "dog/c.png", "");
  write_file(folder / "dog/d.png", dot(2));
  for (const std::int64_t memory : {4, 3}) {
    EXPECT_TRUE(
        throws([&] { read_dots(folder.path(), {.memory = memory}); }, {"cat/b.jpg", "not a JPEG", "<html>"}));
    const ImageFolder read = read_dots(folder.path(), {.skip_unreadable = true, .memory = memory});
    EXPECT_TRUE(holds(read.train, {1, 2}, {0, 1}));
    EXPECT_EQ(read.files, (std::vector{folder / "cat/a.png", folder / "dog/d.png"}));
    ASSERT_EQ(read.skipped.size(), 2);
    EXPECT_NE(read.skipped[1].find("dog/c.png"), std::string::npos);
    // Only a set that stays on disk sees a later change.
    write_file(folder / "cat/a.png", dot(9));
    EXPECT_TRUE(holds(read.train, {memory == 3 ? 9.0 : 1.0, 2}, {0, 1}));
    write_file(folder / "cat/a.png", dot(1));
  }
}

DEVICE_TEST(ImageDescription, RepeatsAPredictionFromTheFileAlone) {
  const TemporaryFolder folder;
  const std::string file = png(2, 1, Colour::rgba, {255, 0, 51, 255, 9, 9, 9, 0});
  write_file(folder / "pets/Kätzchen \"1\"/a.png", file);
  const ImageFormat format{3, 1, 2, 0.9, true, 102, {0.1, 0.2, 0.3}, {0.5}};
  const ImageFolder pets = read_image_folder(folder / "pets", {.format = format, .progress = false});
  const auto build = [&](const ImageFormat& of) {
    return Model(input(of.shape()) | scale_pixels(of) | flatten(), {.device = device});
  };
  Model model = build(format);
  describe_images(model, pets.description);
  model.save(folder / "model");

  const ImageDescription saved = read_image_description(folder / "model");
  EXPECT_EQ(saved.classes, Names{"Kätzchen \"1\""});
  EXPECT_TRUE(saved.format.crop == 0.9 && saved.format.bicubic);
  const Model again = build(saved.format);
  const Tensor pixels = tensor_of({1, 2, 4}, {255, 0, 51, 255, 9, 9, 9, 0}, DType::u8).to(device);
  for (const Tensor& image : {pets.train.fields()[0], read_image(pets.files[0], saved.format),
                              decode(file, saved.format), prepare_image(pixels, saved.format)})
    EXPECT_TRUE(near(again.predict(image), tensor_of({1, 6}, {1.8, 0.6, -0.4, 0.4, -0.2, 0.2}), 1e-6));
  EXPECT_TRUE(throws([&] { describe_images(model, {{"K\xe4tzchen"}}); }, {"tzchen", "UTF-8"}));
}

TEST(ImageDescription, OfEveryVersionOpensForGood) {
  const TemporaryFolder folder;
  const auto read = [&](const std::string& text, const std::string& key = "lamina.images") {
    write_safetensors(folder / "model", {.metadata = {{key, text}}});
    return read_image_description(folder / "model");
  };
  const ImageDescription first =
      read(R"({"background":7,"bicubic":true,"channels":1,"classes":["a","b"],"crop":0.875,)"
           R"("deviation":[0.25],"height":20,"mean":[0.75],"version":1,"width":30})");
  EXPECT_EQ(first.classes, (Names{"a", "b"}));
  EXPECT_EQ(first.format.shape(), (Shape{1, 20, 30}));
  EXPECT_TRUE(first.format.crop == 0.875 && first.format.bicubic && first.format.background == 7);
  EXPECT_TRUE(first.format.mean == std::vector{0.75} && first.format.deviation == std::vector{0.25});

  // The sums of a JPEG's levels, from stb_image in release 0.1.0 and from Pillow.
  for (const auto& [version, sum] : {std::pair{"1", 124097}, {"2", 124075}}) {
    const std::string text = R"({"background":255,"bicubic":false,"channels":3,"classes":["a"],"crop":1.0,)"
                             R"("deviation":[0.5],"height":17,"mean":[0.5],"version":)"s +
                             version + R"(,"width":19})";
    const ImageDescription description = read(text);
    const auto levels = decode(saved_images().at("jpeg").file, description.format).to_vector<int>();
    EXPECT_EQ(std::accumulate(levels.begin(), levels.end(), 0), sum) << version;
    Model model(input(1) | identity(), {.device = Device::cpu()});
    describe_images(model, description);
    EXPECT_EQ(model.metadata().at("lamina.images"), text);
  }
  EXPECT_TRUE(throws([&] { read(R"({"version":3})"); }, {"model", "version 3"}));
  EXPECT_TRUE(throws([&] { read(R"({"version":4294967297})"); }, {"damaged", "version is 4294967297"}));
  EXPECT_TRUE(throws([&] { read(R"({"version":1,"classes":[],"channels":1e99})"); }, {"channels is 1e+99"}));
  EXPECT_TRUE(throws([&] { read(R"({"version":1})"); }, {"model", "damaged", "classes"}));
  EXPECT_TRUE(throws([&] { read("", "other"); }, {"model", "no description"}));
}

}  // namespace
}  // namespace lamina::test::images_test
