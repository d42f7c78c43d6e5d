// Valid descriptors that would cost too much to emit get the interpreter, quickly and with a
// reason.
#include <fmt/format.h>

#include <quantjit/authoring.hpp>

#include "jit/ir/builder.hpp"
#include "jit/x86/assembler.hpp"
#include "support/helpers.hpp"

using namespace test;

namespace {

// Fields a, b, ... each give every weight `width` bits, in planes of `plane` bits.
struct Outline {
  int weights;
  int fields;
  int width;
  int plane;
  std::string value;
  bool tables = false;
};

Format format_of(const Outline& outline) {
  const auto& [weights, fields, width, plane, value, tables] = outline;
  const int bits = weights * fields * width;
  std::string text = fmt::format(
      "version = 1\nname = \"costly\"\nblock_weights = {}\nblock_bytes = {}\nvalue = \"{}\"\n"
      "reserved = [{{ byte = 0, bit = {}, width = {} }}]\n[field]\n",
      weights, bits / 8 + 1, value, bits, 8 - bits % 8);
  for (int field = 0; field < fields; ++field) {
    text += fmt::format("{:c} = {{ {}bits = [", 'a' + field, tables ? "table = \"t\", " : "");
    for (int bit = field * width; bit < (field + 1) * width; bit += plane) {
      text += fmt::format("{{ byte = 0, bit = {}, width = {}, repeat = [[{}, {}]] }},",
                          bit * weights, plane, weights, plane);
    }
    text += "] }\n";
  }
  if (tables) {
    text += "[table]\nt = [";
    for (int code = 0; code < 1 << width; ++code) text += fmt::format("{},", code * 7 % 1000);
    text += "]\n";
  }
  return Format::parse(text);
}

std::string sum_text(const std::string& term, int count) {
  std::string sum = term;
  while (--count > 0) sum += "+" + term;
  return sum;
}

AnyWeights weights_in(const Format& format, Order order) {
  return AnyWeights::random(format, order, {2, format.info().in_multiple}, 1);
}

}  // namespace

BOOST_AUTO_TEST_SUITE(costly, *boost::unit_test::precondition(has_avx2))

BOOST_AUTO_TEST_CASE(each_limit_is_named_and_the_interpreter_serves) {
  const std::pair<Outline, const char*> cases[] = {
      {{1023, 1, 24, 1, sum_text("a", 256)}, "steps, and the limit is 16777216"},
      {{1023, 3, 10, 10, "a+b+c"}, "over 131072 operations"}};
  for (const auto& [outline, limit] : cases) {
    BOOST_TEST_INFO_SCOPE(limit);
    int refusals = 0;
    const Context context({.threads = 1, .log = [&](std::string_view line) {
                             refusals += line.find("served by") == std::string_view::npos ? 1 : 0;
                           }});
    const AnyWeights weights = weights_in(format_of(outline), Order::row_major);
    const qj_kernel_info kernel = context.kernel(weights, 6);
    BOOST_TEST(kernel.isa == QJ_ISA_SCALAR);
    BOOST_TEST(mentions(kernel.reason, limit));
    BOOST_TEST(context.info().fallback != nullptr);
    BOOST_TEST(refusals == 1, "no lower ISA is tried");
    BOOST_TEST(error_of([&] { quantjit::cross_check(context, weights); }) == "no error");
  }
}

BOOST_AUTO_TEST_CASE(a_lowering_is_refused_by_name) {
  const std::pair<Outline, const char*> cases[] = {
      {{1023, 1, 24, 1, sum_text("a", 256)}, "over 131072 operations"},
      {{1023, 4, 8, 8, "a+b+c+d", true}, "instructions, and the limit is 524288"}};
  for (const auto& [outline, limit] : cases) {
    const Format format = format_of(outline);
    BOOST_TEST(mentions(error_of([&] { quantjit::Lowering(format, Order::panel, {Isa::avx512}); }),
                        limit));
  }
}

BOOST_AUTO_TEST_CASE(a_frame_that_could_exhaust_the_stack_is_refused) {
  const auto verdict = [](int locals) {
    qj::Builder builder(qj::Isa::avx512);
    while (locals-- > 0) builder.store(builder.allocate_local(), builder.splat(0));
    return error_of([&] { qj::assemble(builder.finish()); });
  };
  BOOST_TEST(verdict(4096) == "no error");
  BOOST_TEST(mentions(verdict(4097), "bytes of stack, and the limit is 262144"));
}

BOOST_AUTO_TEST_CASE(the_kernels_of_a_call_to_experts_share_one_limit) {
  const auto served = [](const Format& format, const Context& context) {
    const AnyWeights experts =
        AnyWeights::random(format, Order::panel, {2, format.info().in_multiple, 2}, 1);
    qj_matmul call = QJ_INIT(qj_matmul);
    call.weights = experts.handle();
    call.m = 64;
    call.chosen = 1;
    qj_kernel_info kernel = QJ_INIT(qj_kernel_info);
    BOOST_TEST(qj_matmul_get_kernel(context.handle(), &call, &kernel) == QJ_OK);
    return std::string(kernel.reason);
  };
  const Context context({.threads = 1});
  BOOST_TEST(mentions(served(format_of({768, 4, 8, 8, "a+b+c+d", true}), context),
                      "together they take too long"));
  BOOST_TEST(context.info().kernels < 10);
  BOOST_TEST(mentions(served(Format::find("iq3_s"), context), "emitted and cross-checked"));
}

BOOST_AUTO_TEST_CASE(the_largest_block_and_table_still_get_kernels) {
  for (const Outline& outline :
       {Outline{1024, 2, 4, 2, "a * (b - 8)"}, Outline{1024, 1, 16, 16, "a", true}}) {
    const AnyWeights weights = weights_in(format_of(outline), Order::row_major);
    for (const Context& context : contexts()) {
      for (const int m : {1, 6, 48}) {
        const qj_kernel_info kernel = context.kernel(weights, m);
        BOOST_TEST(kernel.isa == context.info().isa, kernel.reason);
      }
    }
  }
}

BOOST_AUTO_TEST_SUITE_END()
