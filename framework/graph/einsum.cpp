#include <algorithm>
#include <cctype>
#include <map>

#include "framework/core/fail.hpp"
#include "framework/graph/primitives.hpp"

namespace lamina {
namespace {

using detail::fail;

/// A value with a label for each axis. Digits stand for the axes of an ellipsis.
struct Factor {
  Value x;
  std::string labels;
};

bool has(std::string_view labels, char label) { return labels.find(label) != std::string_view::npos; }

std::string only(std::string labels, const std::function<bool(char)>& kept) {
  std::erase_if(labels, std::not_fn(kept));
  return labels;
}

/// `subscripts` with `count` digits in place of any ellipsis, aligned at the end as in broadcasting.
std::string labels_of(std::string subscripts, const std::function<int(int letters)>& count) {
  const std::size_t dots = subscripts.find("...");
  if (dots != std::string::npos) subscripts.erase(dots, 3);
  for (const unsigned char letter : subscripts) {
    if (letter > 'z' || std::isalpha(letter) == 0) fail("a subscript must be a letter, or one \"...\"");
  }
  const int digits = std::max(0, count(static_cast<int>(subscripts.size())));
  return dots == std::string::npos ? subscripts
                                   : subscripts.insert(dots, std::string("01234567").substr(8 - digits));
}

Value arranged(const Factor& term, const std::string& order) {
  std::vector<int> axes;
  for (const char label : order) axes.push_back(static_cast<int>(term.labels.find(label)));
  return permute(term.x, axes);
}

Factor summed_but(Factor term, const std::string& needed) {
  std::vector<int> axes;
  for (int axis = 0; axis < std::ssize(term.labels); ++axis) {
    if (!has(needed, term.labels[axis])) axes.push_back(axis);
  }
  return axes.empty() ? term
                      : Factor{sum(term.x, axes), only(term.labels, [&](char x) { return has(needed, x); })};
}

/// Takes the diagonal of axes with one label, and drops the axes that broadcast.
Factor simplified(Factor term, const std::map<char, std::int64_t>& sizes) {
  for (int axis = static_cast<int>(term.labels.size()) - 1; axis >= 0; --axis) {
    const Shape shape = term.x.shape();
    const auto first = static_cast<int>(term.labels.find(term.labels[axis]));
    if (shape[first] != shape[axis]) fail("the axes '{}' of an operand {} differ", term.labels[axis], shape);
    if (first < axis)
      term.x = detail::take(term.x, axis,
                            detail::positions(shape.erased(axis).inserted(axis, 1), first, DType::i64));
    if (first == axis && shape[axis] == sizes.at(term.labels[axis])) continue;
    term.x = squeeze(term.x, axis);
    term.labels.erase(axis, 1);
  }
  return term;
}

Factor multiplied(Factor a, Factor b, const std::string& needed) {
  a = summed_but(a, needed + b.labels);
  b = summed_but(b, needed + a.labels);
  const std::string batch = only(a.labels, [&](char x) { return has(b.labels, x) && has(needed, x); });
  const std::string depth = only(a.labels, [&](char x) { return !has(needed, x); });
  const std::string rows = only(a.labels, [&](char x) { return !has(b.labels, x); });
  const std::string columns = only(b.labels, [&](char x) { return !has(a.labels, x); });
  const auto shape_of = [&](const std::string& labels) {
    Shape shape;
    for (const char x : labels)
      shape.push_back(has(a.labels, x) ? a.x.shape()[a.labels.find(x)] : b.x.shape()[b.labels.find(x)]);
    return shape;
  };
  const std::int64_t count = shape_of(batch).size(), terms = shape_of(depth).size();
  const Value left = reshape(arranged(a, batch + rows + depth), {count, -1, terms});
  const Value right = reshape(arranged(b, batch + depth + columns), {count, terms, -1});
  // A matmul would make integers real, and their own type would wrap the products.
  const bool are_integers = !is_real(left.dtype()) && !is_real(right.dtype());
  const Value all =
      terms > 1 && !are_integers
          ? matmul(left, right)
          : sum(unsqueeze(are_integers ? cast(left, DType::i64) : left, 3) * unsqueeze(right, 1), 2);
  return {reshape(all, shape_of(batch + rows + columns)), batch + rows + columns};
}

}  // namespace

Value einsum(std::string_view equation, const std::vector<Value>& operands) try {
  const std::string text = only(std::string(equation), [](char x) { return x != ' '; });
  const std::size_t arrow = text.find("->");
  std::string inputs = text.substr(0, arrow) + ',';
  if (std::ranges::count(inputs, ',') != std::ssize(operands))
    fail("it names {} operand(s), but was given {}", std::ranges::count(inputs, ','), operands.size());
  std::vector<Factor> terms;
  std::map<char, std::int64_t> sizes;
  std::string all;
  for (const Value x : operands) {
    const Shape shape = x.shape();
    const std::string labels =
        labels_of(inputs.substr(0, inputs.find(',')), [&](int letters) { return shape.rank() - letters; });
    inputs.erase(0, inputs.find(',') + 1);
    if (std::ssize(labels) != shape.rank())
      fail("operand {} is {}, but has {} subscript(s)", terms.size(), shape, labels.size());
    for (int axis = 0; const char label : labels) {
      std::int64_t& size = sizes.try_emplace(label, 1).first->second;
      if (size > 1 && shape[axis] > 1 && shape[axis] != size)
        fail("axis {} of operand {} has size {}, but an earlier one has {}", axis, terms.size(), shape[axis],
             size);
      size = std::max(size, shape[axis++]);
    }
    terms.push_back({x, labels});
    all += labels;
  }

  std::string output;
  for (const auto& [label, size] : sizes) {
    if (label < 'A' || (arrow == std::string::npos && std::ranges::count(all, label) == 1)) output += label;
  }
  if (arrow != std::string::npos)
    output = labels_of(text.substr(arrow + 2), [&](int) { return static_cast<int>(output.size()); });
  for (const char label : output) {
    if (!has(all, label) || std::ranges::count(output, label) > 1)
      fail("the output's '{}' must be an operand's, and come once", label);
  }
  Factor result = simplified(terms[0], sizes);
  for (std::size_t at = 1; at < terms.size(); ++at) {
    std::string needed = output;
    for (std::size_t later = at + 1; later < terms.size(); ++later) needed += terms[later].labels;
    result = multiplied(result, simplified(terms[at], sizes), needed);
  }
  return arranged(summed_but(result, output), output);
} catch (const Error& error) {
  fail("einsum \"{}\": {}", equation, error.what());
}

}  // namespace lamina
