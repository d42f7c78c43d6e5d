// The contract of the C API.

#include <atomic>
#include <cmath>
#include <cstdlib>

#include <quantjit/graph.hpp>
#include <quantjit/tuning.hpp>

#include "support/blocks.hpp"

using namespace test;
using quantjit::Matmul;

extern "C" qj_status multiply_from_c(const float* x, const void* blocks, uint64_t size, uint64_t in,
                                     uint64_t out, float* y);

namespace {

std::atomic<std::uint64_t> allocations = 0;

void expect_error(qj_status status, qj_status expected, const char* message) {
  BOOST_TEST(status == expected);
  BOOST_TEST(mentions(qj_last_error(), message));
}

}  // namespace

// Not inlined, so that the compiler does not pair malloc with delete.
[[gnu::noinline]] void* operator new(std::size_t size) {
  ++allocations;
  if (void* memory = std::malloc(size)) return memory;
  throw std::bad_alloc();
}
[[gnu::noinline]] void* operator new(std::size_t size, const std::nothrow_t& /*tag*/) noexcept {
  ++allocations;
  return std::malloc(size);
}
// A std::pmr container takes this one.
[[gnu::noinline]] void* operator new(std::size_t size, std::align_val_t alignment) {
  ++allocations;
  if (void* memory = allocate_aligned(static_cast<std::size_t>(alignment), size)) return memory;
  throw std::bad_alloc();
}
[[gnu::noinline]] void operator delete(void* memory, std::align_val_t /*alignment*/) noexcept {
  free_aligned(memory);
}
[[gnu::noinline]] void operator delete(void* memory, std::size_t /*size*/,
                                       std::align_val_t /*alignment*/) noexcept {
  free_aligned(memory);
}
[[gnu::noinline]] void operator delete(void* memory) noexcept { std::free(memory); }
[[gnu::noinline]] void operator delete(void* memory, std::size_t /*size*/) noexcept {
  std::free(memory);
}

BOOST_AUTO_TEST_SUITE(api)

BOOST_AUTO_TEST_CASE(c_callers_multiply_and_get_statuses) {
  const Bytes blocks = q8_block(1) + q8_block(2);
  const Floats x(33, 127);
  Floats y(2, NAN);
  BOOST_TEST(multiply_from_c(x.data(), blocks.data(), blocks.size(), 32, 2, y.data()) == QJ_OK);
  BOOST_TEST((y == Floats{4064, 8128}));
  BOOST_TEST(multiply_from_c(nullptr, nullptr, 0, 0, 2, y.data()) == QJ_OK);
  BOOST_TEST((y == Floats{0, 0}));
  BOOST_TEST(multiply_from_c(x.data(), nullptr, 0, 32, 0, nullptr) == QJ_OK);
  expect_error(multiply_from_c(x.data(), blocks.data(), blocks.size(), 33, 1, y.data()),
               QJ_ERROR_ARGUMENT, "multiple of 32");
  expect_error(multiply_from_c(x.data(), blocks.data(), 67, 32, 2, y.data()), QJ_ERROR_ARGUMENT,
               "need 68 bytes");
  expect_error(multiply_from_c(x.data(), blocks.data(), 68, 32, 1ULL << 62, y.data()),
               QJ_ERROR_ARGUMENT, "overflows");
  expect_error(multiply_from_c(nullptr, blocks.data(), 68, 32, 2, y.data()), QJ_ERROR_ARGUMENT,
               "`x` is NULL");
}

BOOST_AUTO_TEST_CASE(one_flat_call_multiplies_a_row) {
  const Bytes array =
      filled(1, 0) + q8_block(1) + q8_block(3) + q8_block(2) + q8_block(4) + filled(9, 0);
  const Floats x(64, 127);
  Floats y(2, NAN);
  const auto matvec = [&](qj_order order, std::uint64_t size, std::uint64_t in) {
    return qj_matvec(contexts().back().handle(), Format::find("q8_0").handle(), order, &array[1],
                     size, 2, in, QJ_ACTIVATIONS_I8, x.data(), y.data());
  };
  BOOST_TEST(matvec(QJ_ORDER_INPUT_MAJOR, array.size() - 1, 64) == QJ_OK);
  BOOST_TEST((y == Floats{3 * 4064, 7 * 4064}));
  BOOST_TEST(matvec(QJ_ORDER_ROW_MAJOR, 136, 64) == QJ_OK);
  expect_error(matvec(QJ_ORDER_ROW_MAJOR, 135, 64), QJ_ERROR_ARGUMENT, "need 136 bytes");
  expect_error(matvec(QJ_ORDER_ROW_MAJOR, 136, 40), QJ_ERROR_ARGUMENT, "multiple of 32");
  BOOST_TEST((y == Floats{4 * 4064, 6 * 4064}));
  BOOST_TEST(matvec(QJ_ORDER_INPUT_MAJOR, 0, 0) == QJ_OK);
  BOOST_TEST((y == Floats{0, 0}));
}

