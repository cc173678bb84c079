#pragma once

// A loop inside a step, whose body is traced and planned once.

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include <lamina/graph/value.hpp>

namespace lamina {

/// What one turn of a `scan` gives.
struct Turn {
  /// For the next turn, in the shapes that this one was given.
  std::vector<Value> carry;
  std::vector<Value> outputs = {};
  /// One boolean that makes this turn the last. No gradient passes through such a loop.
  std::optional<Value> stop = std::nullopt;
};

/// For `scan`.
struct ScanOptions {
  /// The axis of the inputs and the outputs that counts the turns.
  int axis = 0;
  /// Goes from the last entry to the first. An output stays in the place of its input.
  bool reverse = false;
  /// How many there are at most. Only a loop without inputs needs it.
  std::optional<std::int64_t> turns = std::nullopt;
  /// One integer: only so many entries from the first on get a turn.
  std::optional<Value> count = std::nullopt;
};

/// What `scan` gives.
struct Scanned {
  /// That of the last turn.
  std::vector<Value> carry;
  /// Those of all turns, stacked. An entry that had no turn is zero.
  std::vector<Value> outputs;
};

/// jax.lax.scan: runs `body` on the carry and on one entry of each input, turn after turn. The body may use
/// any value from outside, and what it assigns or draws takes effect in each turn.
Scanned scan(
    const std::function<Turn(const std::vector<Value>& carry, const std::vector<Value>& inputs)>& body,
    const std::vector<Value>& carry, const std::vector<Value>& inputs, const ScanOptions& options = {});

}  // namespace lamina
