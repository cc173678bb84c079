#include "cpu/windows.hpp"

#include <algorithm>
#include <atomic>
#include <map>
#include <numeric>
#include <tuple>

#include "framework/core/bytes.hpp"

namespace lamina::detail::cpu {
namespace {

/// Makes the `count` entries at `first` `times` as many, each copy `step` further on. Returns their end.
Entry* repeat(Entry* first, std::int64_t count, std::int64_t times, Entry step) {
  for (std::int64_t i = 0; i < count; ++i) {
    Entry entry = first[i];
    for (std::int64_t copy = 1; copy < times; ++copy)
      first[copy * count + i] = entry = {entry.source + step.source, entry.row + step.row};
  }
  return first + count * times;
}

std::atomic<std::uint64_t> windows_made = 0;

/// A thread's latest lists. They also serve the next chunk, if that differs only in its samples.
struct Lists {
  /// Past this, each kind's entries replace the last one's.
  static constexpr std::int64_t most_kept = 1 << 16;
  struct Kind {
    std::int64_t first;
    std::int64_t pixels_each;
    std::int64_t terms;
  };
  std::tuple<std::uint64_t, Windows::Sizes, Range, Range, Range> key;
  std::int64_t samples = 0;
  std::vector<Entry> entries;
  std::vector<Kind> kinds;
};

}  // namespace

Range Range::piece(std::int64_t index, std::int64_t pieces, std::int64_t total, std::int64_t unit) {
  if (pieces == 1) return {0, total};
  const auto start = [&](std::int64_t at) {
    return std::min(total, divide_up(total, unit) * at / pieces * unit);
  };
  return {start(index), start(index + 1) - start(index)};
}

Chunks::Chunks(const Im2colLayout& layout, bool backward, std::int64_t rows, std::int64_t sharers) {
  const auto target = backward ? &ConvAxis::in : &ConvAxis::out;
  extents_ = {layout.batch, layout.depth.*target, layout.height.*target, layout.width.*target};
  while (cut_ > 0 && inner_ * extents_[cut_] <= rows) inner_ *= extents_[cut_--];
  for (int axis = 0; axis < cut_; ++axis) outer_ *= extents_[axis];
  const std::int64_t unit = outer_ > 4 * sharers ? 1 : sharers / std::gcd(sharers, outer_);
  pieces_ = std::min(extents_[cut_], round_up(divide_up(extents_[cut_], rows / inner_), unit));
}

Chunks::Chunk Chunks::operator[](std::int64_t index) const {
  const Range own = Range::piece(index % pieces_, pieces_, extents_[cut_]);
  std::int64_t outer = index / pieces_;
  Chunk chunk{{}, {(outer * extents_[cut_] + own.first) * inner_, own.count * inner_}};
  for (int axis = 3; axis >= 0; --axis) {
    chunk.box[axis] = axis > cut_    ? Range{0, extents_[axis]}
                      : axis == cut_ ? own
                                     : Range{outer % extents_[axis], 1};
    if (axis < cut_) outer /= extents_[axis];
  }
  return chunk;
}

Windows::Windows(const Im2colLayout& layout, bool backward)
    : axes_{sort_positions(layout.depth, backward), sort_positions(layout.height, backward),
            sort_positions(layout.width, backward)},
      serial_(++windows_made) {}

Windows::Axis Windows::sort_positions(const ConvAxis& axis, bool backward) {
  Axis sorted{backward ? axis.out : axis.in, axis.kernel, {}};
  // The taps that fall inside are evenly spaced, so the first and their number tell the kind.
  std::map<std::pair<int, std::size_t>, std::size_t> known;
  std::vector<Pair> taps;
  for (int position = 0; position < (backward ? axis.in : axis.out); ++position) {
    taps.clear();
    for (int tap = 0; tap < axis.kernel; ++tap) {
      const int source = backward ? axis.output_at(position, tap) : axis.input_at(position, tap);
      if (source >= 0) taps.push_back({tap, source});
    }
    const Pair first = taps.empty() ? Pair{} : taps[0];
    for (Pair& tap : taps) tap.source -= first.source;
    const auto [kind, is_new] = known.try_emplace({first.own, taps.size()}, known.size());
    if (is_new) sorted.kinds.push_back({taps, {}});
    sorted.kinds[kind->second].positions.push_back({position, first.source});
  }
  return sorted;
}

void Windows::each_kind(const Chunks::Chunk& chunk, const Sizes& sizes, const Visit& visit) const {
  const auto [channels, source_pitch, pixel_pitch, term_pitch] = sizes;
  const std::int64_t samples = chunk.box[0].count;
  const Entry next_sample{axes_[0].source * axes_[1].source * axes_[2].source * source_pitch,
                          chunk.rows.count / samples * pixel_pitch};
  thread_local Lists own;
  Lists& lists = own;
  const auto use = [&](const Lists::Kind& kind) {
    const Entry* terms = lists.entries.data() + kind.first;
    visit(chunk.box[0].first * next_sample.source,
          {terms + kind.terms, terms + kind.terms + kind.pixels_each * samples}, {terms, terms + kind.terms});
  };
  const std::tuple key(serial_, sizes, chunk.box[1], chunk.box[2], chunk.box[3]);
  if (lists.key == key && lists.samples >= samples) return void(std::ranges::for_each(lists.kinds, use));
  lists.key = key;
  lists.samples = 0;
  lists.kinds.clear();

  using Pairs = std::array<std::span<const Pair>, 3>;
  // Calls `add(offset in the source, position within `box`)` for each combination.
  const auto combine = [&](const Pairs& pairs, const std::array<Range, 4>& box, auto add) {
    for (const Pair d : pairs[0]) {
      for (const Pair h : pairs[1]) {
        const std::int64_t source = (d.source * axes_[1].source + h.source) * axes_[2].source;
        const std::int64_t line = (d.own - box[1].first) * box[2].count + h.own - box[2].first;
        for (const Pair w : pairs[2])
          add((source + w.source) * sizes.source_pitch, line * box[3].count + w.own - box[3].first);
      }
    }
  };
  const auto inside = [&](const Kind& kind, int axis) {
    const auto from = [&](std::int64_t position) {
      return std::ranges::lower_bound(kind.positions, position, {}, &Pair::own);
    };
    return std::span(from(chunk.box[axis + 1].first), from(chunk.box[axis + 1].end()));
  };
  const auto count = [](const Pairs& pairs) {
    return std::ssize(pairs[0]) * std::ssize(pairs[1]) * std::ssize(pairs[2]);
  };
  const std::array filter{Range{0, 1}, Range{0, axes_[0].kernel}, Range{0, axes_[1].kernel},
                          Range{0, axes_[2].kernel}};

  std::int64_t used = 0;
  for (const Kind& d : axes_[0].kinds) {
    for (const Kind& h : axes_[1].kinds) {
      for (const Kind& w : axes_[2].kinds) {
        const Pairs positions{inside(d, 0), inside(h, 1), inside(w, 2)};
        const Pairs taps{d.taps, h.taps, w.taps};
        if (count(positions) == 0) continue;
        const Lists::Kind kind{used > Lists::most_kept ? 0 : used, count(positions), count(taps) * channels};
        const std::int64_t size = kind.terms + kind.pixels_each * samples;
        used += size;
        lists.entries.resize(std::max(std::ssize(lists.entries), kind.first + size));
        Entry* next = &lists.entries[kind.first];
        combine(taps, filter, [&](std::int64_t source, std::int64_t tap) {
          *next = {source, tap * sizes.channels * sizes.term_pitch};
          next = repeat(next, 1, sizes.channels, {1, sizes.term_pitch});
        });
        combine(positions, chunk.box,
                [&](std::int64_t source, std::int64_t row) { *next++ = {source, row * sizes.pixel_pitch}; });
        repeat(next - kind.pixels_each, kind.pixels_each, samples, next_sample);
        use(lists.kinds.emplace_back(kind));
      }
    }
  }
  if (used <= Lists::most_kept) lists.samples = samples;
}

}  // namespace lamina::detail::cpu
