// Faults of each kind that the cross-check must see. mutation_test.cpp measures how many it does.
#include "dispatch/check/cross_check.hpp"

#include <fmt/format.h>
#include <xbyak/xbyak.h>

#include <cstring>
#include <quantjit/authoring.hpp>
#include <set>

#include "dispatch/check/first_use.hpp"
#include "dispatch/check/guarded_buffers.hpp"
#include "dispatch/check/rotation_check.hpp"
#include "formats/descriptor/catalog.hpp"
#include "formats/descriptor/descriptor.hpp"
#include "formats/reference/demanding_sample.hpp"
#include "runtime/ops/trial_driver.hpp"
#include "support/helpers.hpp"
#include "support/random_descriptor.hpp"

using namespace test;

namespace {

constexpr qj::Variant kExact = {qj::Activations::f32};
constexpr qj::Variant kIntegers = {qj::Activations::i8};
constexpr qj::Variant kTile = {qj::Activations::i8, 3, 1};
constexpr qj::Isa kIsa = qj::Isa::avx2;
constexpr const char* kWrongResult = "but the interpreter gives";

std::string first_use_of(const qj::Format& format, qj::Order order, const qj::Kernel& kernel,
                         const qj::Driver& driver = qj::drive_on_trial) {
  return error_of([&] { qj::check_first_use(format, order, kernel, driver); });
}

qj::Kernel kernel_of(const qj::Format& format, qj::Order order, const qj::Variant& variant) {
  return {format, kIsa, variant, qj::emit_kernel(format, order, kIsa, variant)};
}

// The codes of a field in the sample for a kernel's first use.
std::set<std::uint32_t> sampled_codes(const qj::Format& format, const qj::Field& field,
                                      const qj::Variant& variant) {
  const qj::Geometry shape = qj::first_use_shape(format, variant);
  const qj::DemandingWeights weights(format, variant.mode, shape.rows, shape.in);
  std::set<std::uint32_t> codes;
  for (std::uint64_t row = 0; row < shape.rows; ++row) {
    for (std::uint64_t i = 0; i < shape.in; i += field.span) {
      const qj::EntryPlace place = format.place(field, i % format.unit_weights);
      const std::uint64_t start = field.scope == qj::Scope::row
                                      ? shape.header_offset(row)
                                      : shape.unit_offset(row, i / format.unit_weights);
      codes.insert(qj::read_cell(weights.matrix().data + start + place.byte_offset, *place.cell));
    }
  }
  return codes;
}

// The same format, but for two bits of a field that have changed places.
qj::FormatPtr with_bits_swapped(const std::string& type, int width, int first, int second) {
  std::string bits;
  for (int bit = 0; bit < width; ++bit) {
    bits += fmt::format("{{ byte = 0, bit = {}, width = 1 }},", bit == first    ? second
                                                                : bit == second ? first
                                                                                : bit);
  }
  return qj::parse_descriptor(fmt::format(R"(
      version = 1
      name = "swapped"
      block_weights = 32
      block_bytes = {}
      value = "d * q"
      [field]
      d = {{ type = {}, bits = [{}] }}
      q = {{ bits = [{{ byte = {}, width = 4, repeat = [[32, 4]] }}] }})",
                                          width / 8 + 16, type, bits, width / 8),
                              "swapped");
}

// Adds 1 to the byte `offset` from where one of its pointers starts, and then runs `inner`.
qj::MachineCode with_stray_write(const qj::MachineCode& inner, qj::Pointer pointer, int offset) {
  using namespace Xbyak::util;
  std::vector<std::uint8_t> bytes(inner.bytes.size() + 64);
  Xbyak::CodeGenerator code(bytes.size(), bytes.data());
  code.db(inner.bytes.data(), inner.bytes.size());
  code.mov(rax, ptr[rdi + static_cast<int>(pointer) * sizeof(qj::Walk)]);
  code.inc(byte[rax + offset]);
  code.jmp(&bytes[inner.entry]);
  bytes.resize(code.getSize());
  return {bytes, inner.bytes.size()};
}

}  // namespace

