// Lets scripts compare an imported model with other runtimes. It reads input_0.npy and so on from FOLDER, and
// writes output_0.npy and so on there. It can also export the model again.

#include <cstdio>

#include <lamina/lamina.hpp>

int main(int argc, char** argv) try {
  using namespace lamina;
  if (argc < 3) throw Error("usage: onnx_run MODEL.onnx FOLDER [EXPORTED.onnx]");
  const auto file = [&](const std::string& kind, std::size_t index) {
    return std::filesystem::path(argv[2]) / (kind + "_" + std::to_string(index) + ".npy");
  };
  std::vector<Tensor> inputs;
  OnnxImportOptions options;
  while (std::filesystem::exists(file("input", inputs.size()))) {
    const Tensor& x = inputs.emplace_back(read_npy(file("input", inputs.size())));
    options.inputs.push_back({x.shape().erased(0), !is_real(x.dtype())});
    if (x.dtype() == DType::f64) options.model.precision = Precision::f64;
  }
  const Model model = import_onnx(argv[1], options);
  for (std::size_t index = 0; const Tensor& y : model.predict_outputs(inputs))
    write_npy(file("output", index++), y);
  if (argc > 3) export_onnx(model, argv[3]);
  return 0;
} catch (const lamina::Error& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
