#include <quantjit/authoring.h>

#include <cstdlib>

#include "dispatch/tuning/auto_mode.hpp"
#include "dispatch/tuning/tuning.hpp"
#include "jit/lower/amx_kernel.hpp"
#include "jit/lower/kernel_plan.hpp"
#include "jit/lower/lowering_report.hpp"
#include "jit/x86/assembler.hpp"
#include "runtime/api/boundary.hpp"
#include "runtime/api/numbered.hpp"
#include "runtime/system/environment.hpp"

using namespace qj;

namespace {

struct LoweredFunction {
  const char* name;
  std::string plan;
  MachineCode code;
  int rows;
  int loop_weights;  // in one pass through its main loop
};

Isa emitted_isa(int isa) {
  if (isa == QJ_ISA_BEST) {
    return std::max(Isa::avx2,
                    choose_isa(host_cpu(), {}, environment_variable("QUANTJIT_ISA").c_str()).isa);
  }
  if (isa < QJ_ISA_AVX2 || isa > static_cast<int>(kIsas.back())) {
    fail(Fault::argument, "kernels are emitted for vector ISAs only; choose {} or a later one",
         isa_name(Isa::avx2));
  }
  return static_cast<Isa>(isa);
}

// Nothing runs here, so AMX's tiles count as the winners of every race.
Variant variant_of(const Format& format, Order order, Isa isa, Activations wanted,
                   std::uint64_t m) {
  if (const std::optional<Activations> mode = amx_mode(wanted, format, isa)) {
    const Tuning tuning = on_amx(default_tuning(format, order, isa, *mode, host_cpu()), format);
    if (m > tuning.direct_rows) return tuning.variant_for(*mode, m);
  }
  const Activations mode = resolve_mode(wanted, format, isa, {m});
  return default_tuning(format, order, isa, mode, host_cpu()).variant_for(mode, m);
}

std::vector<LoweredFunction> lower(const Format& format, Order order, Target target,
                                   const Variant& variant) {
  const KernelPlan plan = plan_kernel(format, order, target, variant);
  std::vector<LoweredFunction> functions;
  const auto add = [&](const char* name, const Program& program, int rows, int row_weights) {
    functions.push_back(
        {name, program.text(), assemble(program), rows, plan.pass_rows * row_weights});
  };
  if (plan.expand) {
    add("expand", *plan.expand, 0, format.unit_weights);
    const DotPlan dots(format, target, variant.mode, true);
    add("multiply", plan.multiply, variant.rows,
        variant.tile_strips * (variant.amx ? amx_depth(dots) : dots.outer_trip()));
  } else {
    add("direct", plan.multiply, variant.rows, format.unit_weights);
  }
  return functions;
}

}  // namespace

struct qj_lowering {
  Isa isa;
  Activations mode;
  std::string arithmetic;
  std::vector<LoweredFunction> functions;
  std::vector<std::string> general_steps;  // by field
};

qj_status qj_lowering_create(const qj_format* format, const qj_lowering_options* options,
                             qj_lowering** lowering) {
  return create(lowering, [&] {
    const Format& from = *required(format, "format").format;
    const qj_lowering_options given = read_struct(options, "options");
    const Order order = to_order(enum_value(given.order));
    const Isa isa = emitted_isa(enum_value(given.isa));
    const Variant variant =
        variant_of(from, order, isa, to_activations(enum_value(given.activations)), given.m);
    const Activations mode = variant.mode;
    const Target target = host_cpu().target(isa);
    const DotPlan plan(from, target, mode, variant.batched());
    qj_lowering result = {isa, plan.mode,
                          describe_arithmetic(from, target, mode, variant.batched()),
                          lower(from, order, target, variant)};
    for (int field = 0; field < std::ssize(from.fields); ++field) {
      result.general_steps.push_back(describe_general_steps(from, field, order, target, plan.mode));
    }
    return result;
  });
}

void qj_lowering_destroy(qj_lowering* lowering) { delete lowering; }

qj_status qj_lowering_get_info(const qj_lowering* lowering, qj_lowering_info* info) {
  return guarded([&] {
    const qj_lowering& from = required(lowering, "lowering");
    qj_lowering_info result{};
    result.isa = static_cast<qj_isa>(from.isa);
    result.activations = static_cast<qj_activations>(from.mode);
    result.arithmetic = from.arithmetic.c_str();
    result.functions = from.functions.size();
    write_struct(info, result);
  });
}

qj_status qj_lowering_get_function_info(const qj_lowering* lowering, uint64_t function,
                                        qj_function_info* info) {
  return guarded([&] {
    const LoweredFunction& from =
        numbered(required(lowering, "lowering").functions, function, "function");
    qj_function_info result{};
    result.name = from.name;
    result.plan = from.plan.c_str();
    result.code = from.code.bytes.data();
    result.size = from.code.bytes.size();
    result.entry = from.code.entry;
    result.rows = from.rows;
    result.instructions_per_weight =
        static_cast<double>(from.code.loop_instructions) / from.loop_weights;
    write_struct(info, result);
  });
}

qj_status qj_lowering_general_steps(const qj_lowering* lowering, uint64_t field, char** steps) {
  return create_string(steps, [&] {
    return numbered(required(lowering, "lowering").general_steps, field, "field");
  });
}
