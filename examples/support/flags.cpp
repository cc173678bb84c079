#include "examples/support/flags.hpp"

#include <fmt/format.h>
#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>

#include <charconv>
#include <cstdio>
#include <filesystem>

namespace support {

Flags::Flags(const std::string& description) : app_(std::make_unique<CLI::App>(description)) {
  app_->option_defaults()->always_capture_default()->take_last();
}
Flags::~Flags() = default;

void Flags::toggle(const std::string& name, bool& value, const std::string& help) {
  app_->add_flag(name, value, help);
}

void Flags::text(const std::string& name, std::string& value, const std::string& help) {
  app_->add_option(name, value, help)->default_str("");
}

void Flags::path(const std::string& name, std::string& value, const std::string& help) {
  const auto not_empty = [](const std::string& text) { return text.empty() ? "the path is empty" : ""; };
  app_->add_option(name, value, help)->type_name("PATH")->check(not_empty);
}

void Flags::texts(const std::string& name, std::vector<std::string>& values, const std::string& help) {
  app_->add_option(name, values, help)->take_all()->allow_extra_args(!name.starts_with('-'))->default_str("");
}

void Flags::number(const std::string& name, std::int64_t& value, const std::string& help, std::int64_t least,
                   std::int64_t most) {
  // CLI11's own conversion reads 010 as octal, and clamps what overflows.
  const auto convert = [=, &value](const std::string& text) {
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
    if (error != std::errc() || end != text.data() + text.size() || value < least || value > most) {
      throw CLI::ValidationError(name,
                                 fmt::format("{} is not a whole number from {} to {}", text, least, most));
    }
  };
  app_->add_option_function<std::string>(name, convert, help)
      ->type_name("N")
      ->default_str(value < least ? "" : std::to_string(value));
}

void Flags::real(const std::string& name, double& value, const std::string& help, double least, double most) {
  app_->add_option(name, value, help)->check(CLI::Range(least, most));
}

void Flags::one_of(const std::string& name, std::string& value, const std::string& help,
                   const Choices& choices) {
  app_->add_option(name, value, help)->check(CLI::IsMember(choices));
}

void Flags::some_of(const std::string& name, Choices& values, const std::string& help,
                    const Choices& choices) {
  app_->add_option(name, values, help)->take_all()->check(CLI::IsMember(choices));
}

int Flags::run(int argc, char** argv, const std::function<void()>& program) {
  const auto report = [&](const std::exception& error, int status) {
    std::fflush(stdout);
    fmt::print(stderr, "{}: {}\n", std::filesystem::path(argv[0]).filename().string(), error.what());
    return status;
  };
  try {
    app_->parse(argc, argv);
    program();
    return 0;
  } catch (const CLI::Success& help) {
    return app_->exit(help);
  } catch (const CLI::ParseError& error) {
    return report(error, 2);
  } catch (const Interrupted& interruption) {
    return report(interruption, interruption.status);
  } catch (const std::exception& error) {
    return report(error, 1);
  }
}

Choices precision_names() { return {"f32", "f64", "tf32", "bf16", "f16"}; }

lamina::Precision precision_named(const std::string& name) {
  using enum lamina::Precision;
  for (const lamina::Precision precision : {f32, f64, tf32, bf16, f16}) {
    if (to_string(precision) == name) return precision;
  }
  throw std::invalid_argument("there is no precision named " + name);
}

}  // namespace support