// Under ASan, each of these would show a use after free.
BOOST_AUTO_TEST_CASE(what_comes_from_a_temporary_outlives_it) {
  const auto format = Format::parse(Format::find("q8_0").info().descriptor).info();
  const auto kernel = Context().kernel(weights_of("q8_0", 1, q8_block(1)), 1);
  BOOST_TEST(format.name == std::string("q8_0"));
  BOOST_TEST(mentions(kernel.name, "q8_0.row-major"));

  std::string log;
  std::optional<quantjit::ContextOptions> options(
      {.log = [&](std::string_view line) { log += line; }, .profile = quantjit::Profile()});
  const Context context(*options);
  options.reset();
  const Floats x(32, 127);
  Floats y(1);
  const Matmul call(x, weights_of("q8_0", 2, q8_block(1) + q8_block(2)).rows(1, 1), y);
  context.matmulWT(call);
  BOOST_TEST(y[0] == 8128);
  BOOST_TEST(mentions(log, "q8_0.row-major"));
}

BOOST_AUTO_TEST_CASE(no_order_is_assumed) {
  const qj_layout layout = QJ_INIT(qj_layout);
  std::uint64_t size = 0;
  expect_error(qj_packed_size(Format::find("q4_0").handle(), &layout, &size), QJ_ERROR_ARGUMENT,
               "no block order");
}

BOOST_AUTO_TEST_CASE(a_failure_leaves_a_null_handle) {
  qj_format* format = nullptr;
  BOOST_TEST(qj_format_find("q4_0", &format) == QJ_OK);
  qj_format_destroy(format);
  expect_error(qj_format_find("é\x1b\u009B\u2028", &format), QJ_ERROR_NOT_FOUND,
               "no format 'é\?\?\?\?\?\?'");
  BOOST_TEST(format == nullptr);
  expect_error(qj_format_parse("x", 1, &format), QJ_ERROR_DESCRIPTOR, "not valid TOML");
  expect_error(qj_format_find(nullptr, &format), QJ_ERROR_ARGUMENT, "`name` is NULL");
  expect_error(qj_matmul_wt(nullptr, nullptr), QJ_ERROR_ARGUMENT, "NULL");
}

BOOST_AUTO_TEST_CASE(structs_from_older_and_newer_headers_work) {
  struct Newer {
    qj_context_options options;
    std::uint64_t added;
  } newer = {{.struct_size = sizeof(Newer), .threads = 3}, 0};
  const auto threads = [&] {
    using namespace quantjit::detail;
    const auto context = make(qj_context_destroy, qj_context_create, &newer.options);
    return query<qj_context_info>(qj_context_get_info, context.get()).threads;
  };
  BOOST_TEST(threads() == 3);
  newer.added = 1;
  BOOST_TEST(mentions(error_of(threads), "upgrade the library"));
  newer.options.struct_size = offsetof(qj_context_options, threads);
  BOOST_TEST(threads() == Context().info().threads);
  newer.options.struct_size = 0;
  BOOST_TEST(mentions(error_of(threads), "QJ_INIT"));

  qj_format_info older = {.struct_size = offsetof(qj_format_info, block_bytes), .block_bytes = 777};
  BOOST_TEST(qj_format_get_info(Format::find("q4_0").handle(), &older) == QJ_OK);
  BOOST_TEST((older.block_weights == 32 && older.block_bytes == 777));
}

BOOST_AUTO_TEST_CASE(strides_of_x_and_y_leave_the_gaps_alone) {
  const AnyWeights weights = weights_of("q8_0", 2, q8_block(1) + q8_block(2));
  for (const Context& context : contexts()) {
    for (const int m : {2, kBatched}) {
      // Each row holds x, then y, then a gap.
      Floats rows = repeated(Floats(32, 127) + Floats(3, -1), m);
      context.matmulWT(
          Matmul(m, rows, 35, weights, std::span(rows).subspan(32), 35, Activations::i8));
      BOOST_TEST(rows == repeated(Floats(32, 127) + Floats{4064, 8128, -1}, m));
    }
  }
}

