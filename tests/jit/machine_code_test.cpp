// The emitted bytes: their instruction sets and their calling convention.
#include <Zydis/Zydis.h>
#include <xbyak/xbyak.h>

#include <set>

#include "dispatch/check/first_use.hpp"
#include "dispatch/cpu/cpu.hpp"
#include "formats/descriptor/catalog.hpp"
#include "formats/descriptor/descriptor.hpp"
#include "runtime/ops/trial_driver.hpp"
#include "support/helpers.hpp"
#ifdef __linux__
#include "support/linux/vnni_emulator.hpp"
#endif

using namespace test;

namespace {

constexpr std::array kInternalOrders = {qj::Order::row_major, qj::Order::input_major,
                                        qj::Order::panel};

std::vector<qj::Variant> some_variants(qj::Target target) {
  const int strips = target.has(qj::kAvx512) ? 2 : 1;
  return {{qj::Activations::f32, 1, 0},
          {.mode = qj::Activations::i8, .one_stream = true, .one_row_stream = true},
          {qj::Activations::f32, 3, strips},
          {qj::Activations::w7a7, 3, strips},
          {target.has(qj::kAvx512Bf16) ? qj::Activations::bf16 : qj::Activations::i8, 3, strips}};
}

bool belongs_to(qj::Target target, const std::string& set) {
  static const std::set<std::string> kAvx2 = {"I86",          "I186", "I386", "LONGMODE", "FAT_NOP",
                                              "SSE_PREFETCH", "AVX",  "AVX2", "FMA",      "F16C"};
  if (set == "AVX_VNNI") return target.has(qj::kAvxVnni);
  if (set.starts_with("AVX512_VNNI_")) return target.has(qj::kAvx512Vnni);
  if (set.starts_with("AVX512_VBMI_") || set.starts_with("AVX512_GFNI_"))
    return target.has(qj::kAvx512Vbmi);
  if (set.starts_with("AVX512_BF16_")) return target.has(qj::kAvx512Bf16);
  if (set.starts_with("AMX_")) return target.has(qj::kAmx);
  const bool skylake =
      set.starts_with("AVX512F_") || set.starts_with("AVX512BW_") || set.starts_with("AVX512DQ_");
  return kAvx2.contains(set) || (skylake && target.has(qj::kAvx512));
}

void check_instructions(qj::Target target, const qj::MachineCode& code) {
  ZydisDecoder decoder;
  ZydisDecoderInit(&decoder, ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64);
  std::set<ZydisISASet> sets;
  std::array<ZydisMnemonic, 2> last_two{};
  ZydisDecodedInstruction instruction;
  for (std::size_t at = code.entry; at < code.bytes.size(); at += instruction.length) {
    if (!ZYAN_SUCCESS(ZydisDecoderDecodeInstruction(&decoder, nullptr, &code.bytes[at],
                                                    code.bytes.size() - at, &instruction))) {
      BOOST_FAIL("no instruction at byte " << at);
    }
    sets.insert(instruction.meta.isa_set);
    last_two = {last_two[1], instruction.mnemonic};
  }
  for (const ZydisISASet set : sets)
    BOOST_TEST(belongs_to(target, ZydisISASetGetString(set)), ZydisISASetGetString(set));
  BOOST_TEST((last_two == std::array{ZYDIS_MNEMONIC_VZEROUPPER, ZYDIS_MNEMONIC_RET}));
}

// Calls `inner` with a sentinel in every callee-saved register, and traps if one has changed.
qj::MachineCode with_sentinels(const qj::MachineCode& inner) {
  using namespace Xbyak::util;
  std::vector<std::uint8_t> bytes(inner.bytes.size() + 512);
  Xbyak::CodeGenerator code(bytes.size(), bytes.data());
  code.db(inner.bytes.data(), inner.bytes.size());
  const std::array saved = {rbx, rbp, r12, r13, r14, r15};
  for (const Xbyak::Reg64& reg : saved) {
    code.push(reg);
    code.mov(reg, 0x5E471000 + reg.getIdx());
  }
  constexpr int kCanary = 0x0CA4A7;
  code.push(kCanary);
  code.call(&bytes[inner.entry]);
  Xbyak::Label damaged;
  code.pop(rax);
  code.cmp(rax, kCanary);
  code.jne(damaged);
  std::for_each(saved.rbegin(), saved.rend(), [&](const Xbyak::Reg64& reg) {
    code.cmp(reg, 0x5E471000 + reg.getIdx());
    code.jne(damaged);
    code.pop(reg);
  });
  code.ret();
  code.L(damaged);
  code.ud2();
  bytes.resize(code.getSize());
  return {bytes, inner.bytes.size()};
}

// Runs every kernel through its cross-check, inside the sentinels.
void run_all_kernels(qj::Isa isa, qj::Target target, std::span<const qj::Order> orders) {
  for (const qj::FormatPtr& format : qj::builtin_formats()) {
    for (const qj::Order order : orders) {
      for (const qj::Variant& variant : some_variants(target)) {
        qj::KernelCode code = qj::emit_kernel(*format, order, target, variant);
        code.multiply = with_sentinels(code.multiply);
        if (code.expand) code.expand = with_sentinels(*code.expand);
        BOOST_TEST_INFO(format->name << " " << qj::order_name(order) << " " << qj::isa_name(isa));
        BOOST_TEST(error_of([&] {
                     qj::check_first_use(*format, order, qj::Kernel(*format, target, variant, code),
                                         qj::drive_on_trial);
                   }) == "no error");
      }
    }
  }
}

}  // namespace

