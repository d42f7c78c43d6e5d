// Graphs: each step against binary64, and a whole graph against its steps in turn.
#include <bit>
#include <cfloat>
#include <deque>
#include <numbers>

#include "formats/half.hpp"
#include "runtime/api/tensors.hpp"
#include "support/graphs.hpp"
#include "support/shares.hpp"

using namespace test;
using quantjit::Attention;
using quantjit::Cache;
using quantjit::Gating;
using quantjit::Matmul;
using quantjit::MatmulOptions;

namespace {

double logistic(double x) { return 1 / (1 + std::exp(-x)); }

double value_of(const qj_step& step, double x, double z) {
  const double cubic = std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x);
  switch (step.op) {
    case QJ_OP_ADD: return x + z;
    case QJ_OP_SUBTRACT: return x - z;
    case QJ_OP_MULTIPLY: return x * z;
    case QJ_OP_DIVIDE: return x / z;
    case QJ_OP_AFFINE: return step.a * x + step.b;
    case QJ_OP_CLAMP: return std::clamp<double>(x, step.a, step.b);
    case QJ_OP_SILU: return x * logistic(step.a * x);
    case QJ_OP_GELU: return x / 2 * std::erfc(-x / std::numbers::sqrt2);
    case QJ_OP_GELU_TANH: return x * logistic(2 * cubic);
    case QJ_OP_SIGMOID: return logistic(x);
    case QJ_OP_TANH: return std::tanh(x);
    case QJ_OP_EXP: return std::exp(x);
    case QJ_OP_SOFTPLUS: return x > 50 ? x : std::log1p(std::exp(x));
    case QJ_OP_ROOT: return std::sqrt(x);
    case QJ_OP_SIN: return std::sin(x);
    case QJ_OP_COS: return std::cos(x);
    default: return x;
  }
}

Doubles row_of(const qj_step& step, const Doubles& x, const Doubles& z, const Doubles& w) {
  const auto count = static_cast<double>(x.size());
  const double sum = std::accumulate(x.begin(), x.end(), 0.0);
  if (step.op == QJ_OP_SUM) return {sum};
  const double mean = step.op == QJ_OP_LAYER_NORM ? sum / count : 0;
  double squares = 0;
  double powers = 0;
  for (const double value : x) {
    squares += (value - mean) * (value - mean);
    powers += std::exp(step.a * value);
  }
  Doubles y(step.y.counts[0]);
  for (std::size_t i = 0; i < y.size(); ++i) {
    y[i] = value_of(step, x[i % x.size()], z[i % z.size()]);
    if (step.op == QJ_OP_RMS_NORM || step.op == QJ_OP_LAYER_NORM)
      y[i] = (x[i] - mean) / std::sqrt(squares / count + step.a);
    if (step.op == QJ_OP_L2_NORM) y[i] = x[i] / std::max<double>(std::sqrt(squares), step.a);
    if (step.op == QJ_OP_SOFTMAX) y[i] = std::exp(step.a * x[i]) / powers;
  }
  for (std::size_t i = 0; step.op >= QJ_OP_ROPE && i < z.size(); ++i) {
    const std::size_t first = step.op == QJ_OP_ROPE ? 2 * i : i;
    const std::size_t second = step.op == QJ_OP_ROPE ? 2 * i + 1 : i + z.size();
    y[first] = x[first] * z[i] - x[second] * w[i];
    y[second] = x[first] * w[i] + x[second] * z[i];
  }
  return y;
}

bool is_near(float actual, double expected, double bound) {
  if (std::isnan(expected)) return std::isnan(actual);
  return actual == static_cast<float>(expected) || std::abs(actual - expected) <= bound;
}

// Counts the wrong values of y, and the changed ones between them. y may be x.
int count_wrong(const Context& context, qj_step step, Grid& y, Grid& x, Grid z, Grid w) {
  Grid x_before = x;
  Grid restored = y;
  step.y = y.all();
  step.x = x.all();
  step.z = z.all();
  step.w = w.all();
  run_alone(context, step, 3);
  int wrong = 0;
  for (std::uint64_t row = 0; row < y.sizes[1] * y.sizes[2] * y.sizes[3]; ++row) {
    const Sizes at = {0, row, row / y.sizes[1], row / y.sizes[1] / y.sizes[2]};
    const auto read = [&](Grid& grid) {
      Doubles values(grid.sizes[0]);
      for (std::size_t i = 0; i < values.size(); ++i) values[i] = grid(i, at[1], at[2], at[3]);
      return values;
    };
    const Doubles expected = row_of(step, read(x_before), read(z), read(w));
    const double floor = step.op == QJ_OP_SUM ? x.sizes[0] : step.op == QJ_OP_SOFTMAX ? 0 : 1;
    for (std::size_t i = 0; i < expected.size(); ++i) {
      const float actual = restored(i, at[1], at[2], at[3]) = y(i, at[1], at[2], at[3]);
      wrong += is_near(actual, expected[i], 1e-6 * (std::abs(expected[i]) + floor)) ? 0 : 1;
    }
  }
  return wrong + (same_bits(restored.values, y.values) ? 0 : 1);
}

