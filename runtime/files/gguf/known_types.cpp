#include "runtime/files/gguf/known_types.hpp"

#include <fmt/format.h>

#include <algorithm>

namespace qj {
namespace {

constexpr const char* kNumbers =
    "which holds plain numbers and is no format of weights. Read it with a GGUF library such as "
    "gguf-py";
constexpr const char* kActivations =
    "which ggml uses for activations and not for weights. Quantize the model again, as to Q8_0";
constexpr const char* kWithdrawn =
    "which ggml has withdrawn. Get another file of the model, or quantize it again";
constexpr const char* kWithdrawnInterleaved =
    "which interleaves rows and which ggml has withdrawn. Get the model's plain file, or quantize "
    "it again";
constexpr const char* kForksInterleaved =
    "in which ik_llama.cpp interleaves rows. Get the model's plain file, or quantize it again "
    "without repacking";

struct TypeRow {
  std::int64_t id;
  const char* name;
  const char* advice;
  std::int64_t interleaves = -1;
};

constexpr TypeRow kTypeRows[] = {
    {4, "Q4_2", kWithdrawn},
    {5, "Q4_3", kWithdrawn},
    {9, "Q8_1", kActivations},
    {15, "Q8_K", kActivations},
    {24, "I8", kNumbers},
    {25, "I16", kNumbers},
    {26, "I32", kNumbers},
    {27, "I64", kNumbers},
    {28, "F64", kNumbers},
    {31, "Q4_0_4_4", kWithdrawnInterleaved, 2},
    {32, "Q4_0_4_8", kWithdrawnInterleaved, 2},
    {33, "Q4_0_8_8", kWithdrawnInterleaved, 2},
    {36, "IQ4_NL_4_4 (or in BitNet's files I2_S, which needs a descriptor)", kWithdrawnInterleaved,
     20},
    {37, "IQ4_NL_4_8", kWithdrawnInterleaved, 20},
    {38, "IQ4_NL_8_8", kWithdrawnInterleaved, 20},
    {230, "BF16_R16", kForksInterleaved, 30},
    {398, "Q8_KV_R8", kForksInterleaved},
};

}  // namespace

std::optional<KnownType> find_known_type(std::int64_t id) {
  const TypeRow* row = std::ranges::find(kTypeRows, id, &TypeRow::id);
  if (row == std::end(kTypeRows)) return {};
  return KnownType{fmt::format("GGUF type {} is {}, {}", id, row->name, row->advice),
                   row->interleaves};
}

}  // namespace qj