BOOST_AUTO_TEST_SUITE(machine_code)

BOOST_AUTO_TEST_CASE(no_instruction_lies_outside_its_isa) {
  std::vector<qj::Target> targets(qj::kIsas.begin() + 1,
                                  std::ranges::find(qj::kIsas, qj::Isa::amx));
  targets.push_back(targets.back().with(qj::kAvx512Vbmi).with(qj::kAvx512Bf16));
  for (const qj::FormatPtr& format : qj::builtin_formats()) {
    for (const qj::Target& target : targets) {
      for (const qj::Order order : kInternalOrders) {
        BOOST_TEST_INFO_SCOPE(format->name << " " << qj::order_name(order) << ", target "
                                           << &target - targets.data());
        for (const qj::Variant& variant : some_variants(target)) {
          const qj::KernelCode code = qj::emit_kernel(*format, order, target, variant);
          check_instructions(target, code.multiply);
          if (code.expand) check_instructions(target, *code.expand);
        }
      }
    }
  }
}

BOOST_AUTO_TEST_CASE(nor_does_one_of_the_kernels_for_tiles) {
  for (const qj::FormatPtr& format : qj::builtin_formats()) {
    for (const qj::Activations mode : {qj::Activations::w8a8, qj::Activations::bf16}) {
      BOOST_TEST_INFO_SCOPE(format->name << " " << qj::mode_name(mode));
      const qj::Variant variant = {.mode = mode, .rows = 19, .tile_strips = 2, .amx = true};
      check_instructions(qj::Isa::amx, qj::assemble(qj::plan_tile(*format, qj::Isa::amx, variant)));
    }
  }
}

BOOST_AUTO_TEST_CASE(another_nibble_order_gets_the_same_code_on_panels) {
  const qj::FormatPtr original = qj::find_format("q4_0");
  const qj::FormatPtr changed = qj::parse_descriptor(
      replaced(original->descriptor, "[[16, 8], [2, 4]]", "[[32, 4]]"), "changed");
  for (const qj::Order order : kInternalOrders) {
    const auto code = [&](const qj::FormatPtr& format) {
      return qj::emit_kernel(*format, order, qj::Isa::avx2, {qj::Activations::i8}).multiply.bytes;
    };
    BOOST_TEST((code(changed) == code(original)) == (order == qj::Order::panel));
  }
}

BOOST_AUTO_TEST_CASE(callee_saved_registers_survive, *boost::unit_test::precondition(has_avx2)) {
  for (const Context& context : std::span(contexts()).subspan(1)) {
    const auto isa = static_cast<qj::Isa>(context.info().isa);
    run_all_kernels(isa, qj::host_cpu().target(isa), kInternalOrders);
  }
}

#ifdef __linux__  // the emulator is a signal handler
BOOST_AUTO_TEST_CASE(vnni_kernels_pass_with_an_emulated_dot_product,
                     *boost::unit_test::precondition(has_avx2)) {
  const VnniEmulator emulator;
  const std::array panel = {qj::Order::panel};
  run_all_kernels(qj::Isa::avx_vnni, qj::Isa::avx_vnni, panel);
  if (qj_isa_available(QJ_ISA_AVX512) != 0)
    run_all_kernels(qj::Isa::avx512_vnni, qj::Isa::avx512_vnni, panel);
  BOOST_TEST((VnniEmulator::instructions() > 0 || qj_isa_available(QJ_ISA_AVX_VNNI) != 0));
}
#endif

BOOST_AUTO_TEST_SUITE_END()