AnyWeights small_weights(const char* format, quantjit::Shape shape, unsigned seed) {
  Floats values = gaussian(shape.out * shape.in * shape.experts, seed);
  for (float& value : values) value /= std::sqrt(static_cast<float>(shape.in));
  return AnyWeights::quantize(Format::find(format), Order::panel, shape, values);
}

Numbers numbers_below(std::size_t count, int limit, unsigned seed) {
  std::mt19937 random(seed);
  Numbers numbers(count);
  for (std::int32_t& number : numbers) number = static_cast<std::int32_t>(random() % limit);
  return numbers;
}

// Random steps on a few arrays of the caller's, and on temporaries.
class Program {
 public:
  static constexpr std::uint64_t kHead = 32;
  static constexpr std::uint64_t kHeads = 8;
  static constexpr std::uint64_t kWidth = kHead * kHeads;
  static constexpr int kCallers = 4;

  Program(unsigned seed, std::uint64_t tokens) : seed_(seed), tokens_(tokens) {}

  // Returns the caller's arrays. With `in_turn`, each step has a graph of its own.
  Floats run(const Context& context, bool in_turn, const std::function<void(Graph&)>& launch) {
    random_.seed(seed_);
    Floats callers = gaussian(kCallers * 2 * size(), seed_);
    arrays_.clear();
    for (int i = 0; i < kCallers; ++i) arrays_.push_back(&callers[i * 2 * size()]);
    std::deque<Floats> stand_ins;
    const Numbers rows = numbers_below(tokens_, static_cast<int>(tokens_), seed_);
    Numbers places(tokens_);
    std::iota(places.begin(), places.end(), 0);
    std::ranges::shuffle(places, random_);
    const Numbers experts = numbers_below(2 * tokens_, 3, seed_);
    const Floats factors = gaussian(2 * tokens_, seed_);
    Graph graph(context);
    for (int count = 0; count < 30; ++count) {
      const bool is_fresh = below(3) != 0;
      float* fresh = nullptr;
      if (is_fresh)
        fresh = in_turn ? stand_ins.emplace_back(size()).data() : graph.temporary(size()).data();
      const std::uint64_t kind = below(12);
      if (kind < 8) {
        add_on_rows(graph, fresh);
      } else if (kind < 10) {
        add_product(graph, fresh,
                    {.chosen = 2, .experts = experts, .summed = 2, .factors = factors});
      } else if (kind == 10 && is_fresh) {
        add_attention(graph, fresh);
      } else if (is_fresh || below(2) == 0) {
        graph.add({.op = QJ_OP_GATHER,
                   .y = tensor(is_fresh ? fresh : any(), {kWidth, tokens_}),
                   .x = tensor(any(), {kWidth, tokens_}),
                   .z = tensor(rows.data(), {tokens_})});
      } else {
        const std::uint64_t table = below(kCallers);
        graph.add({.op = QJ_OP_SCATTER,
                   .y = tensor(arrays_[table], {kWidth, tokens_}),
                   .x = tensor(arrays_[table + 1 == arrays_.size() ? 0 : arrays_.size() - 1],
                               {kWidth, tokens_}),
                   .z = tensor(places.data(), {tokens_})});
      }
      if (is_fresh) arrays_.push_back(fresh);
      if (!in_turn) continue;
      launch(graph);
      graph = Graph(context);
    }
    launch(graph);
    return callers;
  }

 private:
  std::uint64_t size() const { return kWidth * tokens_; }
  std::uint64_t below(std::uint64_t limit) { return random_() % limit; }

  // Mostly one of the latest. A caller's has room to be shifted.
  float* any() {
    const std::uint64_t index = arrays_.size() - 1 - below(below(3) != 0 ? 2 : arrays_.size());
    return arrays_[index] +
           (index < kCallers && below(3) == 0 ? std::min(below(2 * kWidth), size()) : 0);
  }

  qj_tensor view(const float* data, const Sizes& shape, bool may_repeat) {
    qj_tensor result = tensor(data, {shape[0], shape[1], shape[2]});
    const std::array strides = {4 * shape[2] * shape[1], 4 * shape[2], std::uint64_t{4}};
    if (below(8) == 0) std::ranges::copy(strides, result.strides);
    if (may_repeat && below(3) == 0) result.counts[below(3)] = 1;
    return result;
  }

