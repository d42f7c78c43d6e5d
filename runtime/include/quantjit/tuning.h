/* Tuning profiles: values for the knobs that cut quantjit's loops, kept for one CPU.
 *
 * To use what `jitbench tune` found, load its file and pass it in qj_context_options, or set
 * QUANTJIT_PROFILE. The rest of this header is for writing a tuner. Later releases add
 * knobs, so list them instead of naming them. The conventions of quantjit.h hold. */
#ifndef QUANTJIT_TUNING_H
#define QUANTJIT_TUNING_H

/* NOLINTBEGIN(modernize-*): this header is C */
#include <quantjit/quantjit.h>

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Profiles, which never change once made ---- */

/* An empty profile, which stands for the defaults. */
QJ_API qj_status qj_profile_create(qj_profile** profile);
/* A file or entry that is unreadable, damaged or meant for another CPU is no error. It is set
 * aside, and each context that gets the profile gives the reason in its log and its info. */
QJ_API qj_status qj_profile_load(const char* path, qj_profile** profile);
QJ_API void qj_profile_destroy(qj_profile* profile);

/* ---- Knobs ---- */

typedef enum qj_knob_flag {
  QJ_KNOB_EVERY_ORDER = 1, /* one value serves all block orders */
  QJ_KNOB_WITH_NEXT = 2,   /* best searched together with the knob of the next index */
  QJ_KNOB_THREADING = 4,   /* it decides how small calls are shared among threads */
  QJ_KNOB_ATTENTION = 8,   /* it cuts attention over keys of the format; batches count tokens */
  QJ_KNOB_AMX = 16         /* it matters only with QJ_ISA_AMX, in w8a8, bf16 and auto */
} qj_knob_flag;

typedef struct qj_knob_info {
  uint64_t struct_size;
  const char* name; /* strings and lists live as long as the library */
  uint64_t flags;   /* a sum of qj_knob_flag */
  int64_t least;
  int64_t most;
  const int64_t* candidates; /* values worth trying */
  uint64_t candidate_count;
  const uint64_t* batches; /* values of `m` that show its effect */
  uint64_t batch_count;
} qj_knob_info;

QJ_API uint64_t qj_knob_count(void);
QJ_API qj_status qj_knob_get_info(uint64_t index, qj_knob_info* info);

/* ---- Values of knobs ---- */

/* The kernels that a value is for. A format counts by what it means, not by its name. */
typedef struct qj_tuning_target {
  uint64_t struct_size;
  const qj_format* format;
  qj_order order;
  qj_isa isa; /* as in qj_context_info, but not QJ_ISA_SCALAR */
  qj_activations activations;
} qj_tuning_target;

typedef struct qj_knob_value {
  const char* name;
  int64_t value;
} qj_knob_value;

/* The value in effect: the default, or the profile's, lowered if it needs too much scratch. */
QJ_API qj_status qj_profile_get(const qj_profile* profile, const qj_tuning_target* target,
                                const char* name, int64_t* value);
/* A copy of `profile` in which these values are set. */
QJ_API qj_status qj_profile_derive(const qj_profile* profile, const qj_tuning_target* target,
                                   const qj_knob_value* values, uint64_t count,
                                   qj_profile** derived);
/* Merges the values into a file, atomically and in turn with other writers, and creates it if need
 * be. A damaged file is first copied to another name; `notice` then says so, and is otherwise "".
 * Free it with qj_string_destroy. */
QJ_API qj_status qj_profile_record(const char* path, const qj_tuning_target* target,
                                   const qj_knob_value* values, uint64_t count, char** notice);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*) */

#endif