BOOST_AUTO_TEST_SUITE(cross_check)

BOOST_AUTO_TEST_CASE(the_sample_holds_every_entry_of_every_table) {
  std::vector<qj::FormatPtr> formats = qj::builtin_formats();
  for (unsigned seed = 1; seed <= 40; ++seed)
    formats.push_back(qj::parse_descriptor(random_descriptor(seed), "random"));
  int tables = 0;
  for (const qj::FormatPtr& format : formats) {
    for (const qj::Field& field : format->fields) {
      if (field.type != qj::FieldType::table || field.is_computed()) continue;
      ++tables;
      for (const qj::Variant& variant : {kExact, kIntegers})
        BOOST_TEST(sampled_codes(*format, field, variant).size() == 1U << field.width,
                   format->name);
    }
  }
  BOOST_TEST(tables > 20);
}

BOOST_AUTO_TEST_CASE(one_wrong_value_in_a_grid_is_refused,
                     *boost::unit_test::precondition(has_avx2)) {
  const qj::FormatPtr format = qj::find_format("iq1_s");
  const qj::FormatPtr wrong = qj::parse_descriptor(format->descriptor, "wrong");
  std::vector<std::uint8_t>& levels = const_cast<qj::Field&>(wrong->fields[1]).level_of;
  BOOST_TEST_REQUIRE(levels.size() == 2048 * 8);
  for (std::size_t item = 0; item < levels.size(); item += 331) {
    const std::uint8_t right = std::exchange(levels[item], (levels[item] + 1) % 3);
    const qj::Kernel kernel = kernel_of(*wrong, qj::Order::panel, item % 2 ? kExact : kIntegers);
    BOOST_TEST(mentions(first_use_of(*format, qj::Order::panel, kernel), kWrongResult));
    levels[item] = right;
  }
}

BOOST_AUTO_TEST_CASE(any_two_exponent_bits_are_told_apart,
                     *boost::unit_test::precondition(has_avx2)) {
  struct Float {
    const char* type;
    int width;
    int first;  // bit of the exponent
    int last;
  };
  for (const auto [type, width, first, last] : {Float{R"("f16")", 16, 10, 14},
                                                {R"("bf16")", 16, 7, 14},
                                                {R"("f32")", 32, 23, 30},
                                                {R"("e4m3")", 8, 3, 6},
                                                {R"("ue4m3")", 8, 3, 6},
                                                {R"("e5m2")", 8, 2, 6},
                                                {R"("power-of-two", bias = 127)", 8, 0, 7}}) {
    const qj::FormatPtr format = with_bits_swapped(type, width, 0, 0);
    for (int low = first; low <= last; ++low) {
      for (int high = low; high <= last; ++high) {
        const qj::Kernel kernel =
            kernel_of(*with_bits_swapped(type, width, low, high), qj::Order::row_major, kIntegers);
        BOOST_TEST_INFO(type << ", bits " << low << " and " << high);
        BOOST_TEST(mentions(first_use_of(*format, qj::Order::row_major, kernel),
                            low == high ? "no error" : kWrongResult));
      }
    }
  }
}

// A plan that takes the codes for a little smaller than they are sums one quad too many in 16 bits.
BOOST_AUTO_TEST_CASE(a_sum_that_can_overflow_is_refused,
                     *boost::unit_test::precondition(has_avx2)) {
  for (const char* name : {"q5_1", "q5_k"}) {
    const qj::FormatPtr format = qj::find_format(name);
    const qj::FormatPtr wrong = qj::parse_descriptor(format->descriptor, "wrong");
    const_cast<qj::Format&>(*wrong).integer_form->max_code = 16;
    for (const qj::Variant& variant : {kIntegers, kTile}) {
      const qj::Kernel kernel = kernel_of(*wrong, qj::Order::panel, variant);
      BOOST_TEST(mentions(first_use_of(*format, qj::Order::panel, kernel), kWrongResult));
    }
  }
}