  void add_on_rows(Graph& graph, const float* fresh) {
    constexpr std::array kOps = {QJ_OP_COPY,     QJ_OP_ADD,  QJ_OP_SUBTRACT,   QJ_OP_MULTIPLY,
                                 QJ_OP_TANH,     QJ_OP_SILU, QJ_OP_LAYER_NORM, QJ_OP_RMS_NORM,
                                 QJ_OP_RMS_NORM, QJ_OP_ROPE, QJ_OP_ROPE_HALVES};
    Sizes shape = std::array<Sizes, 5>{{{kWidth, tokens_, 1},
                                        {kWidth, tokens_, 1},
                                        {kHead, kHeads, tokens_},
                                        {kHead, kHeads * tokens_, 1},
                                        {size(), 1, 1}}}[below(5)];
    if (fresh == nullptr && below(4) == 0) shape[0] /= 2;
    qj_step step = {.op = kOps[below(kOps.size())],
                    .y = view(fresh != nullptr ? fresh : any_result(), shape, false),
                    .x = view(any(), shape, below(4) == 0),
                    .a = 0.5F};
    if (step.op >= QJ_OP_ROPE) shape = {shape[0] / 4, 1, shape[2]};
    step.z = view(any(), shape, step.op < QJ_OP_ROPE);
    step.w = view(any(), shape, false);
    graph.add(step);
  }

  float* any_result() { return below(2) == 0 ? any() : arrays_[below(kCallers)]; }

  void add_product(Graph& graph, float* fresh, MatmulOptions options) {
    static const std::array dense = {small_weights("q4_k", {kWidth, kWidth}, 1),
                                     small_weights("q5_k", {kWidth, kWidth}, 2),
                                     small_weights("q8_0", {kWidth, kWidth}, 3)};
    static const AnyWeights stack = small_weights("q4_0", {kWidth, kWidth, 3}, 4);
    const bool is_dense = below(3) != 0;
    if (is_dense) options = {};
    if (is_dense && below(3) == 0) options = {.gate = dense[below(3)], .gating = Gating::silu};
    options.activations = below(4) != 0 ? Activations::i8 : Activations::f32;
    options.accumulate = fresh == nullptr && below(2) == 0;
    const std::span<const float> x(any(), size());
    const std::span y(fresh != nullptr ? fresh : any_result(), size());
    graph.add(Matmul(x, is_dense ? dense[below(3)] : stack, y, options));
  }

  void add_attention(Graph& graph, float* y) {
    const auto cache = [&] {
      return Cache{
          Format::find("f32"), std::as_bytes(std::span(any(), size())), 1, tokens_, 2, kHead};
    };
    const Cache keys = cache();
    const Cache values = cache();
    graph.add(Attention({any(), size()}, keys, values, {y, size()},
                        {.tokens = tokens_, .heads = kHeads, .causal = true}));
  }

  unsigned seed_;
  std::uint64_t tokens_;
  std::mt19937 random_;
  std::vector<float*> arrays_;
};

// A layer of Llama 3 8B. It is only planned, so its arrays and weights can be temporaries.
Graph planned_layer(std::uint64_t tokens) {
  constexpr std::uint64_t kModel = 4096;
  constexpr std::uint64_t kHead = 128;
  constexpr std::uint64_t kPositions = 4096;
  Graph graph(contexts().back());
  const Format format = Format::find("q8_0");
  const auto weights = [&](std::uint64_t out, std::uint64_t in) {
    return AnyWeights(format, Order::panel, {out, in},
                      graph.temporary<std::byte>(format.packed_size(Order::panel, {out, in})));
  };
  const auto product = [&](std::span<float> x, std::uint64_t out, MatmulOptions options = {},
                           std::span<float> y = {}) {
    options.activations = Activations::i8;
    options.accumulate = !y.empty();
    if (y.empty()) y = graph.temporary(out * tokens);
    graph.add(Matmul(x, weights(out, x.size() / tokens), y, options));
    return y;
  };
  const std::span residual = graph.temporary(kModel * tokens);
  const auto normalized = [&] {
    const std::span x = graph.temporary(kModel * tokens);
    const qj_tensor y = tensor(x.data(), {kModel, tokens});
    graph.add({.op = QJ_OP_RMS_NORM, .y = y, .x = tensor(residual.data(), {kModel, tokens})});
    graph.add({.op = QJ_OP_MULTIPLY,
               .y = y,
               .x = y,
               .z = tensor(graph.temporary(kModel).data(), {kModel})});
    return x;
  };
  const auto by_head = [&](std::span<float> x) {
    return tensor(x.data(), {kHead, x.size() / kHead / tokens, tokens});
  };
  const auto rotated = [&](std::span<float> x) {
    const qj_tensor turns =
        tensor(graph.temporary(kHead / 2 * tokens).data(), {kHead / 2, 1, tokens});
    graph.add({.op = QJ_OP_ROPE, .y = by_head(x), .x = by_head(x), .z = turns, .w = turns});
    return x;
  };
  const auto cached = [&](std::span<float> x) {
    const std::span rows = graph.temporary<quantjit::Float16>(8 * kHead * kPositions);
    graph.add({.op = QJ_OP_SCATTER,
               .y = tensor(rows.data(), {8 * kHead, kPositions}),
               .x = tensor(x.data(), {8 * kHead, tokens}),
               .z = tensor(graph.temporary<std::int32_t>(tokens).data(), {tokens})});
    return Cache{Format::find("f16"), std::as_bytes(rows), 1, kPositions, 8, kHead};
  };
  const std::span x = normalized();
  const std::span q = rotated(product(x, kModel));
  const Cache keys = cached(rotated(product(x, 8 * kHead)));
  const Cache values = cached(product(x, 8 * kHead));
  const std::span attended = graph.temporary(kModel * tokens);
  graph.add(Attention(q, keys, values, attended, {.tokens = tokens, .heads = 32, .causal = true}));
  product(attended, kModel, {}, residual);
  product(product(normalized(), 14336, {.gate = weights(14336, kModel), .gating = Gating::silu}),
          kModel, {}, residual);
  graph.finish();
  return graph;
}

}  // namespace

