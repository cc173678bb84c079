// Attention that holds the scores of one block of queries at a time, and only for the keys that those see. A
// thread takes one head of one sample, so no sum is shared.

#include "framework/plan/lowering/attention.hpp"

#include <Eigen/Core>
#include <cmath>
#include <numbers>

#include "cpu/kernels/kernels.hpp"
#include "cpu/kernels/product_parts.hpp"

namespace lamina::detail::cpu {
namespace {

constexpr std::int64_t block_queries = 48;

/// What all heads share.
template <class T>
struct AttentionCall {
  AttentionProblem problem;
  /// Of the mask, which is added to the scores.
  Strides mask_strides;
  /// Of the keys and the values. If they are halves, each head widens those that it sees.
  DType cached;
  std::vector<std::byte*> operands = {};
  std::array<T*, 3> results = {};
  /// As the rows of a product or its terms, in steps of the first operand and of the other or the result.
  std::vector<Entry> queries_to_scores = {}, upstream_to_scores = {}, along_width = {}, scores_to_sums = {},
                     along_keys = {}, keys_to_sums = {}, along_queries = {};

  template <class Element = T>
  const Element* operand(int which) const {
    return reinterpret_cast<const Element*>(operands[which]);
  }
  std::int64_t widest() const { return std::max(problem.width, problem.value_width); }
  std::int64_t scores_pitch() const { return staging_pitch(problem.keys); }
  std::int64_t sums_pitch() const { return round_up(widest(), lanes<T>); }
  std::int64_t key_panel() const { return Panels<T>::pitch_for(problem.keys); }
  std::int64_t width_panel() const { return Panels<T>::pitch_for(widest()); }

  void list_entries() {
    queries_to_scores = evenly_spaced(block_queries, {problem.heads * problem.width, scores_pitch()});
    upstream_to_scores = evenly_spaced(block_queries, {problem.heads * problem.value_width, scores_pitch()});
    along_width = evenly_spaced(widest(), {1, key_panel()});
    scores_to_sums = evenly_spaced(block_queries, {scores_pitch(), sums_pitch()});
    along_keys = evenly_spaced(problem.keys, {1, width_panel()});
    keys_to_sums = evenly_spaced(problem.keys, {1, sums_pitch()});
    along_queries = evenly_spaced(block_queries, {scores_pitch(), width_panel()});
  }
};

template <class T>
class Head {
 public:
  Head(const AttentionCall<T>& call, std::int64_t number)
      : call_(call),
        problem_(call.problem),
        sample_(number / problem_.heads),
        head_(number % problem_.heads),
        keys_(problem_.lengths == none ? problem_.keys
                                       : call.template operand<std::int32_t>(problem_.lengths)[sample_]),
        free_(workspace<T>(2 * block_queries * call.scores_pitch() +
                           (7 * round_up(problem_.keys, 64) + 2 * block_queries + 64) *
                               (round_up(call.widest(), 64)))) {
    if (call.cached == DType::bf16) widen<BFloat16>();
    if (call.cached == DType::f16) widen<Float16>();
  }

  template <class Half>
  void widen() {
    for (int which = 1; which <= 2; ++which) {
      const Matrix<const Half> from = in_memory<Half>(which);
      const Matrix<T> to{take(keys_ * width_of(which)), width_of(which)};
      for (std::int64_t key = 0; key < keys_; ++key) {
        for (std::int64_t at = 0; at < to.pitch; at += 32) __builtin_prefetch(from.from(key + 16, at).data);
        std::copy_n(from.from(key, 0).data, to.pitch, to.from(key, 0).data);
      }
      widened_.at(which - 1) = to;
    }
  }

