#include <Zydis/Zydis.h>

#include "cli/commands/authoring.hpp"
#include "io/terminal.hpp"

namespace jitbench {
namespace {

// Addresses count from the start of the constants.
std::string disassemble(const qj_function_info& function) {
  const auto* code = static_cast<const std::uint8_t*>(function.code);
  ZydisDecoder decoder;
  ZydisDecoderInit(&decoder, ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64);
  ZydisFormatter formatter;
  ZydisFormatterInit(&formatter, ZYDIS_FORMATTER_STYLE_INTEL);
  ZydisFormatterSetProperty(&formatter, ZYDIS_FORMATTER_PROP_ADDR_PADDING_ABSOLUTE,
                            ZYDIS_PADDING_DISABLED);

  ZydisDecodedInstruction instruction;
  std::array<ZydisDecodedOperand, ZYDIS_MAX_OPERAND_COUNT> operands;
  std::array<char, 256> line;
  std::string text;
  for (std::uint64_t at = function.entry; at < function.size; at += instruction.length) {
    if (ZYAN_FAILED(ZydisDecoderDecodeFull(&decoder, code + at, function.size - at, &instruction,
                                           operands.data())) ||
        ZYAN_FAILED(ZydisFormatterFormatInstruction(&formatter, &instruction, operands.data(),
                                                    instruction.operand_count_visible, line.data(),
                                                    line.size(), at, nullptr))) {
      fail("Zydis cannot decode the instruction at {:#x}; --plan shows the kernel without it", at);
    }
    text += fmt::format("{:6X}  {}\n", at, line.data());
  }
  return text;
}

}  // namespace

void run(const DisasmOptions& options) {
  const Format format = find_format(options.format);
  const quantjit::Lowering lowering(format, options.order, options.kernel);
  const qj_lowering_info info = lowering.info();
  for (const qj_function_info& function : lowering.functions()) {
    print_line(fmt::format(
        "; {}, {}, {}, {}: {}, {} bytes of constants and {} of code, {:.3f} instructions a weight",
        format.name(), name_of(options.order), qj_isa_name(info.isa),
        name_of(static_cast<Activations>(info.activations)), function.name, function.entry,
        function.size - function.entry, function.instructions_per_weight));
    print_text(options.plan ? function.plan : disassemble(function));
  }
}

}  // namespace jitbench