BOOST_AUTO_TEST_SUITE(graph)

BOOST_AUTO_TEST_CASE(each_step_on_floats_matches_binary64) {
  for (const Context& context : contexts()) {
    for (int op = QJ_OP_COPY; op <= QJ_OP_ROPE_HALVES; ++op) {
      unsigned seed = op;
      for (const std::uint64_t length : {1, 7, 16, 67, 133}) {
        const bool rotates = op >= QJ_OP_ROPE;
        if (op == QJ_OP_TOP_K || (rotates && length == 1)) continue;
        for (int variant = 0; variant < 6; ++variant, ++seed) {
          const Sizes sizes = {length, 3, variant % 2 + 1U, 2};
          Sizes others = {rotates ? length / (2 + variant % 2) : length, 3, sizes[2], 2};
          if (variant < 4 && (!rotates || variant != 0)) others[variant] = 1;
          Grid x(sizes, seed, kSpacings[variant % 3]);
          if (variant == 4) x(length / 2, 1) = NAN;
          Grid y({op == QJ_OP_SUM ? 1 : length, 3, sizes[2], 2}, 2, kSpacings[variant / 2]);
          const bool in_place = op != QJ_OP_SUM && (length + variant) % 4 == 0;
          BOOST_TEST_INFO(context.info().isa << ", op " << op << ", " << length << ", " << variant);
          BOOST_TEST(count_wrong(context, {.op = static_cast<qj_op>(op), .a = 0.7F, .b = 1.25F},
                                 in_place ? x : y, x, Grid(others, 3, kSpacings[seed % 3]),
                                 Grid(others, 4)) == 0);
        }
      }
    }
  }
}

BOOST_AUTO_TEST_CASE(a_first_operand_is_repeated_and_a_long_row_is_shared) {
  for (const qj_op op : {QJ_OP_COPY, QJ_OP_ADD, QJ_OP_DIVIDE, QJ_OP_EXP}) {
    for (const Sizes& sizes : {Sizes{9, 4, 1, 1}, Sizes{40000, 1, 1, 1}, Sizes{33333, 1, 1, 1}}) {
      for (const std::uint64_t length : {std::uint64_t{1}, sizes[0]}) {
        Grid y(sizes);
        Grid x({length, 1, 1, 1}, 2);
        const Grid z({sizes[0] + 1 - length, sizes[1], 1, 1}, 3);
        BOOST_TEST(count_wrong(contexts().back(), {.op = op}, y, x, z, z) == 0);
      }
    }
  }
}

BOOST_AUTO_TEST_CASE(functions_are_accurate_at_every_magnitude) {
  Floats x = {0, INFINITY, -INFINITY, FLT_MAX, -FLT_MAX, 88.7F, 88.8F, 89.5F, 99, -87, -103};
  for (int i = -600; i < 600; ++i) x.push_back(std::exp2(i / 7.0F) * (i % 2 == 0 ? 1 : -1));
  for (int i = -999; i < 999; ++i) x.push_back(static_cast<float>(i) / 11.3F);
  for (const Context& context : contexts()) {
    for (int op = QJ_OP_SIGMOID; op <= QJ_OP_COS; ++op) {
      Floats y(x.size());
      const qj_step step = {.op = static_cast<qj_op>(op),
                            .y = tensor(y.data(), {y.size()}),
                            .x = tensor(x.data(), {x.size()})};
      run_alone(context, step);
      for (std::size_t i = 0; i < x.size(); ++i) {
        const double expected = value_of(step, x[i], 0);
        if (!is_near(y[i], expected, 5e-7 * std::abs(expected) + FLT_MIN))
          BOOST_ERROR("op " << op << " of " << x[i] << " is " << y[i] << ", not " << expected);
      }
      BOOST_TEST(y[0] == static_cast<float>(value_of(step, 0, 0)));
    }
  }
}