  void forward() {
    // For a lone query, packing would take longer than the products.
    const bool packs = problem_.queries > 1;
    const Panels<T> keys = packs ? across(1) : Panels<T>{},
                    values = packs ? along(operand(2), keys_, problem_.value_width) : Panels<T>{};
    T* const sums = take(block_queries * call_.sums_pitch());
    each_block([&](Range block, std::int64_t seen) {
      if (packs)
        product(operand(0).from(block.first, 0).data, keys.part({0, seen}), scores_, call_.queries_to_scores,
                block.count, call_.along_width, problem_.width);
      if (!packs)
        Line(scores_, seen).matrix().noalias() =
            rows(1, seen) * ConstLine(operand(0).data, problem_.width).matrix();
      for (std::int64_t row = 0; row < block.count; ++row)
        normalise(block.first + row, scores_ + row * call_.scores_pitch(), seen);
      if (packs) product(scores_, values, sums, call_.scores_to_sums, block.count, call_.along_keys, seen);
      if (!packs)
        Line(sums, problem_.value_width).matrix().noalias() =
            rows(2, seen).transpose() * Line(scores_, seen).matrix();
      store(result(0, problem_.queries, problem_.value_width).from(block.first, 0), sums, block.count,
            problem_.value_width);
    });
  }

  void backward() {
    const std::int64_t width = problem_.width, value_width = problem_.value_width,
                       pitch = call_.scores_pitch();
    const Panels<T> keys_across = across(1), values_across = across(2),
                    keys = along(operand(1), keys_, width);
    T* const slopes = take(block_queries * pitch);
    T* const sums = take(block_queries * call_.sums_pitch());
    T* const by_key = take(2 * problem_.keys * call_.sums_pitch());
    T* const by_value = by_key + problem_.keys * call_.sums_pitch();
    std::fill(by_key, by_value + (by_value - by_key), T{0});
    each_block([&, spare = free_](Range block, std::int64_t seen) {
      const Matrix<const T> queries = operand(0).from(block.first, 0),
                            upstream = operand(problem_.upstream).from(block.first, 0);
      product(queries.data, keys_across.part({0, seen}), scores_, call_.queries_to_scores, block.count,
              call_.along_width, width);
      product(upstream.data, values_across.part({0, seen}), slopes, call_.upstream_to_scores, block.count,
              call_.along_width, value_width);
      for (std::int64_t row = 0; row < block.count; ++row)
        differentiate(block.first + row, scores_ + row * pitch, slopes + row * pitch, seen);
      product(slopes, keys, sums, call_.scores_to_sums, block.count, call_.along_keys, seen);
      store(result(0, problem_.queries, width).from(block.first, 0), sums, block.count, width);
      free_ = spare;
      product(slopes, along(queries, block.count, width), by_key, call_.keys_to_sums, seen,
              call_.along_queries, block.count, true);
      free_ = spare;
      product(scores_, along(upstream, block.count, value_width), by_value, call_.keys_to_sums, seen,
              call_.along_queries, block.count, true);
    });
    store(result(1, problem_.keys, width), by_key, problem_.keys, width);
    store(result(2, problem_.keys, value_width), by_value, problem_.keys, value_width);
  }

 private:
  using Line = Eigen::Map<Eigen::Array<T, Eigen::Dynamic, 1>>;
  using ConstLine = Eigen::Map<const Eigen::Array<T, Eigen::Dynamic, 1>>;
  using Rows = Eigen::Map<const Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>, 0,
                          Eigen::OuterStride<>>;
  static constexpr T infinity = std::numeric_limits<T>::infinity();

  T* take(std::int64_t elements) { return std::exchange(free_, free_ + round_up(elements, 16)); }
  std::int64_t width_of(int which) const { return which < 2 ? problem_.width : problem_.value_width; }
  /// This head's rows of the query, the key, the value or the upstream.
  Matrix<const T> operand(int which) const {
    return is_half(call_.cached) && (which == 1 || which == 2) ? widened_.at(which - 1) : in_memory<T>(which);
  }
  template <class Element>
  Matrix<const Element> in_memory(int which) const {
    const bool by_key = which == 1 || which == 2;
    const std::int64_t heads = by_key ? problem_.key_heads : problem_.heads;
    const std::int64_t first =
        sample_ * (by_key ? problem_.keys : problem_.queries) * heads + head_ / (problem_.heads / heads);
    return {call_.template operand<Element>(which) + first * width_of(which), heads * width_of(which)};
  }
  Matrix<T> result(int which, std::int64_t length, std::int64_t width) const {
    return {call_.results.at(which) + (sample_ * length * problem_.heads + head_) * width,
            problem_.heads * width};
  }
  Rows rows(int which, std::int64_t count) const {
    return {operand(which).data, count, width_of(which), Eigen::OuterStride<>(operand(which).pitch)};
  }

