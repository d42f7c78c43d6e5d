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
    {202, "Q4_0_R8", kForksInterleaved, 2},
    {206, "Q5_0_R4", kForksInterleaved, 6},
    {208, "Q8_0_R8", kForksInterleaved, 8},
    {210, "Q2_K_R4", kForksInterleaved, 10},
    {211, "Q3_K_R4", kForksInterleaved, 11},
    {212, "Q4_K_R4", kForksInterleaved, 12},
    {213, "Q5_K_R4", kForksInterleaved, 13},
    {214, "Q6_K_R4", kForksInterleaved, 14},
    {216, "IQ2_XXS_R4", kForksInterleaved, 16},
    {217, "IQ2_XS_R4", kForksInterleaved, 17},
    {218, "IQ3_XXS_R4", kForksInterleaved, 18},
    {219, "IQ1_S_R4", kForksInterleaved, 19},
    {220, "IQ4_NL_R4", kForksInterleaved, 20},
    {221, "IQ3_S_R4", kForksInterleaved, 21},
    {222, "IQ2_S_R4", kForksInterleaved, 22},
    {223, "IQ4_XS_R8", kForksInterleaved, 23},
    {229, "IQ1_M_R4", kForksInterleaved, 29},
    {230, "BF16_R16", kForksInterleaved, 30},
    {233, "Q6_0_R4", kForksInterleaved, 133},
    {335, "IQ2_BN_R4", kForksInterleaved, 135},
    {337, "IQ2_K_R4", kForksInterleaved, 137},
    {338, "IQ3_K_R4", kForksInterleaved, 138},
    {339, "IQ4_K_R4", kForksInterleaved, 139},
    {340, "IQ5_K_R4", kForksInterleaved, 140},
    {344, "IQ4_KS_R4", kForksInterleaved, 144},
    {352, "IQ5_KS_R4", kForksInterleaved, 152},
    {353, "MXFP4_R8", kForksInterleaved, 39},
};

}  // namespace

std::optional<KnownType> find_known_type(std::int64_t id) {
  const TypeRow* row = std::ranges::find(kTypeRows, id, &TypeRow::id);
  if (row == std::end(kTypeRows)) return {};
  return KnownType{fmt::format("GGUF type {} is {}, {}", id, row->name, row->advice),
                   row->interleaves};
}

}  // namespace qj
