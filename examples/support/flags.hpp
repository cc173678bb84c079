#pragma once

#include <cstdint>
#include <functional>
#include <limits>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

#include <lamina/core/dtype.hpp>

namespace CLI {
class App;
}

namespace support {

using Choices = std::vector<std::string>;

/// Ends a program that has saved its work after `signal`, with the status that a shell would give it.
struct Interrupted : std::runtime_error {
  Interrupted(const std::string& message, int signal) : std::runtime_error(message), status(128 + signal) {}
  int status;
};

/// A program's command line. CLI11 is slow to compile, so only flags.cpp sees it. Each flag writes to a
/// variable whose present value is the default.
class Flags {
 public:
  explicit Flags(const std::string& description);
  Flags(const Flags&) = delete;
  Flags& operator=(const Flags&) = delete;
  ~Flags();

  void toggle(const std::string& name, bool& value, const std::string& help);
  void text(const std::string& name, std::string& value, const std::string& help);
  void path(const std::string& name, std::string& value, const std::string& help);
  /// May be given again. A name without dashes takes the arguments that follow no flag.
  void texts(const std::string& name, std::vector<std::string>& values, const std::string& help);
  /// A `value` below `least` stands for a default that the program chooses later.
  void number(const std::string& name, std::int64_t& value, const std::string& help, std::int64_t least,
              std::int64_t most = std::numeric_limits<int>::max());
  void real(const std::string& name, double& value, const std::string& help, double least, double most);
  void one_of(const std::string& name, std::string& value, const std::string& help, const Choices& choices);
  void some_of(const std::string& name, Choices& values, const std::string& help, const Choices& choices);

  /// Reads the flags and runs `program`. Returns the exit status, after one line for any error.
  int run(int argc, char** argv, const std::function<void()>& program);

 private:
  std::unique_ptr<CLI::App> app_;
};

/// The names in a table, as choices.
template <class Map>
Choices keys_of(const Map& table) {
  Choices keys;
  for (const auto& entry : table) keys.push_back(entry.first);
  return keys;
}

Choices precision_names();
lamina::Precision precision_named(const std::string& name);

}  // namespace support