// A fault in packing is like a bit that changes between the two readings of the weights.
BOOST_AUTO_TEST_CASE(the_interpreter_does_not_read_the_packed_bytes) {
  const qj::FormatPtr format = qj::find_format("q4_0");
  const qj::DemandingWeights weights(*format, kExact.mode, 16, 32);
  const Floats x = qj::demanding_activations(*format, kExact.mode, 1, 32);
  const qj::CrossCheck check(weights.matrix(), kExact.mode, x);
  const auto multiply = [&](const qj::Matrix& packed, std::span<const float> row,
                            std::span<float> y) {
    const AnyWeights view(Format::find("q4_0"), Order::panel, {16, 32},
                          std::as_bytes(std::span(packed.data, packed.stored.size)));
    contexts().back().matmulWT(row, view, y);
  };
  const auto verdict = [&] { return error_of([&] { check.run({qj::Order::panel}, multiply); }); };
  BOOST_TEST(verdict() == "no error");
  const_cast<std::uint8_t*>(weights.matrix().data)[5] ^= 1;
  BOOST_TEST(mentions(verdict(), kWrongResult));
}

BOOST_AUTO_TEST_CASE(a_wrong_rotation_is_refused) {
  const qj::Transform& transform = qj::find_format("turbo3")->transform;
  const Floats x = gaussian(256, 1);
  const auto verdict = [&](const std::function<void(Floats&)>& rotate) {
    Floats rotated = x;
    rotate(rotated);
    return error_of([&] { qj::check_rotation(transform, x, rotated); });
  };
  BOOST_TEST(verdict([&](Floats& values) { transform.rotate_activations(values); }) == "no error");
  BOOST_TEST(mentions(verdict([&](Floats& values) { transform.decode(values); }), "element 0 on"));
  BOOST_TEST(mentions(verdict([&](Floats& values) {
                        transform.rotate_activations(values);
                        values[200] += 0.01F;
                      }),
                      "element 128 on"));
}

BOOST_AUTO_TEST_CASE(a_guard_shows_any_write) {
  const auto verdict = [](const std::function<void(std::span<float>)>& write) {
    qj::GuardedBuffers buffers;
    write(buffers.output<float>("these", 5));
    return error_of([&] { buffers.require_intact(); });
  };
  constexpr int kFloats = qj::GuardedBuffers::kGuardBytes / 4;
  const volatile float zero = 0;
  BOOST_TEST(verdict([](auto values) { std::ranges::fill(values, 0); }) == "no error");
  BOOST_TEST(mentions(verdict([](auto values) { values.data()[-kFloats] = 0; }), "before these"));
  BOOST_TEST(mentions(verdict([](auto values) { values.data()[4 + kFloats] = 0; }), "past these"));
  BOOST_TEST(mentions(verdict([&](auto values) { values.data()[5] += zero; }), "past these"));
}

BOOST_AUTO_TEST_CASE(a_kernel_that_strays_from_any_buffer_is_refused,
                     *boost::unit_test::precondition(has_avx2)) {
  using qj::Pointer;
  const qj::FormatPtr format = qj::find_format("q4_0");
  const auto verdict = [&](const qj::Variant& variant, bool expands, Pointer pointer, int offset) {
    qj::KernelCode code = qj::emit_kernel(*format, qj::Order::row_major, kIsa, variant);
    qj::MachineCode& function = expands ? *code.expand : code.multiply;
    function = with_stray_write(function, pointer, offset);
    return first_use_of(*format, qj::Order::row_major, {*format, kIsa, variant, code});
  };
  for (const qj::Variant& variant : {kIntegers, kTile}) {
    const bool batched = variant.batched();
    BOOST_TEST(mentions(verdict(variant, false, Pointer::sums, -1), "before its sums"));
    BOOST_TEST(mentions(verdict(variant, false, Pointer::sums, 600), "past its sums"));
    BOOST_TEST(
        mentions(verdict(variant, false, Pointer::activations, -1), "before the prepared x"));
    BOOST_TEST(
        mentions(verdict(variant, false, Pointer::activations, 0), "changes the prepared x"));
    BOOST_TEST(
        mentions(verdict(variant, batched, Pointer::weights, -1), "before the padded weights"));
    BOOST_TEST(mentions(verdict(variant, batched, Pointer::weights, 3), "changes the weights"));
  }
  BOOST_TEST(mentions(verdict(kTile, true, Pointer::expanded, -1), "before the expanded weights"));
  BOOST_TEST(mentions(verdict(kTile, true, Pointer::expanded, 1500), "past the expanded weights"));
  BOOST_TEST(mentions(verdict(kTile, false, Pointer::prefetch, -1), "before the lines"));
}