BOOST_AUTO_TEST_CASE(softmax_takes_large_and_hidden_scores) {
  for (const Context& context : contexts()) {
    Floats x = {1e30F, -INFINITY, 1e30F, 0, -1e30F};
    run_alone(context,
              qj_step{.op = QJ_OP_SOFTMAX, .y = tensor(x.data(), {5}), .x = tensor(x.data(), {5})});
    BOOST_TEST((x == Floats{0.5F, 0, 0.5F, 0, 0}));
  }
}

BOOST_AUTO_TEST_CASE(operands_are_read_before_an_overlapping_result_is_written) {
  for (const qj_op op : {QJ_OP_COPY, QJ_OP_ADD, QJ_OP_SILU, QJ_OP_RMS_NORM}) {
    for (const int shift : {-37, -1, 1, 5, 74}) {
      Floats values = gaussian(400, 1);
      Floats apart(37 * 5);
      qj_step step = {.op = op,
                      .y = tensor(apart.data(), {37, 5}),
                      .x = tensor(&values[100], {37, 5}),
                      .z = tensor(&values[100 + shift], {37})};
      run_alone(contexts().back(), step);
      step.y.data = &values[100 + shift];
      run_alone(contexts().back(), step, 3);
      BOOST_TEST(same_bits(std::span(values).subspan(100 + shift, apart.size()), apart));
    }
  }
}

BOOST_AUTO_TEST_CASE(copies_convert) {
  const Grid x({21, 2, 1, 1}, 1, Spacing::transposed);
  const Numbers integers = {-3, 0, 1 << 20};
  for (const Context& context : contexts()) {
    Graph graph(context);
    const auto copy = [&](const qj_tensor& y, const qj_tensor& from) {
      graph.add({.op = QJ_OP_COPY, .y = y, .x = from});
      return y;
    };
    Floats y(42 + 42 + 3);
    copy(tensor(y.data(), {21, 2}),
         copy(tensor(graph.temporary<quantjit::Float16>(42).data(), {21, 2}), x.all()));
    copy(tensor(&y[42], {42}), copy(tensor(graph.temporary<quantjit::BFloat16>(42).data(), {42}),
                                    tensor(x.values.data(), {42})));
    copy(tensor(&y[84], {3}), tensor(integers.data(), {3}));
    run_in_stages(graph, 2);
    for (int i = 0; i < 42; ++i) {
      BOOST_TEST(y[i] == qj::half_to_float(qj::float_to_half(x.values[i % 21 * 2 + i / 21])));
      BOOST_TEST(y[42 + i] == qj::bfloat_to_float(qj::float_to_bfloat(x.values[i])));
    }
    BOOST_TEST((Floats(y.begin() + 84, y.end()) == Floats{-3, 0, 1 << 20}));
  }
}

BOOST_AUTO_TEST_CASE(top_k_lists_the_first_of_equal_values_first) {
  const Floats x = {1, -2, 7, 1, -INFINITY, /**/ -1, -0.0F, 0, NAN, -3};
  Numbers y(6);
  run_alone(
      contexts().back(),
      qj_step{.op = QJ_OP_TOP_K, .y = tensor(y.data(), {3, 2}), .x = tensor(x.data(), {5, 2})});
  BOOST_TEST((y == Numbers{2, 0, 3, 3, 1, 2}));
}

BOOST_AUTO_TEST_CASE(rows_are_gathered_and_scattered) {
  const std::vector<std::int64_t> rows = {4, 0, 2, 1, 3, 0};
  const qj_tensor z = tensor(rows.data(), {3, 2});
  for (const Spacing outer : kSpacings) {
    for (const Spacing inner : kSpacings) {
      Grid table({7, 5, 2, 3}, 1, outer);
      Grid picked({7, 3, 2, 3}, 2, inner);
      Grid target({7, 5, 2, 3}, 3, outer);
      Grid expected = target;
      Graph graph(contexts().back());
      graph.add({.op = QJ_OP_GATHER, .y = picked.all(), .x = table.all(), .z = z});
      graph.add({.op = QJ_OP_SCATTER, .y = target.all(), .x = picked.all(), .z = z});
      run_in_stages(graph, 3);
      int wrong = 0;
      for (int i = 0; i < 7 * 3 * 2 * 3; ++i) {
        const float value = table(i, rows[i / 7 % 6], i / 21, i / 42);
        expected(i, rows[i / 7 % 6], i / 21, i / 42) = value;
        wrong += picked(i, i / 7, i / 21, i / 42) == value ? 0 : 1;
      }
      BOOST_TEST(wrong == 0);
      BOOST_TEST(same_bits(target.values, expected.values));
    }
  }
}

BOOST_AUTO_TEST_CASE(rows_are_looked_up_in_each_expert) {
  const AnyWeights stack = small_weights("q4_0", {20, 64, 6}, 1).rows(3, 17);
  const Numbers rows = {16, 0};
  Floats y(64 * 2 * 6);
  run_alone(contexts().back(), qj_step{.op = QJ_OP_GATHER,
                                       .y = tensor(y.data(), {64, 2, 3, 2}),
                                       .z = tensor(rows.data(), {2}),
                                       .weights = stack.handle()});
  for (int i = 0; i < 12; ++i) {
    BOOST_TEST(same_bits(std::span(y).subspan(64 * i, 64),
                         stack.expert(i / 2).rows(rows[i % 2], 1).dequantize()));
  }
}

