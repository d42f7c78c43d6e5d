/* GGUF files and safetensors checkpoints. Include <quantjit/quantjit.h>, which includes this. */
#ifndef QUANTJIT_PARTS_FILES_H
#define QUANTJIT_PARTS_FILES_H

/* NOLINTBEGIN(modernize-*): this header is C */
#ifdef __cplusplus
extern "C" {
#endif

typedef struct qj_gguf qj_gguf;
typedef struct qj_checkpoint qj_checkpoint;

/* ---- GGUF files ---- */

/* A model carries the formats that have no public id as a list of descriptors under this key. Item
 * i has the type id QJ_GGUF_FIRST_CARRIED_TYPE + i. */
#define QJ_GGUF_FORMATS_KEY "quantjit.formats.v1"
#define QJ_GGUF_FIRST_CARRIED_TYPE 0x514A0000
#define QJ_GGUF_MOST_CARRIED_FORMATS 16

typedef struct qj_gguf_type_choice {
  int64_t gguf_type;
  const qj_format* format;
} qj_gguf_type_choice;

typedef struct qj_gguf_options {
  uint64_t struct_size;
  const qj_gguf_type_choice* types; /* what these type ids mean in this file */
  uint64_t type_count;
} qj_gguf_options;

typedef struct qj_tensor_info {
  uint64_t struct_size;
  const char* name; /* strings live as long as the file's handle */
  int64_t gguf_type;
  uint64_t dimensions;
  uint64_t out;
  uint64_t in;
  uint64_t experts;
  const char* format;    /* its name; NULL if the tensor cannot be used */
  const char* problem;   /* why not; otherwise NULL */
  const uint64_t* sizes; /* of its dimensions, the fastest first; NULL if it has over 16 */
  /* Its bytes in the mapped file. For an unknown type they reach to the next tensor. */
  const void* data;
  uint64_t size;
} qj_tensor_info;

/* The numbers are those of the file. */
typedef enum qj_value_type {
  QJ_VALUE_U8 = 0,
  QJ_VALUE_I8 = 1,
  QJ_VALUE_U16 = 2,
  QJ_VALUE_I16 = 3,
  QJ_VALUE_U32 = 4,
  QJ_VALUE_I32 = 5,
  QJ_VALUE_F32 = 6,
  QJ_VALUE_BOOL = 7,
  QJ_VALUE_STRING = 8,
  QJ_VALUE_LIST = 9,
  QJ_VALUE_U64 = 10,
  QJ_VALUE_I64 = 11,
  QJ_VALUE_F64 = 12
} qj_value_type;

typedef struct qj_key_info {
  uint64_t struct_size;
  const char* name;   /* pointers live as long as the file's handle */
  qj_value_type type; /* of its value, or of the items of its list */
  uint64_t is_list;
  uint64_t count;   /* 1 unless it is a list */
  const void* data; /* the items as the file has them, at any alignment */
  uint64_t size;
} qj_key_info;

/* The members that do not apply to its type are zero. */
typedef struct qj_value {
  uint64_t struct_size;
  qj_value_type type;
  int64_t integer;  /* of an integer or a bool; a u64 wraps around */
  double number;    /* of those, or of a float */
  const char* text; /* without a closing null character; it lives as long as the file's handle */
  uint64_t text_size;
} qj_value;

/* Maps a file, or all parts of a split model. `options` may be NULL. */
QJ_API qj_status qj_gguf_open(const char* path, const qj_gguf_options* options, qj_gguf** file);
QJ_API void qj_gguf_destroy(qj_gguf* file);
/* The path of each mapped file, from part 0, which holds the metadata; NULL past the last. */
QJ_API const char* qj_gguf_part_path(const qj_gguf* file, uint64_t part);
QJ_API uint64_t qj_gguf_tensor_count(const qj_gguf* file);
QJ_API qj_status qj_gguf_get_tensor_info(const qj_gguf* file, uint64_t index, qj_tensor_info* info);
/* A row-major [out, in] view, which keeps the mapping alive. For a type that interleaves rows, each
 * call makes a row-major copy. */
QJ_API qj_status qj_gguf_weights(const qj_gguf* file, const char* name, qj_weights** weights);
/* The format of those weights, without the cost of a copy. */
QJ_API qj_status qj_gguf_format(const qj_gguf* file, const char* name, qj_format** format);
QJ_API uint64_t qj_gguf_key_count(const qj_gguf* file);
QJ_API qj_status qj_gguf_get_key_info(const qj_gguf* file, uint64_t index, qj_key_info* info);
/* An item of a list, or with `item` 0 any other value. */
QJ_API qj_status qj_gguf_get_value(const qj_gguf* file, const char* key, uint64_t item,
                                   qj_value* value);

/* ---- safetensors checkpoints ---- */

/* Maps a folder, or one of its files, and reads the config.json beside it. */
QJ_API qj_status qj_checkpoint_open(const char* path, qj_checkpoint** checkpoint);
QJ_API void qj_checkpoint_destroy(qj_checkpoint* checkpoint);
/* The path of each file that was read; NULL past the last. */
QJ_API const char* qj_checkpoint_path(const qj_checkpoint* checkpoint, uint64_t index);
/* The arrays of a quantized layer are one tensor, NAME.weight, without `data`. No tensor has a
 * `gguf_type`. */
QJ_API uint64_t qj_checkpoint_tensor_count(const qj_checkpoint* checkpoint);
QJ_API qj_status qj_checkpoint_get_tensor_info(const qj_checkpoint* checkpoint, uint64_t index,
                                               qj_tensor_info* info);
/* Imports a tensor as [out, in] weights, on the context's threads, or if that is NULL on the
 * caller's. Plain floats in row-major order are a view, which keeps the mapping alive. */
QJ_API qj_status qj_checkpoint_weights(const qj_checkpoint* checkpoint, const char* name,
                                       qj_order order, qj_context* context, qj_weights** weights);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*) */

#endif
