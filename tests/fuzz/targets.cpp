#include "tests/fuzz/targets.hpp"

#define STB_IMAGE_WRITE_IMPLEMENTATION
#define STB_IMAGE_WRITE_STATIC
#pragma GCC diagnostic ignored "-Wunused-function"
#include <stb/stb_image_write.h>

#include "framework/graph/trace.hpp"
#include "tests/data/idx_bytes.hpp"
#include "tests/data/image_bytes.hpp"
#include "tests/files/fixture_values.hpp"

namespace lamina::test {
namespace {

namespace fs = std::filesystem;
using Seeds = std::vector<std::string>;

fs::path scratch(const std::string& name = "input") {
  static const TemporaryFolder folder;
  return folder / name;
}
fs::path file_of(const std::string& bytes) { return write_bytes(scratch(), bytes); }

/// A safetensors file that holds just this entry of metadata.
fs::path weights_with(const std::string& key, const std::string& text) {
  write_safetensors(scratch(), {.metadata = {{key, text}}});
  return scratch();
}

Model small_model() {
  return Model(input(2) | linear(2) | batch_norm(), {.device = Device::cpu(), .seed = 1});
}

FuzzTarget npy() {
  return {[] {
            Seeds seeds;
            for (const DType dtype : {DType::boolean, DType::i64, DType::f32}) {
              write_npy(scratch(), Tensor::full({2, 3, 1}, 1, dtype));
              seeds.push_back(read_bytes(scratch()));
            }
            seeds.push_back(std::string(seeds[2]).replace(seeds[2].find("False"), 5, "True "));
            return seeds;
          },
          [](const std::string& bytes) {
            if (read_npy(file_of(bytes)).to_vector<double>().empty()) return;
            if (bytes.find("True") != std::string::npos) return;  // Fortran order doesn't stream
            const Dataset rows = stream_npy({scratch()});
            rows.read(rows.size() - 1, 1);
          }};
}

FuzzTarget npz() {
  return {
      [] { return Seeds{read_bytes(file_fixture("stored.npz")), read_bytes(file_fixture("deflated.npz"))}; },
      [](const std::string& bytes) { read_npz(file_of(bytes)); }};
}

/// The file just saved, and a copy whose checksums go unrecognised, so that mutations get past them.
Seeds with_and_without_checksums() {
  const std::string bytes = read_bytes(scratch());
  return {bytes, std::string(bytes).replace(bytes.find("lamina.checksums"), 1, "x")};
}

FuzzTarget shard_index() {
  return {[] { return Seeds{R"({"metadata":{"total_size":8},"weight_map":{"0.bias":"shard"}})"}; },
          [](const std::string& bytes) {
            if (!fs::exists(scratch("shard"))) small_model().save(scratch("shard"));
            read_safetensors(write_bytes(scratch("index.json"), bytes));
          }};
}

FuzzTarget weights() {
  return {[] {
            small_model().save(scratch());
            return with_and_without_checksums();
          },
          [](const std::string& bytes) {
            static Model model = small_model();
            model.load(file_of(bytes), {.partial = bytes.size() % 2 == 1});
          }};
}

FuzzTarget checkpoint() {
  const auto train = [](int epochs) {
    Model model = small_model();
    const Dataset data(tensor_of({3, 2}, {1, 2, 3, 5, 8, 0}), list_of({0, 1, 0}, DType::i32));
    fit(model, data, cross_entropy(), Adam{},
        {.epochs = epochs, .batch = 3, .progress = false, .checkpoint = {scratch()}});
  };
  return {[=] {
            fs::remove(scratch());
            train(1);
            return with_and_without_checksums();
          },
          [=](const std::string& bytes) {
            file_of(bytes);
            train(2);
          }};
}

Seeds onnx_files() {
  Seeds seeds;
  for (const std::string name : {"convnet", "convnet_fixed", "encoder", "mixed"})
    seeds.push_back(read_bytes("tests/fixtures/" + name + ".onnx"));
  const auto sum_up = as_layer([](Value x) {
    const auto turn = [](const auto& total, const auto& entry) { return Turn{{total[0] + entry[0]}, total}; };
    return scan(turn, {select(x, 1, 0)}, {x}, {.axis = 1}).outputs[0];
  });
  const ModelOptions options{.device = Device::cpu()};
  export_onnx(Model(input(3, 2) | lstm(2) | gru(2) | sum_up | conv_transpose1d(2, 2), options), scratch());
  seeds.push_back(read_bytes(scratch()));
  export_onnx(Model(input(32) | linear(32), options), scratch("wide"), {.external_above = 0});
  seeds.push_back(read_bytes(scratch("wide")));
  return seeds;
}

bool is_quick(const Model& model, const std::vector<Tensor>& inputs) {
  detail::Trace trace;
  std::vector<Value> values;
  values.reserve(inputs.size());
  for (const Tensor& x : inputs) values.push_back(full(x.shape(), 0, x.dtype()));
  model.outputs(values, Mode::eval);
  for (int id = 0; id < trace.graph().size(); ++id) {
    if (trace.graph()[id].shape.size() > 10'000) return false;
  }
  return true;
}

FuzzTarget onnx() {
  return {onnx_files, [](const std::string& bytes) {
            std::vector<Input> samples = onnx_layer(file_of(bytes)).inputs();
            std::vector<Tensor> inputs;
            for (auto& [shape, indices] : samples) {
              for (int axis = 0; axis < shape.rank(); ++axis) shape[axis] = std::abs(shape[axis] % 64);
              if (shape.size() > 10'000) return;
              inputs.push_back(Tensor::full(shape.inserted(0, 1), 1, indices ? DType::i32 : DType::f32));
            }
            const Model model =
                import_onnx(scratch(), {.model = {.device = Device::cpu()}, .inputs = samples});
            if (is_quick(model, inputs)) model.predict_outputs(inputs);
          }};
}

FuzzTarget idx_file() {
  return {[] {
            const std::string shorts = idx(0x0b, {2, 3}, "twelve bytes");
            return Seeds{shorts, gzipped(shorts), idx(0x08, {1, 2, 2}, "four"), idx(0x0e, {}, "a double")};
          },
          [](const std::string& bytes) { read_idx(file_of(bytes)); }};
}

FuzzTarget cifar10() {
  return {[] { return Seeds{"\3" + std::string(3072, 'x')}; },
          [](const std::string& bytes) {
            for (const std::string name : {"data_batch_1", "data_batch_2", "data_batch_3", "data_batch_4",
                                           "data_batch_5", "test_batch"})
              write_bytes(scratch(name + ".bin"), bytes);
            read_cifar10(scratch(""));
          }};
}

const char* const good_table = "a,b,y\n1.5,p,0\n2,\"q, r\",1\nNA,p,1\n-4e3,p,0\n7,\"q, r\",1\n";

void ignore(const std::string& /*notice*/) {}

FuzzTarget table() {
  return {[] {
            return Seeds{good_table,
                         "\ufeffsep=;\r\nA title\r\nx;y\r\n1,5;1.000,5\r\n2;3,25\r\n;4\r\n3;1\r\n",
                         "1\tyes\n2\tno\n5\t\xe9\n3\tno\n",
                         ("a,a,,y\n5%,$1,13/02/24 1:05 PM,3\" b\n6%,($2),14/02/24,1-2\n"
                          "7%,$4,2024-02-01T10:00+01,1-2\nNone,$1,,1-2\n18%,$4,,Total\n"),
                         " a b   y\n 1     \"p  q\"\n 2     r\n 3     r\n 4     r\n"};
          },
          [](const std::string& bytes) {
            const Table read = read_table(file_of(bytes));
            const std::string last =
                read.columns.empty() ? std::to_string(read.rows[0].size()) : read.columns.back();
            prepare_table(read, {.targets = {last}, .test_share = 0.3, .notify = ignore})
                .encoder.features(read, ignore);
            write_table(scratch(), read);
          }};
}

FuzzTarget table_encoder() {
  return {[] {
            Seeds seeds;
            for (const char* target : {"a", "b"}) {
              Model model = small_model();
              const TableOptions options{.targets = {target}, .test_share = 0};
              describe_table(model, prepare_table(read_table(file_of(good_table)), options).encoder);
              seeds.push_back(model.metadata().at("lamina.table"));
            }
            return seeds;
          },
          [](const std::string& bytes) {
            const TableEncoder encoder = read_table_encoder(weights_with("lamina.table", bytes));
            const Model model(input(encoder.input_size()) | linear(encoder.output_size()),
                              {.device = Device::cpu()});
            const Table rows{{"a", "b", "y"}, {{"1", "p", "0"}}};
            encoder.predict(model, rows, ignore);
            encoder.dataset(rows, ignore);
          }};
}

std::string jpeg_on_its_side() {
  std::string jpeg;
  const auto append = [](void* to, void* bytes, int size) {
    static_cast<std::string*>(to)->append(static_cast<const char*>(bytes), size);
  };
  stbi_write_jpg_to_func(append, &jpeg, 3, 2, 3, "eighteen RGB bytes", 80);
  const std::string exif("Exif\0\0MM\0*\0\0\0\b\0\1\1\x12\0\3\0\0\0\1\0\6\0\0\0\0\0\0", 32);
  return jpeg.insert(2, "\xff\xe1" + high_first(exif.size() + 2, 2) + exif);
}

/// Mends a PNG's checksums, which would otherwise stop nearly every mutation at the door.
std::string with_checksums(std::string png) {
  for (std::size_t at = 8; png.starts_with("\x89PNG") && at + 12 <= png.size();) {
    std::size_t length = 0;
    for (const unsigned char byte : png.substr(at, 4)) length = length << 8 | byte;
    if (at + 12 + length > png.size()) break;
    png.replace(at, 12 + length, chunk(png.substr(at + 4, 4), png.substr(at + 8, length)));
    at += 12 + length;
  }
  return png;
}

Seeds images_in(const std::string& format) {
  if (format == "png") {
    return {png(2, 1, Colour::rgba, {1, 2, 3, 4, 5, 6, 7, 8}), png(1, 2, Colour::grey, {0, 65535}, "", 16),
            png(2, 1, Colour::palette, {0, 1}, chunk("PLTE", "redtan") + chunk("tRNS", "x"))};
  }
  Seeds seeds;
  if (format.ends_with("jpeg")) seeds.push_back(jpeg_on_its_side());
  for (const auto& [name, image] : saved_images()) {
    if (format == "stb_jpeg" ? name == "jpeg_progressive" : name.starts_with(format))
      seeds.push_back(image.file);
  }
  return seeds;
}

FuzzTarget image(const std::string& format) {
  return {[=] { return images_in(format); },
          [=](const std::string& bytes) {
            const bool odd = bytes.size() % 2 == 1;
            decode_image(std::as_bytes(std::span<const char>(with_checksums(bytes))),
                         {.channels = odd ? 1 : 3,
                          .height = 5,
                          .width = 4,
                          .bicubic = odd,
                          .stb_jpeg = format == "stb_jpeg"});
          }};
}

FuzzTarget mask() {
  return {[] {
            return Seeds{png(2, 1, Colour::grey, {0, 255}),
                         png(2, 1, Colour::palette, {0, 1}, chunk("PLTE", "redtan") + chunk("tRNS", "x"))};
          },
          [](const std::string& bytes) {
            read_mask(file_of(with_checksums(bytes)), ImageFormat{.height = 5, .width = 4});
          }};
}

FuzzTarget image_description() {
  return {[] {
            Model model = small_model();
            describe_images(model, {{"cat", "dog"}, {.height = 8, .width = 6, .crop = 0.875}});
            return Seeds{model.metadata().at("lamina.images")};
          },
          [](const std::string& bytes) {
            const ImageFormat format = read_image_description(weights_with("lamina.images", bytes)).format;
            if (format.shape().size() < 10'000) prepare_image(Tensor::full({3, 7}, 9, DType::u8), format);
          }};
}

}  // namespace

const std::map<std::string, FuzzTarget>& fuzz_targets() {
  static const std::map<std::string, FuzzTarget> targets{{"npy", npy()},
                                                         {"npz", npz()},
                                                         {"weights", weights()},
                                                         {"shard_index", shard_index()},
                                                         {"checkpoint", checkpoint()},
                                                         {"onnx", onnx()},
                                                         {"idx", idx_file()},
                                                         {"cifar10", cifar10()},
                                                         {"table", table()},
                                                         {"table_encoder", table_encoder()},
                                                         {"png", image("png")},
                                                         {"jpeg", image("jpeg")},
                                                         {"stb_jpeg", image("stb_jpeg")},
                                                         {"webp", image("webp")},
                                                         {"bmp", image("bmp")},
                                                         {"gif", image("gif")},
                                                         {"mask", mask()},
                                                         {"image_description", image_description()}};
  return targets;
}

}  // namespace lamina::test