BOOST_AUTO_TEST_CASE(a_scatter_stores_as_a_cache_does) {
  const Format format = Format::find("q8_0");
  Grid x({64, 2, 1, 1}, 1, Spacing::transposed);
  const Numbers places = {3, 1};
  Bytes expected(4 * 68);
  for (int row = 0; row < 2; ++row) {
    Floats values(64);
    for (int i = 0; i < 64; ++i) values[i] = x(i, row);
    Cache{format, expected, 1, 4, 1, 64}.store(places[row], values);
  }
  Bytes stored(expected.size());
  qj_step step = {.op = QJ_OP_SCATTER,
                  .y = tensor(stored.data(), {68, 4}),
                  .x = x.all(),
                  .z = tensor(places.data(), {2}),
                  .format = format.handle()};
  run_alone(contexts().back(), step, 2);
  BOOST_TEST((stored == expected));
  step.format = nullptr;
  step.encode = [](const float*, void* row, std::int64_t count) {
    *static_cast<std::uint8_t*>(row) = count;
  };
  run_alone(contexts().back(), step, 2);
  expected[68] = expected[3 * 68] = std::byte{64};
  BOOST_TEST((stored == expected));
}

BOOST_AUTO_TEST_CASE(a_random_graph_gives_the_bits_of_its_steps_in_turn) {
  const Context& context = contexts().back();
  const Context pool({.threads = 3});
  const auto on_its_threads = [](Graph& graph) {
    graph.finish();
    graph.run();
  };
  const unsigned seeds = quick() ? 12 : 120;
  unsigned finite = 0;
  for (unsigned seed = 0; seed < seeds; ++seed) {
    BOOST_TEST_INFO_SCOPE("seed " << seed);
    Program program(seed, std::array{1, 2, 7, 24, 1, 200}[seed % 6]);
    const Floats expected = program.run(context, true, on_its_threads);
    finite += std::ranges::all_of(expected, [](float x) { return std::isfinite(x); }) ? 1 : 0;
    for (const std::uint64_t nth : {1, 3, 8, 64}) {
      const auto in_stages = [&](Graph& graph) { run_in_stages(graph, nth); };
      BOOST_TEST(same_bits(program.run(context, false, in_stages), expected), nth << " threads");
    }
    BOOST_TEST(same_bits(program.run(pool, false, on_its_threads), expected));
  }
  BOOST_TEST(finite > seeds * 0.8);
}

BOOST_AUTO_TEST_CASE(a_decoders_layer_takes_few_stages_and_rounds_x_once) {
  for (const std::uint64_t tokens : {1, 16, 512}) {
    const Graph graph = planned_layer(tokens);
    const std::span stages = graph.handle()->stages();
    BOOST_TEST(stages.size() <= 11);
    // The norm, its weight and one rounding; then q, k and v.
    BOOST_TEST(stages[0].size() == 1);
    BOOST_TEST(stages[0][0].steps.size() == 3);
    BOOST_TEST(stages[1].size() == 3);
    BOOST_TEST(graph.stage_name(1) == std::string("products"));
    BOOST_TEST(graph.stage_name(stages.size()) == nullptr);
  }
}

BOOST_AUTO_TEST_CASE(a_decoders_layer_keeps_64_threads_busy) {
  for (const std::uint64_t tokens : {1, 16, 512}) {
    const Graph graph = planned_layer(tokens);
    double work = 0;
    double time = 0;
    for (const qj::Stage& stage : graph.handle()->stages()) {
      double own = 0;
      double longest = 0;
      for (const qj::Task& task : stage) {
        const std::uint64_t shares = task.slices == 0 ? task.steps[0]->shares(64)
                                                      : qj::shares_for(task.work, task.slices, 64);
        own += task.work;
        longest = std::max(longest, static_cast<double>(task.work) / shares);
      }
      work += own;
      time += std::max(longest, own / 64);
    }
    BOOST_TEST(work / 64 / time > 0.9, tokens << " tokens keep them busy for " << work / 64 / time);
  }
}