BOOST_AUTO_TEST_CASE(short_or_overlapping_operands_are_refused_untouched) {
  const AnyWeights weights = weights_of("q8_0", 2, q8_block(1) + q8_block(2));
  const Context& context = contexts().back();
  Floats x(64, 127);
  Floats y(3, -1);
  BOOST_TEST(mentions(error_of([&] { context.matmulWT(Matmul(2, x, 0, weights, y, 0)); }),
                      "y holds 3 floats, but 2 rows of 2 need 4"));
  BOOST_TEST(mentions(error_of([&] { context.matmulWT(std::span(x).first(32), weights, y); }),
                      "y has 3; give them equally many rows"));
  BOOST_TEST(
      mentions(error_of([&] { context.matmulWT(Matmul(3, x, 0, weights, y, 0)); }), "x holds 64"));
  BOOST_TEST(mentions(error_of([&] { context.matmulWT(Matmul(1, x, 31, weights, y, 0)); }),
                      "x_stride is 31"));
  BOOST_TEST(mentions(error_of([&] { context.matmulWT(std::span(x).first(33), weights, y); }),
                      "x has 33 values"));
  BOOST_TEST(
      mentions(error_of([&] { context.matmulWT(x, weights, std::span(x).last(4)); }), "overlap"));
  BOOST_TEST(mentions(error_of([&] { weights.dequantize(y); }), "holds 3"));
  BOOST_TEST(mentions(error_of([&] { weights.get(2, 0); }), "outside"));
  context.matmulWT(Matmul(0, {}, 0, weights, y, 0));
  BOOST_TEST((x == Floats(64, 127) && y == Floats(3, -1)));
}

BOOST_AUTO_TEST_CASE(warm_calls_do_not_allocate, *boost::unit_test::precondition(has_avx2)) {
  for (const Order order : kOrders) {
    const AnyWeights weights = AnyWeights::random(Format::find("turbo3"), order, {37, 384}, 1);
    for (const std::size_t m : {1, 19}) {
      const Floats x = gaussian(m * 384, 1);
      Floats y(m * 37);
      const Matmul call(x, weights, y, Activations::i8);
      contexts().back().matmulWT(call);
      const std::uint64_t before = allocations;
      contexts().back().matmulWT(call);
      const std::uint64_t after = allocations;
      BOOST_TEST(after == before);
    }
  }
}

BOOST_AUTO_TEST_CASE(rows_are_looked_up_without_allocating) {
  const std::vector<std::int32_t> rows = {19, 0, 19};
  for (const char* name : {"f16", "q8_0", "q4_k", "q6_k", "turbo3"}) {
    const AnyWeights table = AnyWeights::random(Format::find(name), Order::panel, {20, 512}, 1);
    Floats values(3 * 512);
    quantjit::Graph graph(contexts().back());
    graph.add({.op = QJ_OP_GATHER,
               .y = quantjit::tensor(&values[1024], {512}),
               .z = quantjit::tensor(&rows[2], {1}),
               .weights = table.handle()});
    graph.finish();
    graph.run();
    const std::uint64_t before = allocations;
    table.look_up(std::span(rows).first(2), values);
    graph.run();
    const std::uint64_t after = allocations;
    BOOST_TEST(after == before, name);
    const Floats last = table.rows(19, 1).dequantize();
    BOOST_TEST(same_bits(values, last + table.rows(0, 1).dequantize() + last));
    BOOST_TEST(mentions(error_of([&] { table.rows(0, 19).look_up(rows, values); }), "no row 19"));
    values.pop_back();
    BOOST_TEST(mentions(error_of([&] { table.look_up(rows, values); }), "holds 1535"));
  }
}

BOOST_AUTO_TEST_CASE(formats_are_found_by_their_gguf_type) {
  BOOST_TEST(Format::find_gguf_type(12).name() == "q4_k");
  for (const std::int64_t id : {-1, 26, 9999})
    BOOST_TEST(mentions(error_of([&] { Format::find_gguf_type(id); }), "no built-in format"));
}

BOOST_AUTO_TEST_CASE(the_headers_have_the_librarys_version) {
  using std::to_string;
  BOOST_TEST(qj_version() == to_string(QJ_VERSION_MAJOR) + "." + to_string(QJ_VERSION_MINOR) + "." +
                                 to_string(QJ_VERSION_PATCH));
}

BOOST_AUTO_TEST_CASE(scratch_stays_under_two_mebibytes, *boost::unit_test::precondition(has_avx2)) {
  const Format format = Format::find("q8_0");
  for (const auto [m, out, in] : {std::array<std::uint64_t, 3>{1, 150000, 32},
                                  {16, 150000, 32},
                                  {5120, 600, 32},
                                  {16, 32, 60000}}) {
    const Bytes zeros(format.packed_size(Order::panel, {out, in}));
    const AnyWeights weights(format, Order::panel, {out, in}, zeros);
    const Floats x(m * in);
    Floats y(m * out);
    for (const Activations mode : kModes) {
      const Context context({.threads = 1});
      const Matmul call(x, weights, y, mode);
      Bytes workspace(context.workspace_size(call));
      context.prepare(call, workspace, 0, 1);
      const std::size_t before = heap_bytes();
      context.compute(call, workspace, 0, 1);
      BOOST_TEST(heap_bytes() - before < 2U << 20);
    }
  }
}

BOOST_AUTO_TEST_SUITE_END()
