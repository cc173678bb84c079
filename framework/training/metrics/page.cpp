#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <iterator>
#include <numeric>
#include <span>
#include <string_view>
#include <utility>

#include <lamina/training/report.hpp>

#include "framework/core/bytes.hpp"
#include "framework/files/file.hpp"
#include "framework/files/png.hpp"
#include "framework/training/metrics/figures.hpp"

namespace lamina {
namespace {

/// A PNG as a data URI. `pixels` are rows of `width` RGB triples.
std::string png_uri(const std::vector<std::uint8_t>& pixels, int width) {
  constexpr std::string_view digits = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  const std::string file = detail::png_of(pixels, width, 3);
  std::string uri = "data:image/png;base64,";
  for (std::size_t at = 0; at < file.size(); at += 3) {
    const auto count = static_cast<int>(std::min<std::size_t>(3, file.size() - at));
    int group = 0;
    for (int i = 0; i < count; ++i) group |= static_cast<std::uint8_t>(file[at + i]) << (16 - 8 * i);
    for (int i = 0; i < 4; ++i) uri.push_back(i <= count ? digits[(group >> (18 - 6 * i)) & 63] : '=');
  }
  return uri;
}

constexpr std::int64_t most_tabulated_classes = 24;
constexpr std::int64_t most_pixels_a_side = 256;

constexpr const char* style = R"(
body { font: 15px/1.4 system-ui, sans-serif; color: #1c2430; background: #fff; max-width: 1040px;
  margin: 2em auto; padding: 0 1em; overflow-wrap: anywhere }
h2 { margin: 1.5em 0 .4em; border-bottom: 1px solid #dde2e8 }
p, small { color: #566070 }
figure { margin: 0 }
.row { display: flex; flex-wrap: wrap; gap: 16px 28px; align-items: flex-start; overflow-x: auto }
.figure b { display: block; font-size: 24px }
svg { width: 480px; max-width: 100%; font-size: 12px; text-anchor: middle; fill: #566070 }
svg path { fill: none; stroke: currentColor; stroke-width: 2 }
svg .grid { stroke: #e4e8ee; stroke-width: 1 }
svg circle { fill: currentColor }
.training circle { stroke: currentColor; stroke-width: 2 }
.training { color: #1f66b8 }
.validation { color: #cf6a00 }
.bad { color: #b3261e; fill: #b3261e }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
td, th { padding: 3px 10px; text-align: left; border-bottom: 1px solid #e4e8ee; overflow-wrap: break-word }
.pairs td { max-width: 10em }
.matrix { font-size: 13px }
.matrix td { text-align: center; min-width: 22px; padding: 5px; border: 1px solid #e4e8ee }
.matrix th { font-weight: normal; border: 0; padding: 4px; text-align: right; vertical-align: middle }
.matrix th div { max-inline-size: 11em; overflow: hidden; text-overflow: ellipsis; white-space: nowrap }
.matrix thead th { vertical-align: bottom }
.matrix thead div { margin: auto; text-align: center }
.turned thead div { writing-mode: vertical-rl; rotate: 180deg }
.few { font-size: 15px }
.few td { min-width: 64px; height: 44px }
img { image-rendering: pixelated; display: block }
.map { width: 520px; max-width: 100%; border: 1px solid #dde2e8 }
.card { width: 148px; font-size: 13px }
.card img { width: 148px; height: 148px; object-fit: contain; background: #f2f4f7; margin-bottom: 4px }
)";

std::string escaped(std::string_view text) {
  std::string html;
  for (const char letter : text) {
    const bool special = std::string_view("&<>\"'").find(letter) != std::string_view::npos;
    html += special ? fmt::format("&#{};", static_cast<int>(letter)) : std::string(1, letter);
  }
  return html;
}

std::string number(double value) {
  if (std::isnan(value)) return "NaN";
  // Prices and counts read better without an exponent.
  return std::abs(value) >= 1e4 && std::abs(value) < 1e12 ? fmt::format("{:.0f}", value)
                                                          : fmt::format("{:.5g}", value);
}
std::string percent(double share) { return std::isnan(share) ? "–" : fmt::format("{:.2f}%", 100 * share); }

struct Measure {
  const char* name;
  double (*of)(const Metrics&);
};
constexpr std::array<Measure, 4> measures{
    {{"Loss", [](const Metrics& m) { return m.loss; }},
     {"Accuracy, %", [](const Metrics& m) { return 100.0 * m.accuracy; }},
     {"MAE", [](const Metrics& m) { return m.mae; }},
     {"RMSE", [](const Metrics& m) { return m.rmse; }}}};

std::string curves(const std::vector<Epoch>& history) {
  if (history.empty()) return "";
  const bool validated =
      std::ranges::all_of(history, [](const Epoch& epoch) { return epoch.validation.has_value(); });
  std::string html = fmt::format(R"(<h2>Curves</h2><p><b class="training">● training</b> {})",
                                 validated ? R"(&ensp;<b class="validation">● validation</b>)" : "");
  std::string charts;
  bool diverged = false;
  for (const Measure& measure : measures) {
    std::vector<double> training, validation;
    for (const Epoch& epoch : history) {
      training.push_back(measure.of(epoch.train));
      if (validated) validation.push_back(measure.of(*epoch.validation));
      diverged |= !std::isfinite(epoch.train.loss + (validated ? epoch.validation->loss : 0));
    }
    const bool measured = std::ranges::any_of(training, [](double value) { return !std::isnan(value); });
    if (!measured && &measure != measures.data()) continue;
    charts += fmt::format("<figure><figcaption><b>{}</b></figcaption>{}</figure>\n", measure.name,
                          detail::curves_svg(training, validation));
  }
  if (diverged) html += R"(&ensp;<b class="bad">× NaN or infinite</b>)";
  return fmt::format(R"({}</p><div class="row">{}</div>)", html, charts);
}

/// Blue for the right class and red for a wrong one. The root keeps rare confusions visible.
std::array<std::uint8_t, 3> colour_of(double share, bool right) {
  std::array<std::uint8_t, 3> colour =
      right ? std::array<std::uint8_t, 3>{96, 156, 226} : std::array<std::uint8_t, 3>{226, 76, 60};
  for (std::uint8_t& level : colour) level = std::lround(255 + (level - 255) * std::sqrt(share));
  return colour;
}

bool is_picture(const Tensor& input) {
  const Shape& shape = input.shape();
  return shape.rank() == 3 && shape.size() > 0;
}

/// `input` [channels, height, width] with black at `low` and white at `high`.
std::string picture_uri(const Tensor& input, double low, double high) {
  const std::int64_t height = input.shape()[1], width = input.shape()[2];
  const std::int64_t stride = detail::divide_up(std::max(height, width), most_pixels_a_side);
  const std::int64_t plane = input.shape()[0] == 3 || input.shape()[0] == 4 ? height * width : 0;
  const std::vector<double> levels = input.to_vector<double>();
  std::vector<std::uint8_t> pixels;
  for (std::int64_t row = 0; row < height; row += stride) {
    for (std::int64_t column = 0; column < width; column += stride) {
      for (int channel = 0; channel < 3; ++channel) {
        const double level = (levels[channel * plane + row * width + column] - low) / (high - low);
        pixels.push_back(std::isfinite(level) ? std::lround(255 * level) : 0);
      }
    }
  }
  return png_uri(pixels, static_cast<int>(detail::divide_up(width, stride)));
}

/// The sections that show an assessment.
class Findings {
 public:
  Findings(const Assessment& found, const ReportOptions& options)
      : found_(&found),
        options_(&options),
        names_elements_(found.elements > 1 && (found.binary || !classifies())) {}

  std::string headline() const {
    if (found_->samples == 0) return "";
    std::string html;
    const auto add = [&](const std::string& name, const std::string& value) {
      html += fmt::format(R"(<div class="figure"><b>{}</b>{}</div>)", value, name);
    };
    const Metrics& metrics = found_->metrics;
    add("samples", std::to_string(found_->samples));
    add("loss", number(metrics.loss));
    if (classifies()) add("accuracy", percent(metrics.accuracy));
    // A k that takes in every class says nothing.
    if (const std::int64_t k = std::ssize(found_->top_k); k > 1 && k != found_->confusion.shape()[0])
      add(fmt::format("top-{} accuracy", k), percent(found_->top_k.back()));
    if (!classifies() && found_->elements > 0) {
      add("MAE", number(metrics.mae));
      add("RMSE", number(metrics.rmse));
    }
    return fmt::format(R"(<div class="row">{}</div>)", html);
  }

  std::string confusion() const {
    const Shape& shape = found_->confusion.shape();
    if (shape.size() == 0) return "";
    const std::int64_t classes = shape[0];
    if (shape != Shape{classes, classes})
      detail::fail("the confusion matrix must be square, but is {}", shape);
    const std::vector<std::int64_t> counts = found_->confusion.to_vector<std::int64_t>();
    std::vector<double> shares;
    for (auto row = counts.begin(); row != counts.end(); row += classes) {
      const double total = std::accumulate(row, row + classes, 0.0);
      for (const std::int64_t count : std::span(row, classes))
        shares.push_back(total > 0 ? count / total : 0);
    }
    return fmt::format(R"(<h2>Confusion matrix</h2><p>Rows are true classes and columns predicted ones. )"
                       R"(Colour shows the share of the row.</p><div class="row">{}{}</div>)",
                       matrix(counts, shares, classes),
                       classes > 2 ? confusions(counts, shares, classes) : "");
  }

  std::string mistakes() const {
    if (found_->elements == 0) return "";
    const std::vector<Mistake>& mistakes = found_->mistakes;
    if (mistakes.empty()) return "<h2>Worst mistakes</h2><p>None.</p>";
    const bool pictures = std::ranges::all_of(mistakes, is_picture, &Mistake::input);
    return fmt::format(R"(<h2>Worst mistakes</h2><div class="row">{}</div>)", pictures ? cards() : rows());
  }

 private:
  bool classifies() const { return !found_->top_k.empty(); }

  std::string name_of(std::int64_t index) const {
    const bool named = index >= 0 && index < std::ssize(options_->classes);
    return named ? escaped(options_->classes[index]) : std::to_string(index);
  }
  std::string class_name(std::int64_t index) const {
    if (found_->binary && (names_elements_ || options_->classes.size() != 2))
      return index == 1 ? "yes" : "no";
    return name_of(index);
  }
  std::string value_of(double value) const {
    return classifies() ? class_name(std::lround(value)) : number(value);
  }
  std::string place_of(const Mistake& mistake) const {
    if (found_->elements == 1) return std::to_string(mistake.sample);
    return fmt::format("{} at {}", mistake.sample,
                       names_elements_ ? name_of(mistake.element) : std::to_string(mistake.element));
  }
  std::string prediction_of(const Mistake& mistake) const {
    return value_of(mistake.predicted) +
           (classifies() ? " (" + number(std::round(1000 * mistake.confidence) / 10) + "%)" : "");
  }

  std::string matrix(const std::vector<std::int64_t>& counts, const std::vector<double>& shares,
                     std::int64_t classes) const {
    const auto colour = [&](std::int64_t at) { return colour_of(shares[at], at % (classes + 1) == 0); };
    if (classes > most_tabulated_classes) {
      std::vector<std::uint8_t> pixels;
      for (std::int64_t at = 0; at < classes * classes; ++at)
        std::ranges::copy(colour(at), std::back_inserter(pixels));
      return fmt::format(R"(<img class="map" alt="{} classes" src="{}">)", classes,
                         png_uri(pixels, static_cast<int>(classes)));
    }
    const bool short_names =
        std::ranges::all_of(options_->classes, [](const std::string& name) { return name.size() < 3; });
    const char* layout = classes <= 4 ? "few" : short_names ? "" : "turned";
    std::string head, body;
    for (std::int64_t row = 0; row < classes; ++row) {
      const std::string name = fmt::format(R"(<th title="{0}"><div>{0}</div></th>)", class_name(row));
      head += name;
      body += "<tr>" + name;
      for (std::int64_t at = row * classes; at < (row + 1) * classes; ++at) {
        body += counts[at] == 0 ? "<td></td>"
                                : fmt::format(R"(<td style="background:#{:02x}">{}</td>)",
                                              fmt::join(colour(at), ""), counts[at]);
      }
      body += "</tr>\n";
    }
    return fmt::format(R"(<table class="matrix {}"><thead><tr><th></th>{}</tr></thead>{}</table>)", layout,
                       head, body);
  }

  /// The commonest ones, which name what a large matrix can only show.
  std::string confusions(const std::vector<std::int64_t>& counts, const std::vector<double>& shares,
                         std::int64_t classes) const {
    std::vector<int> cells = detail::first_numbers(counts.size());
    std::erase_if(cells, [&](int at) { return counts[at] == 0 || at % (classes + 1) == 0; });
    if (cells.empty()) return "";
    std::ranges::sort(cells, {}, [&](int at) { return std::pair(-counts[at], at); });
    cells.resize(std::min<std::size_t>(cells.size(), classes > most_tabulated_classes ? 18 : 10));
    std::string html =
        R"(<table class="pairs"><tr><th>True</th><th>Taken for</th><th>Times</th><th>Share</th></tr>)";
    for (const int at : cells) {
      html += fmt::format("<tr><td>{}</td><td>{}</td><td>{}</td><td>{}</td></tr>\n", class_name(at / classes),
                          class_name(at % classes), counts[at], percent(shares[at]));
    }
    return html + "</table>";
  }

  std::string cards() const {
    double low = HUGE_VAL, high = -HUGE_VAL;
    for (const Mistake& mistake : found_->mistakes) {
      for (const double level : mistake.input.to_vector<double>()) {
        if (!std::isfinite(level)) continue;
        low = std::min(low, level);
        high = std::max(high, level);
      }
    }
    std::string html;
    for (const Mistake& mistake : found_->mistakes) {
      html += fmt::format(
          R"(<figure class="card"><img alt="sample {0}" src="{1}"><figcaption>true <b>{2}</b><br>)"
          R"(<span class="bad">predicted {3}</span><br><small>sample {0}<br>{4}</small></figcaption></figure>)",
          place_of(mistake), picture_uri(mistake.input, low, high), value_of(mistake.target),
          prediction_of(mistake), options_->describe ? escaped(options_->describe(mistake.sample)) : "");
    }
    return html;
  }

  std::string rows() const {
    constexpr std::size_t most_values = 8;
    std::string html =
        "<table><tr><th>Sample</th><th>True</th><th>Predicted</th><th>Error</th><th>Input</th></tr>";
    for (const Mistake& mistake : found_->mistakes) {
      const std::vector<double> values = mistake.input.to_vector<double>();
      const std::string input =
          options_->describe
              ? escaped(options_->describe(mistake.sample))
              : fmt::format("{:.5g}{}",
                            fmt::join(std::span(values).first(std::min(values.size(), most_values)), ", "),
                            values.size() > most_values ? ", …" : "");
      html += fmt::format("<tr><td>{}</td><td>{}</td><td>{}</td><td>{}</td><td><small>{}</small></td></tr>\n",
                          place_of(mistake), value_of(mistake.target), prediction_of(mistake),
                          number(mistake.error), input);
    }
    return html + "</table>";
  }

  const Assessment* found_;
  const ReportOptions* options_;
  /// Whether the names are those of a sample's labels or values, and not of classes.
  bool names_elements_;
};

}  // namespace

void write_report(const std::filesystem::path& path, const std::vector<Epoch>& history,
                  const Assessment& assessment, const ReportOptions& options) {
  detail::write_file(path, [&](detail::Replacement& file) {
    const Findings findings(assessment, options);
    const std::string page = fmt::format(
        "<!DOCTYPE html>\n<html lang=\"en\"><head><meta charset=\"utf-8\">"
        "<meta name=\"viewport\" content=\"width=device-width\"><title>{0}</title><style>{1}</style></head>\n"
        "<body><h1>{0}</h1>\n{2}\n{3}\n{4}\n{5}\n</body></html>\n",
        escaped(options.title), style, findings.headline(), curves(history), findings.confusion(),
        findings.mistakes());
    file.write(page);
  });
}

}  // namespace lamina
