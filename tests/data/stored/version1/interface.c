/* The binary interface of the first release. A line never changes, and goes only with an upgrade
 * step in the changelog. */
#include <quantjit/authoring.h>
#include <quantjit/tuning.h>
#include <stddef.h>

#define MEMBER(type, name, offset, size) \
  _Static_assert(                        \
      offsetof(type, name) == (offset) && sizeof(__typeof__(((type*)0)->name)) == (size), #name)
#define VALUE(name, value) _Static_assert((name) == (value), #name)
#define FUNCTION(name, ...) \
  _Static_assert(__builtin_types_compatible_p(__typeof__(name), __VA_ARGS__), #name)

VALUE(QJ_OK, 0);
VALUE(QJ_ERROR_ARGUMENT, 1);
VALUE(QJ_ERROR_DESCRIPTOR, 2);
VALUE(QJ_ERROR_FILE, 3);
VALUE(QJ_ERROR_NOT_FOUND, 4);
VALUE(QJ_ERROR_UNSUPPORTED, 5);
VALUE(QJ_ERROR_MEMORY, 6);
VALUE(QJ_ERROR_INTERNAL, 7);
VALUE(QJ_ORDER_ROW_MAJOR, 1);
VALUE(QJ_ORDER_INPUT_MAJOR, 2);
VALUE(QJ_ORDER_PANEL, 3);
VALUE(QJ_ISA_BEST, 0);
VALUE(QJ_ISA_SCALAR, 1);
VALUE(QJ_ISA_AVX2, 2);
VALUE(QJ_ISA_AVX_VNNI, 3);
VALUE(QJ_ISA_AVX512, 4);
VALUE(QJ_ISA_AVX512_VNNI, 5);
VALUE(QJ_ACTIVATIONS_F32, 0);
VALUE(QJ_ACTIVATIONS_I8, 1);
MEMBER(qj_format_info, name, 8, 8);
MEMBER(qj_format_info, descriptor, 16, 8);
MEMBER(qj_format_info, gguf_type, 24, 8);
MEMBER(qj_format_info, block_weights, 32, 8);
MEMBER(qj_format_info, block_bytes, 40, 8);
MEMBER(qj_format_info, row_header_bytes, 48, 8);
MEMBER(qj_format_info, in_multiple, 56, 8);
MEMBER(qj_format_info, rotation, 64, 8);
MEMBER(qj_format_info, i8_group, 72, 8);
MEMBER(qj_format_info, fingerprint, 80, 8);
MEMBER(qj_layout, order, 8, 4);
MEMBER(qj_layout, out, 16, 8);
MEMBER(qj_layout, in, 24, 8);
MEMBER(qj_layout, experts, 32, 8);
MEMBER(qj_layout, stride, 40, 8);
MEMBER(qj_weights_info, format, 8, 8);
MEMBER(qj_weights_info, order, 16, 4);
MEMBER(qj_weights_info, out, 24, 8);
MEMBER(qj_weights_info, in, 32, 8);
MEMBER(qj_weights_info, experts, 40, 8);
MEMBER(qj_weights_info, data, 48, 8);
MEMBER(qj_weights_info, size, 56, 8);
MEMBER(qj_weights_info, stride, 64, 8);
MEMBER(qj_weights_info, first_row, 72, 8);
MEMBER(qj_weights_info, stored_out, 80, 8);
MEMBER(qj_context_options, isa, 8, 4);
MEMBER(qj_context_options, threads, 16, 8);
MEMBER(qj_context_options, log, 24, 8);
MEMBER(qj_context_options, log_data, 32, 8);
MEMBER(qj_context_options, profile, 40, 8);
MEMBER(qj_context_info, cpu, 8, 8);
MEMBER(qj_context_info, isa, 16, 4);
MEMBER(qj_context_info, isa_reason, 24, 8);
MEMBER(qj_context_info, threads, 32, 8);
MEMBER(qj_context_info, l1_bytes, 40, 8);
MEMBER(qj_context_info, l2_bytes, 48, 8);
MEMBER(qj_context_info, kernels, 56, 8);
MEMBER(qj_context_info, fallback, 64, 8);
MEMBER(qj_context_info, tuned_values, 72, 8);
MEMBER(qj_context_info, profile_problems, 80, 8);
MEMBER(qj_matmul, weights, 8, 8);
MEMBER(qj_matmul, activations, 16, 4);
MEMBER(qj_matmul, m, 24, 8);
MEMBER(qj_matmul, x, 32, 8);
MEMBER(qj_matmul, x_length, 40, 8);
MEMBER(qj_matmul, x_stride, 48, 8);
MEMBER(qj_matmul, y, 56, 8);
MEMBER(qj_matmul, y_length, 64, 8);
MEMBER(qj_matmul, y_stride, 72, 8);
MEMBER(qj_kernel_info, isa, 8, 4);
MEMBER(qj_kernel_info, activations, 12, 4);
MEMBER(qj_kernel_info, name, 16, 8);
MEMBER(qj_kernel_info, reason, 24, 8);
MEMBER(qj_gguf_type_choice, gguf_type, 0, 8);
MEMBER(qj_gguf_type_choice, format, 8, 8);
VALUE(sizeof(qj_gguf_type_choice), 16);
MEMBER(qj_gguf_options, types, 8, 8);
MEMBER(qj_gguf_options, type_count, 16, 8);
MEMBER(qj_tensor_info, name, 8, 8);
MEMBER(qj_tensor_info, gguf_type, 16, 8);
MEMBER(qj_tensor_info, dimensions, 24, 8);
MEMBER(qj_tensor_info, out, 32, 8);
MEMBER(qj_tensor_info, in, 40, 8);
MEMBER(qj_tensor_info, experts, 48, 8);
MEMBER(qj_tensor_info, format, 56, 8);
MEMBER(qj_tensor_info, problem, 64, 8);
FUNCTION(qj_last_error, const char*(void));
FUNCTION(qj_version, const char*(void));
FUNCTION(qj_string_destroy, void(char*));
FUNCTION(qj_format_names, qj_status(char**));
FUNCTION(qj_format_find, qj_status(const char*, qj_format**));
FUNCTION(qj_format_load, qj_status(const char*, qj_format**));
FUNCTION(qj_format_parse, qj_status(const char*, uint64_t, qj_format**));
FUNCTION(qj_format_destroy, void(qj_format*));
FUNCTION(qj_format_get_info, qj_status(const qj_format*, qj_format_info*));
FUNCTION(qj_packed_size, qj_status(const qj_format*, const qj_layout*, uint64_t*));
FUNCTION(qj_weights_view,
         qj_status(const qj_format*, const qj_layout*, const void*, uint64_t, qj_weights**));
FUNCTION(qj_weights_random, qj_status(const qj_format*, const qj_layout*, uint64_t, qj_weights**));
FUNCTION(qj_weights_rows, qj_status(const qj_weights*, uint64_t, uint64_t, qj_weights**));
FUNCTION(qj_weights_expert, qj_status(const qj_weights*, uint64_t, qj_weights**));
FUNCTION(qj_weights_destroy, void(qj_weights*));
FUNCTION(qj_weights_get_info, qj_status(const qj_weights*, qj_weights_info*));
FUNCTION(qj_weights_get, qj_status(const qj_weights*, uint64_t, uint64_t, float*));
FUNCTION(qj_weights_dequantize, qj_status(const qj_weights*, float*, uint64_t));
FUNCTION(qj_context_create, qj_status(const qj_context_options*, qj_context**));
FUNCTION(qj_context_destroy, void(qj_context*));
FUNCTION(qj_context_get_info, qj_status(const qj_context*, qj_context_info*));
FUNCTION(qj_isa_name, const char*(qj_isa));
FUNCTION(qj_isa_available, int(qj_isa));
FUNCTION(qj_matmul_wt, qj_status(qj_context*, const qj_matmul*));
FUNCTION(qj_matvec, qj_status(qj_context*, const qj_format*, qj_order, const void*, uint64_t,
                              uint64_t, uint64_t, qj_activations, const float*, float*));
FUNCTION(qj_matmul_workspace_size, qj_status(qj_context*, const qj_matmul*, uint64_t*));
FUNCTION(qj_matmul_prepare,
         qj_status(qj_context*, const qj_matmul*, void*, uint64_t, uint64_t, uint64_t));
FUNCTION(qj_matmul_compute,
         qj_status(qj_context*, const qj_matmul*, const void*, uint64_t, uint64_t, uint64_t));
FUNCTION(qj_matmul_get_kernel, qj_status(qj_context*, const qj_matmul*, qj_kernel_info*));
FUNCTION(qj_gguf_open, qj_status(const char*, const qj_gguf_options*, qj_gguf**));
FUNCTION(qj_gguf_destroy, void(qj_gguf*));
FUNCTION(qj_gguf_part_path, const char*(const qj_gguf*, uint64_t));
FUNCTION(qj_gguf_tensor_count, uint64_t(const qj_gguf*));
FUNCTION(qj_gguf_get_tensor_info, qj_status(const qj_gguf*, uint64_t, qj_tensor_info*));
FUNCTION(qj_gguf_weights, qj_status(const qj_gguf*, const char*, qj_weights**));

VALUE(QJ_SCOPE_BLOCK, 0);
VALUE(QJ_SCOPE_GROUP, 1);
VALUE(QJ_SCOPE_ROW, 2);
MEMBER(qj_field_info, name, 8, 8);
MEMBER(qj_field_info, scope, 16, 4);
MEMBER(qj_field_info, width, 24, 8);
MEMBER(qj_field_info, entries, 32, 8);
MEMBER(qj_field_place, block, 8, 8);
MEMBER(qj_field_place, entry, 16, 8);
MEMBER(qj_field_place, column, 24, 8);
MEMBER(qj_field_place, bits, 32, 128);
MEMBER(qj_lowering_options, order, 8, 4);
MEMBER(qj_lowering_options, isa, 12, 4);
MEMBER(qj_lowering_options, activations, 16, 4);
MEMBER(qj_lowering_options, m, 24, 8);
MEMBER(qj_lowering_info, isa, 8, 4);
MEMBER(qj_lowering_info, activations, 12, 4);
MEMBER(qj_lowering_info, arithmetic, 16, 8);
MEMBER(qj_lowering_info, functions, 24, 8);
MEMBER(qj_function_info, name, 8, 8);
MEMBER(qj_function_info, plan, 16, 8);
MEMBER(qj_function_info, code, 24, 8);
MEMBER(qj_function_info, size, 32, 8);
MEMBER(qj_function_info, entry, 40, 8);
MEMBER(qj_function_info, rows, 48, 8);
MEMBER(qj_function_info, instructions_per_weight, 56, 8);
FUNCTION(qj_format_field_count, uint64_t(const qj_format*));
FUNCTION(qj_field_get_info, qj_status(const qj_format*, uint64_t, qj_field_info*));
FUNCTION(qj_field_locate, qj_status(const qj_format*, uint64_t, uint64_t, qj_field_place*));
FUNCTION(qj_field_decode, qj_status(const qj_format*, uint64_t, uint32_t, uint64_t, float*));
FUNCTION(qj_field_unpack,
         qj_status(const qj_format*, uint64_t, const void*, uint64_t, uint32_t*, uint64_t));
FUNCTION(qj_field_pack,
         qj_status(const qj_format*, uint64_t, const uint32_t*, uint64_t, void*, uint64_t));
FUNCTION(qj_format_undo_transform, qj_status(const qj_format*, float*, uint64_t));
FUNCTION(qj_lowering_create,
         qj_status(const qj_format*, const qj_lowering_options*, qj_lowering**));
FUNCTION(qj_lowering_destroy, void(qj_lowering*));
FUNCTION(qj_lowering_get_info, qj_status(const qj_lowering*, qj_lowering_info*));
FUNCTION(qj_lowering_get_function_info, qj_status(const qj_lowering*, uint64_t, qj_function_info*));
FUNCTION(qj_lowering_general_steps, qj_status(const qj_lowering*, uint64_t, char**));

VALUE(QJ_KNOB_EVERY_ORDER, 1);
VALUE(QJ_KNOB_WITH_NEXT, 2);
VALUE(QJ_KNOB_THREADING, 4);
MEMBER(qj_knob_info, name, 8, 8);
MEMBER(qj_knob_info, flags, 16, 8);
MEMBER(qj_knob_info, least, 24, 8);
MEMBER(qj_knob_info, most, 32, 8);
MEMBER(qj_knob_info, candidates, 40, 8);
MEMBER(qj_knob_info, candidate_count, 48, 8);
MEMBER(qj_knob_info, batches, 56, 8);
MEMBER(qj_knob_info, batch_count, 64, 8);
MEMBER(qj_tuning_target, format, 8, 8);
MEMBER(qj_tuning_target, order, 16, 4);
MEMBER(qj_tuning_target, isa, 20, 4);
MEMBER(qj_tuning_target, activations, 24, 4);
MEMBER(qj_knob_value, name, 0, 8);
MEMBER(qj_knob_value, value, 8, 8);
VALUE(sizeof(qj_knob_value), 16);
FUNCTION(qj_profile_create, qj_status(qj_profile**));
FUNCTION(qj_profile_load, qj_status(const char*, qj_profile**));
FUNCTION(qj_profile_destroy, void(qj_profile*));
FUNCTION(qj_knob_count, uint64_t(void));
FUNCTION(qj_knob_get_info, qj_status(uint64_t, qj_knob_info*));
FUNCTION(qj_profile_get,
         qj_status(const qj_profile*, const qj_tuning_target*, const char*, int64_t*));
FUNCTION(qj_profile_derive, qj_status(const qj_profile*, const qj_tuning_target*,
                                      const qj_knob_value*, uint64_t, qj_profile**));
FUNCTION(qj_profile_record,
         qj_status(const char*, const qj_tuning_target*, const qj_knob_value*, uint64_t, char**));
