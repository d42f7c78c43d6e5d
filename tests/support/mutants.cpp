#include "support/mutants.hpp"

#include <Zydis/Zydis.h>

#include <algorithm>
#include <optional>
#include <span>

namespace test {
namespace {

constexpr std::uint8_t kNop = 0x90;
constexpr int kOneDropIn = 4;

std::optional<ZydisDisassembledInstruction> disassemble(std::span<const std::uint8_t> bytes) {
  ZydisDisassembledInstruction instruction;
  const ZyanStatus status = ZydisDisassembleIntel(ZYDIS_MACHINE_MODE_LONG_64, 0, bytes.data(),
                                                  bytes.size(), &instruction);
  return ZYAN_SUCCESS(status) ? std::optional(instruction) : std::nullopt;
}

std::vector<std::span<std::uint8_t>> instructions_of(qj::MachineCode& code) {
  ZydisDecoder decoder;
  ZydisDecoderInit(&decoder, ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64);
  std::vector<std::span<std::uint8_t>> instructions;
  ZydisDecodedInstruction instruction;
  for (auto rest = std::span(code.bytes).subspan(code.entry);
       ZYAN_SUCCESS(ZydisDecoderDecodeInstruction(&decoder, nullptr, rest.data(), rest.size(),
                                                  &instruction));
       rest = rest.subspan(instruction.length)) {
    instructions.push_back(rest.first(instruction.length));
  }
  return instructions;
}

// A mutant may compute anything, but it must not ask anything of the system.
bool only_computes(const ZydisDecodedInstruction& instruction) {
  constexpr std::array kOthers = {ZYDIS_CATEGORY_SYSCALL, ZYDIS_CATEGORY_SYSTEM,
                                  ZYDIS_CATEGORY_INTERRUPT, ZYDIS_CATEGORY_IO, ZYDIS_CATEGORY_CALL};
  return std::ranges::count(kOthers, instruction.meta.category) == 0;
}

}  // namespace

std::string corrupt_one_instruction(qj::MachineCode& code, qj::Random& random) {
  const auto instructions = instructions_of(code);
  const std::span bytes = instructions[random.next() % instructions.size()];
  const std::string before = disassemble(bytes)->text;
  for (int attempt = random.next() % kOneDropIn == 0 ? 0 : 64; attempt > 0; --attempt) {
    const std::size_t bit = random.next() % (8 * bytes.size());
    bytes[bit / 8] ^= 1 << bit % 8;
    const auto after = disassemble(bytes);
    if (after && after->info.length == bytes.size() && only_computes(after->info) &&
        after->text != before) {
      return before + " -> " + after->text;
    }
    bytes[bit / 8] ^= 1 << bit % 8;
  }
  std::ranges::fill(bytes, kNop);
  return before + " -> nothing";
}

}  // namespace test
