// The description is JSON in the weights' metadata. Every release must read all earlier versions, and give
// the same pixels for them: a new field needs a default that changes nothing.

#include <nlohmann/json.hpp>

#include <lamina/training/model.hpp>

#include "data/images/image_resize.hpp"
#include "framework/files/file.hpp"
#include "framework/training/checkpoints/checkpoint_part.hpp"

namespace lamina {
namespace {

using detail::fail;
using nlohmann::json;

constexpr const char* key = "lamina.images";
/// Version 1 has the same fields, and decodes JPEG with stb_image.
constexpr int version = 2;

/// Calls `visit(name, field)` for all that is stored.
template <class Description, class Visit>
void for_fields(Description& description, const Visit& visit) {
  visit("classes", description.classes);
  visit("channels", description.format.channels);
  visit("height", description.format.height);
  visit("width", description.format.width);
  visit("crop", description.format.crop);
  visit("bicubic", description.format.bicubic);
  visit("background", description.format.background);
  visit("mean", description.format.mean);
  visit("deviation", description.format.deviation);
}

template <class Field>
void read_field(const json& stored, const char* name, Field& field) {
  const json& value = stored.at(name);
  // The JSON library would narrow any number.
  if (std::same_as<Field, int> && std::abs(value.get<double>()) > std::numeric_limits<int>::max())
    fail("its description of images is damaged: the {} is {}", name, value.dump());
  value.get_to(field);
}

ImageDescription parse(const std::string& text) try {
  const json stored = json::parse(text);
  int found = 0;
  read_field(stored, "version", found);
  if (found < 1 || found > version)
    fail("its description of images has version {}, but this release reads only up to {}", found, version);
  ImageDescription description{.format = {.stb_jpeg = found == 1}};
  for_fields(description, [&](const char* name, auto& field) { read_field(stored, name, field); });
  detail::check_format(description.format);
  return description;
} catch (const json::exception& error) {
  fail("its description of images is damaged: {}", detail::excerpt(error.what()));
}

}  // namespace

void describe_images(Model& model, const ImageDescription& description) {
  detail::check_format(description.format);
  for (const std::string& name : description.classes) {
    try {
      static_cast<void>(json(name).dump());
    } catch (const json::type_error&) {
      fail("the class name {} is not UTF-8: rename its folder",
           json(name).dump(-1, ' ', false, json::error_handler_t::replace));
    }
  }
  json stored{{"version", description.format.stb_jpeg ? 1 : version}};
  for_fields(description, [&](const char* name, const auto& field) { stored[name] = field; });
  model.metadata()[key] = stored.dump();
}

ImageDescription image_description_in(const std::map<std::string, std::string>& metadata) {
  if (!metadata.contains(key)) fail("it has no description of images: call describe_images before saving");
  return parse(metadata.at(key));
}

ImageDescription read_image_description(const std::filesystem::path& path) {
  const auto metadata = detail::read_model_metadata(path);
  return detail::naming_file(path, [&] { return image_description_in(metadata); });
}

}  // namespace lamina