BOOST_AUTO_TEST_CASE(a_driver_that_strays_or_skips_an_output_is_refused,
                     *boost::unit_test::precondition(has_avx2)) {
  const qj::FormatPtr format = qj::find_format("q4_0");
  const qj::Kernel kernel = kernel_of(*format, qj::Order::panel, kTile);
  const auto verdict = [&](const std::function<void(float* x, std::span<float> y)>& afterwards) {
    return first_use_of(*format, qj::Order::panel, kernel, [&](auto& own, auto& w, auto x, auto y) {
      qj::drive_on_trial(own, w, x, y);
      afterwards(const_cast<float*>(x.data()), y);
    });
  };
  BOOST_TEST(verdict([](float*, auto) {}) == "no error");
  BOOST_TEST(mentions(verdict([](float*, auto y) { y.data()[y.size()] = 0; }), "past y"));
  BOOST_TEST(mentions(verdict([](float* x, auto) { x[1] = 0; }), "changes x"));
  BOOST_TEST(mentions(first_use_of(*format, qj::Order::panel, kernel, [](auto&&...) {}), "nan"));
}

BOOST_AUTO_TEST_CASE(a_sample_that_overflows_proves_nothing,
                     *boost::unit_test::precondition(has_avx2)) {
  const Format format =
      Format::parse(replaced(Format::find("q4_0").info().descriptor, "d * ", "1e38 * 1e38 * d * "));
  const qj_kernel_info kernel =
      contexts().back().kernel(AnyWeights::random(format, Order::panel, {1, 32}, 1), 1);
  BOOST_TEST(kernel.isa == QJ_ISA_SCALAR);
  BOOST_TEST(mentions(kernel.reason, "ordinary codes overflow"));
}

BOOST_AUTO_TEST_CASE(the_api_checks_samples_and_given_weights) {
  const Context context({.threads = 2});
  const Format format = Format::find("turbo3");
  const AnyWeights weights = AnyWeights::random(format, Order::panel, {70, 256, 2}, 1);
  for (const Activations mode : kModes) {
    const quantjit::CrossCheckOptions options = {mode, kBatched};
    for (const double error :
         {quantjit::cross_check(context, format, {37, 384}, options),
          quantjit::cross_check(context, weights.expert(1).rows(5, 40), options)}) {
      BOOST_TEST((error > 0 && error < 1e-6));
    }
  }
  const auto complaint = [&](auto&&... operands) {
    return error_of([&] { quantjit::cross_check(context, operands...); });
  };
  BOOST_TEST(mentions(complaint(weights), "expert"));
  BOOST_TEST(mentions(complaint(format, quantjit::Shape{3, 100}), "ends inside a block"));
  BOOST_TEST(mentions(complaint(format, quantjit::Shape{3, 0}), "are empty"));
  const qj_cross_check_options neither = QJ_INIT(qj_cross_check_options);
  double error = 0;
  BOOST_TEST(qj_cross_check(context.handle(), &neither, &error) == QJ_ERROR_ARGUMENT);
}

BOOST_AUTO_TEST_SUITE_END()