BOOST_AUTO_TEST_CASE(experts_are_summed_with_the_same_bits_in_any_shares) {
  const AnyWeights stack = small_weights("q4_0", {2 * 75, 96, 4}, 1);
  const AnyWeights up = stack.rows(75, 75);
  const Floats bias = gaussian(4 * 75, 2);
  for (const Context& context : contexts()) {
    for (const Activations mode : {Activations::f32, Activations::i8}) {
      for (const std::size_t tokens : {1, 2, 5, 41}) {
        for (const std::uint64_t chosen : {1, 3}) {
          BOOST_TEST_INFO_SCOPE(context.info().isa << ", mode " << static_cast<int>(mode) << ", "
                                                   << tokens << " tokens, " << chosen);
          Numbers experts = numbers_below(3 * tokens, 5, tokens);
          for (std::int32_t& expert : experts) --expert;
          experts[0] = experts[2] = 1;
          const Floats x = gaussian(3 * tokens / chosen * 96, 3);
          const Floats factors = gaussian(3 * tokens, 4);
          MatmulOptions options = {
              .activations = mode, .bias = bias, .chosen = chosen, .experts = experts};
          if (chosen != 1) {
            options.gate = stack.rows(0, 75);
            options.gating = Gating::silu;
          }
          Floats each(3 * tokens * 75);
          context.matmulWT(x, up, each, options);
          options.summed = 3;
          options.factors = factors;
          options.accumulate = tokens == 5;
          const Floats before(tokens * 75, options.accumulate ? 1 : NAN);
          Floats y = before;
          context.matmulWT(x, up, y, options);
          int wrong = 0;
          for (std::size_t i = 0; i < y.size(); ++i) {
            double sum = options.accumulate ? 1 : 0;
            for (std::size_t slot = i / 75 * 3; slot < i / 75 * 3 + 3; ++slot)
              sum += double{factors[slot]} * each[slot * 75 + i % 75];
            wrong += is_near(y[i], sum, 1e-5) ? 0 : 1;
          }
          BOOST_TEST(wrong == 0);
          for (const std::uint64_t nth : {2, 7, 64}) {
            Floats shared = before;
            run_in_shares(context, Matmul(x, up, shared, options), nth);
            BOOST_TEST(same_bits(shared, y));
          }
          Floats in_graph = before;
          run_alone(context, Matmul(x, up, in_graph, options), 5);
          BOOST_TEST(same_bits(in_graph, y));
        }
      }
    }
  }
}

BOOST_AUTO_TEST_CASE(a_gate_takes_a_limit_a_shift_and_a_slope) {
  const AnyWeights up = small_weights("q8_0", {37, 64}, 1);
  const AnyWeights gate = small_weights("q8_0", {37, 64}, 2);
  const Floats x = gaussian(3 * 64, 3);
  for (const Context& context : contexts()) {
    const Floats u = multiply(context, x, up, Activations::f32);
    const Floats g = multiply(context, x, gate, Activations::f32);
    Floats y(u.size());
    context.matmulWT(
        x, up, y,
        {.gate = gate, .gating = Gating::silu, .limit = 0.5F, .shift = 1, .slope = 1.75F});
    for (std::size_t i = 0; i < y.size(); ++i) {
      const double low = std::min(g[i], 0.5F);
      BOOST_TEST(
          is_near(y[i], low * logistic(1.75 * low) * (std::clamp(u[i], -0.5F, 0.5F) + 1), 1e-6));
    }
  }
}

BOOST_AUTO_TEST_CASE(x_prepared_for_one_format_serves_another_that_takes_it_alike,
                     *boost::unit_test::precondition(has_avx2)) {
  std::vector<AnyWeights> weights;
  for (const char* name : {"q4_0", "q4_1", "q5_0", "q5_1", "q8_0", "q2_k", "q3_k", "q4_k", "q5_k",
                           "q6_k", "iq4_nl", "iq4_xs", "mxfp4", "turbo3", "turbo4"})
    weights.push_back(AnyWeights::random(Format::find(name), Order::panel, {32, 256}, 1));
  for (const Context& context : std::span(contexts()).subspan(1)) {
    int served = 0;
    for (const std::size_t m : {1, kBatched}) {
      const Floats x = gaussian(m * 256, 1);
      for (const AnyWeights& first : weights) {
        Floats y(m * 32);
        Bytes workspace(1 << 16);
        context.prepare(Matmul(x, first, y, Activations::i8), workspace, 0, 1);
        for (const AnyWeights& second : weights) {
          const Matmul call(x, second, y, Activations::i8);
          if (error_of([&] { context.compute(call, workspace, 0, 1); }) != "no error") continue;
          BOOST_TEST(same_bits(y, multiply(context, x, second, Activations::i8)),
                     first.format().name() << " for " << second.format().name());
          served += &first != &second ? 1 : 0;
        }
      }
    }
    BOOST_TEST(served > 0);
  }
}

BOOST_AUTO_TEST_CASE(an_empty_step_does_nothing) {
  Floats values = {1, 2};
  const Numbers rows = {0};
  for (const qj_tensor& y : {tensor(values.data(), {0, 2}), tensor(values.data(), {0, 2, 0})}) {
    for (const qj_op op : {QJ_OP_EXP, QJ_OP_GATHER, QJ_OP_SCATTER}) {
      run_alone(
          contexts().back(),
          qj_step{.op = op, .y = y, .x = tensor(&values[1], {1}), .z = tensor(rows.data(), {1})});
    }
  }
  BOOST_TEST((values == Floats{1, 2}));
}

