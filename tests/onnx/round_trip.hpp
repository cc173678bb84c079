#pragma once

#include <cstdlib>

#include "tests/support.hpp"

namespace lamina::test {

/// Where tests/onnx/runtime_test.py wants the exported models, to run them in ONNX Runtime.
inline const char* onnx_cases() { return std::getenv("LAMINA_ONNX_CASES"); }

/// Exports `model`, and leaves beside it what it predicts for the inputs and for their first sample.
inline void export_case(const std::filesystem::path& folder, const Model& model,
                        const std::vector<Tensor>& inputs, const OnnxExportOptions& options = {}) {
  std::filesystem::create_directories(folder);
  export_onnx(model, folder / "model.onnx", options);
  EXPECT_GT(inputs[0].shape()[0], 1);
  for (const std::int64_t batch : {std::int64_t{1}, inputs[0].shape()[0]}) {
    const auto write = [&](const std::string& kind, const std::vector<Tensor>& tensors) {
      for (int index = 0; const Tensor& x : tensors)
        write_npy(folder / (std::to_string(batch) + kind + std::to_string(index++) + ".npy"), x);
    };
    std::vector<Tensor> part = inputs;
    for (Tensor& x : part) x = x.rows(0, batch);
    write("_input_", part);
    write("_output_", model.predict_outputs(part));
  }
}

/// The model predicts the same once it has been exported and imported.
inline void expect_round_trip(const std::string& name, const Model& model, const std::vector<Tensor>& inputs,
                              const OnnxExportOptions& options = {}) {
  const TemporaryFolder folder;
  if (onnx_cases() != nullptr)
    export_case(std::filesystem::path(onnx_cases()) / name, model, inputs, options);
  export_onnx(model, folder / "model.onnx", options);
  const Model imported = import_onnx(folder / "model.onnx", {{model.device(), model.precision()}});
  const std::vector<Tensor> actual = imported.predict_outputs(inputs),
                            expected = model.predict_outputs(inputs);
  ASSERT_EQ(actual.size(), expected.size());
  for (std::size_t i = 0; i < actual.size(); ++i)
    EXPECT_TRUE(near(actual[i], expected[i], tolerance_of(model.precision()))) << name << ", output " << i;
}

}  // namespace lamina::test
