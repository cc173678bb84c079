#include "examples/finetune/hugging_face.hpp"

#include <set>

#include "examples/finetune/json_file.hpp"

namespace finetune {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;

bool is_adapter(const std::string& path) { return path.find(".lora_") != std::string::npos; }

/// GPT-2's projections are stored [in, out].
bool is_transposed(const std::string& key) {
  return key.find(".c_") != std::string::npos && key.ends_with(".weight") && !is_adapter(key);
}

json given(const json& config, const char* key, const json& otherwise) {
  return config.value(key, json()).is_null() ? otherwise : config.at(key);
}

int size_at(const json& config, const char* key, const json& otherwise = nullptr) {
  return whole_number(given(config, key, otherwise), key, 1);
}

/// Throws unless each of these settings is absent, or has this value.
void expect(const json& config, const json& usual) {
  for (const auto& [key, value] : usual.items()) {
    if (given(config, key.c_str(), value) != value) throw Error(key + " must be " + value.dump());
  }
}

Architecture gpt2_from(const json& config) {
  expect(config, {{"activation_function", "gelu_new"},
                  {"scale_attn_weights", true},
                  {"scale_attn_by_inverse_layer_idx", false}});
  const std::int64_t width = size_at(config, "n_embd");
  const int heads = size_at(config, "n_head");
  return {true,
          size_at(config, "vocab_size"),
          size_at(config, "n_positions"),
          width,
          size_at(config, "n_inner", 4 * width),
          size_at(config, "n_layer"),
          heads,
          heads,
          width / heads,
          config.at("layer_norm_epsilon"),
          0,
          given(config, "tie_word_embeddings", true)};
}

Architecture llama_from(const json& config) {
  const json rotary = given(config, "rope_parameters", config);
  expect(config,
         {{"hidden_act", "silu"}, {"attention_bias", false}, {"mlp_bias", false}, {"rope_scaling", nullptr}});
  expect(rotary, {{"rope_type", "default"}});
  const std::int64_t width = size_at(config, "hidden_size");
  const int heads = size_at(config, "num_attention_heads");
  return {false,
          size_at(config, "vocab_size"),
          size_at(config, "max_position_embeddings"),
          width,
          size_at(config, "intermediate_size"),
          size_at(config, "num_hidden_layers"),
          heads,
          size_at(config, "num_key_value_heads", heads),
          size_at(config, "head_dim", width / heads),
          config.at("rms_norm_eps"),
          given(rotary, "rope_theta", 1e4),
          given(config, "tie_word_embeddings", false)};
}

void write_json(const fs::path& path, const json& contents) {
  if (!(std::ofstream(path) << contents.dump(2) << '\n' << std::flush))
    throw Error(path.string() + ": can't write");
}

void save_adapters(const Model& model, const Architecture& architecture, const fs::path& base,
                   const fs::path& folder) {
  TensorFile file{.metadata = {{"format", "pt"}}};
  std::set<std::string> layers;
  for (const auto& [path, variable] : model.parameters()) {
    if (!is_adapter(path)) continue;
    file.tensors["base_model.model." + path] = variable.tensor();
    layers.insert(path.substr(0, path.find(".lora_")));
  }
  write_safetensors(folder / "adapter_model.safetensors", file);
  write_json(folder / "adapter_config.json", {{"peft_type", "LORA"},
                                              {"task_type", "CAUSAL_LM"},
                                              {"base_model_name_or_path", fs::absolute(base).string()},
                                              {"r", architecture.rank},
                                              {"lora_alpha", 2 * architecture.rank},
                                              {"target_modules", layers},
                                              {"fan_in_fan_out", architecture.is_gpt2}});
}

}  // namespace

Architecture read_architecture(const fs::path& folder) {
  return with_json(folder / "config.json", [](const json& config) {
    const std::string type = config.at("model_type");
    if (type != "gpt2" && type != "llama") throw Error("the model_type must be gpt2 or llama, not " + type);
    return type == "gpt2" ? gpt2_from(config) : llama_from(config);
  });
}

Model load_model(const fs::path& folder, const Architecture& architecture, const ModelOptions& options) {
  const auto rename = [&](const std::string& key) -> std::string {
    // Older files hold the causal masks and the rotary frequencies, and lack GPT-2's prefix.
    if (key.ends_with(".attn.bias") || key.ends_with(".masked_bias") || key.ends_with(".inv_freq")) return "";
    return architecture.is_gpt2 && !key.starts_with("transformer.") && !key.starts_with("lm_head.")
               ? "transformer." + key
               : key;
  };
  const fs::path whole = folder / "model.safetensors", index = folder / "model.safetensors.index.json";
  Skipped skipped;
  const Pretrained weights{fs::exists(index) && !fs::exists(whole) ? index : whole,
                           {.partial = architecture.rank > 0, .rename = rename, .transpose = is_transposed},
                           &skipped};
  Model model(inputs(input<int>(1)), architecture, options, weights);
  for (const auto& paths : {skipped.missing, skipped.misshapen, skipped.extra}) {
    for (const std::string& path : paths) {
      if (!is_adapter(path)) throw Error(weights.path.string() + " doesn't fit its config.json at " + path);
    }
  }
  if (architecture.rank > 0) model.freeze([](const NamedVariable& named) { return !is_adapter(named.path); });
  return model;
}

void save_model(const Model& model, const Architecture& architecture, const fs::path& base,
                const fs::path& folder) {
  if (architecture.rank > 0) return save_adapters(model, architecture, base, folder);
  TensorFile file{.metadata = {{"format", "pt"}}};
  Step flip([](Value matrix) { return transpose(matrix, 0, 1); }, {.device = Device::cpu()});
  for (const auto& [path, variable] : model.parameters())
    file.tensors[path] = is_transposed(path) ? flip(variable.tensor())[0] : variable.tensor();
  write_safetensors(folder / "model.safetensors", file);
  // Otherwise transformers would round the tuned weights to the type of the old ones.
  json config = with_json(base / "config.json", [](const json& old) { return old; });
  config["dtype"] = config["torch_dtype"] = "float32";
  write_json(folder / "config.json", config);
  for (const char* name : {"tokenizer.json", "tokenizer_config.json", "generation_config.json"}) {
    if (fs::exists(base / name))
      fs::copy_file(base / name, folder / name, fs::copy_options::overwrite_existing);
  }
}

}  // namespace finetune