BOOST_AUTO_TEST_CASE(bad_steps_are_refused) {
  Floats values(64);
  const Numbers numbers = {9, -1};
  const qj_tensor y = tensor(values.data(), {4, 2});
  const qj_tensor x = tensor(&values[32], {4, 2});
  const qj_tensor z = tensor(numbers.data(), {2});
  const auto error = [&](const qj_step& step) {
    return error_of([&] { run_alone(contexts().back(), step); });
  };
  qj_tensor crowded = y;
  crowded.strides[1] = 8;
  qj_tensor crooked = x;
  crooked.strides[1] = 17;
  BOOST_TEST(mentions(error({.y = y, .x = x}), "use a qj_op"));
  BOOST_TEST(mentions(error({.op = QJ_OP_ADD, .y = y, .x = x}), "`z` has 0 axes"));
  BOOST_TEST(mentions(error({.op = QJ_OP_ADD, .y = y, .x = x, .z = z}), "must hold F32"));
  BOOST_TEST(
      mentions(error({.op = QJ_OP_EXP, .y = y, .x = tensor(&values[32], {3})}), "[4, 2, 1, 1]"));
  BOOST_TEST(mentions(error({.op = QJ_OP_EXP, .y = crowded, .x = x}), "overlaps itself"));
  BOOST_TEST(mentions(error({.op = QJ_OP_EXP, .y = y, .x = crooked}), "no multiple of 4"));
  BOOST_TEST(mentions(error({.op = QJ_OP_EXP, .y = y, .x = tensor<float>(nullptr, {4})}), "NULL"));
  BOOST_TEST(mentions(error({.op = QJ_OP_COPY, .y = z, .x = tensor(values.data(), {2})}),
                      "cannot convert"));
  BOOST_TEST(mentions(error({.op = QJ_OP_SUM, .y = y, .x = x}), "a sum is one"));
  BOOST_TEST(
      mentions(error({.op = QJ_OP_TOP_K, .y = z, .x = tensor(values.data(), {1})}), "2 of 1"));
  BOOST_TEST(mentions(error({.op = QJ_OP_ROPE, .y = y, .x = x, .z = x, .w = x}), "at most half"));
  BOOST_TEST(mentions(error({.op = QJ_OP_GATHER, .y = y, .x = x, .z = z}), "row 9"));
  BOOST_TEST(mentions(error({.op = QJ_OP_GATHER, .y = y, .x = x, .z = x}), "row numbers"));
  BOOST_TEST(mentions(error({.op = QJ_OP_SCATTER, .y = y, .x = x, .z = tensor(&numbers[1], {1})}),
                      "row -1"));
  BOOST_TEST(mentions(error({.op = QJ_OP_SCATTER, .y = y, .x = y, .z = z}), "overlaps an operand"));

  const AnyWeights stack = small_weights("q8_0", {4, 32, 2}, 1);
  const auto product_error = [&](const MatmulOptions& options) {
    return error_of([&] {
      run_alone(contexts().back(), Matmul(1, std::span(values).last(32), 0, stack,
                                          std::span(values).first(8), 0, options));
    });
  };
  const Floats factors = {1, 1};
  BOOST_TEST(mentions(product_error({.chosen = 2, .experts = numbers}), "expert 9"));
  BOOST_TEST(
      mentions(product_error({.chosen = 2, .experts = numbers, .summed = 3, .factors = factors}),
               "a divisor"));
  BOOST_TEST(mentions(product_error({.chosen = 2, .experts = numbers, .summed = 2}), "factors"));
}

BOOST_AUTO_TEST_CASE(a_graph_is_built_then_finished_then_run) {
  Graph graph(contexts().back());
  Floats values(4);
  const auto copy_to = [&](const float* y) {
    return error_of([&] {
      graph.add({.op = QJ_OP_COPY, .y = tensor(y, {4}), .x = tensor(values.data(), {4})});
    });
  };
  const float* temporary = graph.temporary(4).data();
  BOOST_TEST(mentions(copy_to(temporary + 1), "20 bytes of a temporary that has 16"));
  BOOST_TEST(mentions(error_of([&] { graph.temporary(1ULL << 40); }), "split the work"));
  BOOST_TEST(copy_to(temporary) == "no error");
  BOOST_TEST(mentions(error_of([&] { graph.run(); }), "finish it first"));
  Bytes workspace(graph.finish().workspace_size);
  BOOST_TEST(mentions(copy_to(temporary), "is finished"));
  BOOST_TEST(mentions(error_of([&] { graph.compute(workspace, 1, 0, 1); }), "stage 1"));
  BOOST_TEST(mentions(error_of([&] { graph.compute(workspace, 0, 2, 2); }), "ith = 2"));
  workspace.pop_back();
  BOOST_TEST(mentions(error_of([&] { graph.compute(workspace, 0, 0, 1); }), "the graph needs"));
}

BOOST_AUTO_TEST_SUITE_END()