  /// Panels with a column for each key.
  Panels<T> across(int which) {
    Panels<T> panels{nullptr, width_of(which), keys_, call_.key_panel()};
    panels.data = take(panels.size());
    panels.fill_transposed(operand(which));
    return panels;
  }
  Panels<T> along(Matrix<const T> from, std::int64_t count, std::int64_t width) {
    Panels<T> panels{nullptr, count, width, call_.width_panel()};
    panels.data = take(panels.size());
    for (std::int64_t panel = 0; panel < panels.count(); ++panel)
      copy(panels[panel], from.from(0, panel * panels.pitch), count, panels.width(panel), false);
    return panels;
  }
  static void product(const T* left, const Panels<T>& right, T* result, Entries rows, std::int64_t row_count,
                      Entries terms, std::int64_t term_count, bool add = false) {
    Prefetcher nothing;
    multiply(left, right, result, rows.first(row_count), terms.first(term_count), add, nothing);
  }
  void store(Matrix<T> to, const T* sums, std::int64_t count, std::int64_t width) const {
    copy(to, {sums, call_.sums_pitch()}, count, width, false);
  }

  std::int64_t keys_seen_by(std::int64_t query) const {
    return problem_.pass.causal
               ? std::clamp<std::int64_t>(query + 1 + (problem_.pass.from_end ? keys_ - problem_.queries : 0),
                                          0, keys_)
               : keys_;
  }
  void each_block(auto visit) const {
    for (std::int64_t first = 0; first < problem_.queries; first += block_queries) {
      const Range block{first, std::min(block_queries, problem_.queries - first)};
      visit(block, keys_seen_by(block.end() - 1));
    }
  }
  std::int64_t place_of(std::int64_t query) const {
    return (sample_ * problem_.heads + head_) * problem_.queries + query;
  }

  /// Those of the block's `seen` scores that `query` sees, scaled and masked. The others become 0.
  Line own_scores(std::int64_t query, T* scores, std::int64_t seen) const {
    Line own(scores, keys_seen_by(query));
    std::fill(scores + own.size(), scores + seen, T{0});
    own *= scale_;
    if (problem_.mask == none) return own;
    const Strides& strides = call_.mask_strides;
    const T* const mask =
        call_.operand(problem_.mask) + sample_ * strides[0] + head_ * strides[1] + query * strides[2];
    for (std::int64_t key = 0; key < own.size(); ++key)
      scores[key] = mask[key] == -infinity ? -infinity : scores[key] + mask[key];
    return own;
  }

  /// Calls `visit(key, dropout's factor)`, with the numbers that the same step draws when it runs as ops.
  void each_kept(std::int64_t query, std::int64_t count, auto visit) const {
    const double rate = problem_.pass.dropout;
    if (rate == 0) {
      for (std::int64_t key = 0; key < count; ++key) visit(key, T{1});
      return;
    }
    const std::int64_t stream = *call_.template operand<std::int64_t>(problem_.random_key);
    const std::int64_t number = call_.template operand<std::int64_t>(problem_.sample_numbers)[sample_];
    const std::int64_t first = ((number * problem_.heads + head_) * problem_.queries + query) * problem_.keys;
    const T factor = rate < 1 ? 1 / (1 - rate) : 0;
    for (std::int64_t key = 0; key < count; ++key)
      visit(key, fn::uniform(stream, first + key) >= static_cast<float>(rate) ? factor : T{0});
  }

