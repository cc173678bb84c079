#pragma once

// The files of a Hugging Face model's folder.

#include "examples/finetune/language_models.hpp"

namespace finetune {

Architecture read_architecture(const std::filesystem::path& folder);
/// With adapters, all else is frozen.
Model load_model(const std::filesystem::path& folder, const Architecture& architecture,
                 const ModelOptions& options);
/// Writes a folder that transformers loads or, with adapters, one that peft loads onto the model in `base`.
void save_model(const Model& model, const Architecture& architecture, const std::filesystem::path& base,
                const std::filesystem::path& folder);

}  // namespace finetune