  void normalise(std::int64_t query, T* scores, std::int64_t seen) const {
    Line own = own_scores(query, scores, seen);
    const T largest = own.size() > 0 ? own.maxCoeff() : -infinity;
    own = (own - (largest == -infinity ? 0 : largest)).exp();
    const T total = own.sum(), factor = total == 0 ? 0 : 1 / total;
    each_kept(query, own.size(), [=](std::int64_t key, T kept) { scores[key] *= factor * kept; });
    if (call_.results[1] != nullptr)
      call_.results[1][place_of(query)] =
          total == 0 ? infinity : (largest + std::log(total)) * std::numbers::log2e;
  }

  /// Turns the scores into weights, and the weights' gradients into those of the products.
  void differentiate(std::int64_t query, T* __restrict scores, T* __restrict slopes,
                     std::int64_t seen) const {
    Line own = own_scores(query, scores, seen);
    own = (own - static_cast<T>(call_.operand(problem_.log_sum_exp)[place_of(query)] * std::numbers::ln2))
              .exp();
    const T expected =
        call_.operand(problem_.row_sums)[(sample_ * problem_.queries + query) * problem_.heads + head_];
    each_kept(query, own.size(), [=, scale = scale_](std::int64_t key, T kept) {
      slopes[key] = scores[key] * (slopes[key] * kept - expected) * scale;
      scores[key] *= kept;
    });
    std::fill(slopes + own.size(), slopes + seen, T{0});
  }

  const AttentionCall<T>& call_;
  const AttentionProblem& problem_;
  std::int64_t sample_, head_;
  /// Those that this sample has.
  std::int64_t keys_;
  /// The rest of the thread's workspace.
  T* free_;
  std::array<Matrix<const T>, 2> widened_ = {};
  T* scores_ = take(block_queries * call_.scores_pitch());
  T scale_ = 1 / std::sqrt(static_cast<double>(problem_.width));
};

template <class T>
Launcher attention_launcher(const AttentionProblem& problem, const Strides& mask_strides, DType cached) {
  return [=](const Task& task, Addresses addresses) -> std::function<void()> {
    AttentionCall<T> call{problem, mask_strides, cached};
    for (const SlotId slot : task.call->operands) call.operands.push_back(addresses[slot]);
    for (std::size_t at = 0; const SlotId slot : task.call->results)
      call.results.at(at++) = slot == none ? nullptr : reinterpret_cast<T*>(addresses[slot]);
    call.list_entries();
    return [call] {
      parallel_for(call.problem.batch * call.problem.heads, [&](std::int64_t number) {
        Head<T> head(call, number);
        call.problem.pass.backward ? head.backward() : head.forward();
      });
    };
  };
}

}  // namespace

NodeId lower_attention(Lowering& out, const Node& node) {
  const AttentionProblem problem(out.graph, node);
  const DType dtype = widened(node.dtype);
  NodeIds operands = node.inputs;
  Strides mask_strides;
  if (problem.mask != none) {
    NodeId& mask = operands[problem.mask];
    const Shape shape = out.graph[mask].shape.erased(3).inserted(3, problem.keys);
    mask = out.broadcast(mask, shape);
    if (!is_real(out.graph[mask].dtype))
      mask = out.apply(Fn::where, dtype,
                       {mask, out.constant(dtype, shape, 0), out.constant(dtype, shape, -HUGE_VAL)});
    mask_strides = Layout::row_major(shape).strides;
  }
  // Widening all of a key-value cache would cost its capacity in each call.
  const DType cached = out.graph[operands[1]].dtype;
  for (int which = 0; NodeId & x : operands) {
    const bool stays = !is_real(out.graph[x].dtype) || (is_half(cached) && (which == 1 || which == 2));
    x = out.in_memory(stays ? x : out.cast(x, dtype));
    ++which;
  }
  const Launcher launcher = (dtype == DType::f64 ? attention_launcher<double>
                                                 : attention_launcher<float>)(problem, mask_strides, cached);
  return out.cast(
      out.call({.name = "attention", .launcher = launcher, .later_results = problem.later_results(dtype)},
               operands, dtype, node.shape),
      node.dtype);
}

}  // namespace lamina::detail::cpu
