// The compiler's public interface: open a spec, describe its kernels, interpret them, generate code.
//
// No function prints, exits or keeps global state. An open spec is immutable, so threads may share it.
// A function that returns bool gives false on failure, fills `error` and leaves nothing to free.
#ifndef CKGEN_H
#define CKGEN_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#ifdef __GNUC__
#pragma GCC visibility push(default)
#endif

#define CKGEN_VERSION "0.1.0"

// That of the library, which a binding must match.
const char *ckgen_version(void);

enum {
  CKGEN_MAX_SOURCE_BYTES = 4 << 20,
  CKGEN_MAX_RANK = 8,
  CKGEN_MAX_GIVEN = 32,
};

typedef enum {
  CKGEN_FAULT_SPEC,   // `message` is a whole diagnostic: position, source line, caret and notes
  CKGEN_FAULT_OTHER,  // `message` is one phrase, for the caller to put after its own "error: "
  CKGEN_FAULT_OPTION, // likewise, and the cause is a malformed option rather than the spec or the data
} CkgenFault;

typedef struct {
  CkgenFault fault;
  char message[2048]; // no final line end
} CkgenError;

// Types ---------------------------------------------------------------------------------------------------------------

typedef enum {
  CKGEN_F16,
  CKGEN_BF16,
  CKGEN_F32,
  CKGEN_F64,
  CKGEN_I8,
  CKGEN_U8,
  CKGEN_I32,
  CKGEN_I64,
  CKGEN_I16,
  CKGEN_U16,
  CKGEN_U32,
  CKGEN_BOOL, // a byte, which reads as 1 unless it is 0
} CkgenDtype;

enum { CKGEN_DTYPE_COUNT = CKGEN_BOOL + 1 };

typedef struct {
  const char *name;   // as in a spec
  const char *c_type; // as in a generated prototype
  int bytes;
  bool real;
  int64_t lowest, highest; // of an integer type
} CkgenDtypeInfo;

const CkgenDtypeInfo *ckgen_dtype(CkgenDtype dtype);

// Element `at` of an array of a real type. The store rounds once, to nearest even.
double ckgen_load_real(CkgenDtype dtype, const void *array, int64_t at);
void ckgen_store_real(CkgenDtype dtype, void *array, int64_t at, double value);

// Element `at` of an array of an integer type. The store saturates; to a bool, it tests for 0.
int64_t ckgen_load_integer(CkgenDtype dtype, const void *array, int64_t at);
void ckgen_store_integer(CkgenDtype dtype, void *array, int64_t at, int64_t value);

typedef enum {
  CKGEN_TARGET_C,
  CKGEN_TARGET_AVX2,
  CKGEN_TARGET_AVX512,
  CKGEN_TARGET_CUDA,
  CKGEN_TARGET_METAL,
  CKGEN_TARGET_ET,
  CKGEN_TARGET_NEON,
  CKGEN_TARGET_COUNT
} CkgenTarget;

// A bit for each. The numbers above stay as they are, so a new target of either kind comes last.
enum {
  CKGEN_CPU_TARGETS = 1 << CKGEN_TARGET_C | 1 << CKGEN_TARGET_AVX2 | 1 << CKGEN_TARGET_AVX512 | 1 << CKGEN_TARGET_NEON
};
#define CKGEN_IS_CPU(target) ((CKGEN_CPU_TARGETS >> (target)&1) != 0)

// Specs ---------------------------------------------------------------------------------------------------------------

typedef struct CkgenSpec CkgenSpec;

// `-D NAME=VALUE`: overrides a type, or fixes a size.
typedef struct {
  const char *name, *value;
} CkgenDefine;

// Where built-in functions come from. Strict kernels and functions of sizes alone always use the C library.
typedef enum { CKGEN_MATH_DEFAULT, CKGEN_MATH_SLEEF } CkgenMath;

typedef struct {
  const char *path; // shown in diagnostics; its last component names the outputs
  const char *text; // need not end in a zero byte
  size_t length;
  const CkgenDefine *defines; // those that name nothing in this spec are ignored: see ckgen_uses_define
  int define_count;
  CkgenMath math;
  bool is_signature; // its kernels have no statements, and can only be described
  bool is_wide;      // every real type is f64, as for finite differences
} CkgenSource;

// A file that an `import` reads.
typedef struct {
  const char *path; // as it was first found; for a shipped spec, its name
  const char *text;
  size_t length;
  bool is_shipped; // it is built into this library
} CkgenImport;

// Where `import` looks before it comes to the shipped specs.
typedef struct {
  bool is_file; // the source is the file at its path. Only then is that folder searched, and may a name leave a folder
  const char *const *folders; // as `-I`
  int folder_count;
  const CkgenImport *files; // if not NULL, no file is read: these are what each `import` gets, in turn
  int file_count;
} CkgenImports;

typedef struct {
  const char *name;
  CkgenDtype dtype;
  int rank;
  int64_t dimensions[CKGEN_MAX_RANK], elements, offset; // the last in bytes
} CkgenField;

typedef struct {
  const char *name;
  const CkgenField *fields;
  int field_count;
  int64_t bytes;
  int alignment; // that a device needs
} CkgenRecord;

typedef enum { CKGEN_IN, CKGEN_OUT, CKGEN_INOUT } CkgenDirection;

// How the compiler has chosen to lay out a `packed` input.
typedef struct {
  uint8_t outer; // the dimensions up to that of its rows, which are then interleaved; or 0 for a plain copy
  uint8_t lead;  // the bytes before the first word of the last dimension
} CkgenPacking;

// A tensor of records is described as u8, with one more dimension.
typedef struct {
  const char *name;
  CkgenDirection direction;
  CkgenDtype dtype;
  int rank;
  bool strided;
  bool packed; // compiled code takes it as ckgen_pack leaves it
  CkgenPacking packing;
  const char *dimensions[CKGEN_MAX_RANK]; // as the spec writes them
  int bare_sizes[CKGEN_MAX_RANK];         // the size that stands bare as each dimension, or -1
} CkgenParameter;

typedef struct {
  const char *name;
  int64_t fixed;              // the value given by a define, or -1
  const int64_t *specialized; // the values that `specialize` asks for
  int specialized_count;
} CkgenSize;

typedef struct {
  const char *name;
  const CkgenParameter *parameters;
  int parameter_count;
  const CkgenSize *sizes;
  int size_count;
  CkgenDtype working_type; // f32 or f64
  bool gradient;           // it is derived by `grad`
  int first_seed;          // and then, where the adjoints of the forward kernel's outputs begin
  bool strict;
  bool calls_library;           // functions such as exp, whose last bits are a device's own even in a strict kernel
  const char *const *obstacles; // by target: why it cannot hold the kernel, or NULL if it can
  bool uses_sleef;              // the generated object must be linked with -lsleef
  const CkgenRecord *const *records; // by parameter: what its bytes hold, or NULL
  const int64_t *specializations;    // for each, a value or -1 for each size
  int specialization_count;
  const char *const *type_names; // by parameter: the `type` of its numbers, if a define could still change it; or NULL
} CkgenKernel;

// Parses and checks every kernel. The spec keeps its own copy of all that `source` points to.
// The first imports only the shipped specs.
bool ckgen_open(const CkgenSource *source, CkgenSpec **spec, CkgenError *error);
bool ckgen_open_with(const CkgenSource *source, const CkgenImports *imports, CkgenSpec **spec, CkgenError *error);
void ckgen_close(CkgenSpec *spec);

// The spec then has only the kernel of that name, and the others are not checked. NULL means all.
bool ckgen_open_kernel(const CkgenSource *source, const CkgenImports *imports, const char *name, CkgenSpec **spec,
                       CkgenError *error);

// What the spec was opened from, without any byte order mark. The two open it again as it was, whatever the files hold
// by then.
CkgenSource ckgen_source(const CkgenSpec *spec);
CkgenImports ckgen_imports(const CkgenSpec *spec);

int ckgen_kernel_count(const CkgenSpec *spec);
const CkgenKernel *ckgen_kernel(const CkgenSpec *spec, int kernel);

// The number of the kernel called `name`. The error lists the kernels, or suggests the nearest.
bool ckgen_find_kernel(const CkgenSpec *spec, const char *name, int *kernel, CkgenError *error);

// Whether `name` is a type of the spec or of its imports, or a size of one of its kernels.
bool ckgen_uses_define(const CkgenSpec *spec, const char *name);

// A text that changes with the kernel's meaning, and not with comments, layout, paths or declarations that it does not
// need. Of a shipped spec it has only the names, so later versions give the same text. The caller frees `*text`.
bool ckgen_identify(const CkgenSpec *spec, int kernel, char **text, CkgenError *error);

// One of the specs that are built into this library. Its path is NULL if there are not so many.
CkgenImport ckgen_shipped(int number);

// The candidate that `name` is most likely a misspelling of, or NULL.
const char *ckgen_nearest_name(const char *name, const char *const *candidates, int count);

// Running -------------------------------------------------------------------------------------------------------------

typedef struct {
  int64_t dimensions[CKGEN_MAX_RANK];
  int64_t elements;
} CkgenShape;

// Fills in each size that is -1 and that the shapes of some parameters give, as `N` or `2 * N + K` does once the rest
// is known. `shapes` has NULL for the other parameters. It does not test that all the shapes then agree.
bool ckgen_solve_sizes(const CkgenSpec *spec, int kernel, const CkgenShape *const *shapes, int64_t *sizes,
                       CkgenError *error);

// Makes the checks that a generated entry makes on its sizes, and gives the shape of each parameter.
// The error says which check failed, in the spec's names.
bool ckgen_shapes(const CkgenSpec *spec, int kernel, const int64_t *sizes, CkgenShape *shapes, CkgenError *error);

// Whether results for one place along a size depend on other places, through a scan, a shift or a sum. Several inputs
// cannot then be joined along it. A gradient answers as its forward kernel does.
bool ckgen_test_rows(const CkgenSpec *spec, int kernel, int size, bool *meet, CkgenError *error);

// The dimensions of the outputs as formulas, for a host whose lengths are symbols. Each line but the last is a node:
// its number, "real" or "integer", an operation, and its operands' numbers. A "constant" has its value there, and a
// "size" a place among the sizes, which the dimensions of the inputs follow. The last line has the node of each size,
// which is solved for unless it `is_given`, and then of each dimension. The caller frees `*text`.
bool ckgen_write_formulas(const CkgenSpec *spec, int kernel, const bool *is_given, char **text, CkgenError *error);

// As ckgen_shapes, but gives the number of elements and terms that the interpreter would visit, roughly.
bool ckgen_count_work(const CkgenSpec *spec, int kernel, const int64_t *sizes, double *work, CkgenError *error);

// As ckgen_shapes, but gives a rough cost of the compiled kernel, with one addition of one element as 1.
bool ckgen_estimate_cost(const CkgenSpec *spec, int kernel, const int64_t *sizes, double *cost, CkgenError *error);

// As ckgen_shapes, but gives the real operations of the spec as written: 2 for `fma`, and 1 for any other arithmetic, a
// built-in function or a term of a reduction. It is negative if the number depends on the data.
bool ckgen_count_operations(const CkgenSpec *spec, int kernel, const int64_t *sizes, double *operations,
                            CkgenError *error);

// Runs the reference interpreter. `arguments` has a pointer for each parameter, scalars included, to contiguous
// elements of its type; none may overlap an output.
bool ckgen_interpret(const CkgenSpec *spec, int kernel, const int64_t *sizes, void *const *arguments,
                     CkgenError *error);

enum { CKGEN_MOST_WATCHED = 256, CKGEN_NOISE_ULPS = 8 };

// A comparison of data, or a `min` or `max` of two values.
typedef struct {
  char text[80];
  bool is_real, has_given[2]; // false and true
  double threshold;           // the operand that the other would have to cross
} CkgenComparison;

// What a test may ask of the interpreter, and learn from it. It starts as zeros, and may serve many calls of a kernel.
typedef struct {
  uint64_t noise; // if not 0, a seed: each rounded result moves by up to that many ULP, and equal ones move alike
  bool poisons;   // a result that overflows, or nearly, becomes a NaN, which shows what it reaches
  int64_t most_steps, steps; // operations. If the first is not 0, loops end early once it is passed
  bool left_range;           // an operation on finite values gave an infinite or a subnormal one
  bool has_scan;
  bool has_ties; // the kernel rounds to whole numbers, or takes the greatest or least of many
  int comparison_count;
  CkgenComparison comparisons[CKGEN_MOST_WATCHED];
} CkgenWatch;

bool ckgen_interpret_watched(const CkgenSpec *spec, int kernel, const int64_t *sizes, void *const *arguments,
                             CkgenWatch *watch, CkgenError *error);

// What the elements of an integer input are for. Of several uses, the last here counts.
typedef enum {
  CKGEN_USE_NONE,
  CKGEN_USE_SUBSCRIPT,
  CKGEN_USE_LENGTH,         // of a run from the start of a dimension
  CKGEN_USE_SEGMENT_LENGTH, // the rest are of runs that share a dimension, as the rows of a sparse matrix do
  CKGEN_USE_SEGMENT_END,
  CKGEN_USE_SEGMENT_START,
} CkgenUseKind;

typedef struct {
  CkgenUseKind kind;
  int64_t span; // the value that reaches the end of the dimension
} CkgenUse;

// As ckgen_shapes, but gives the use of each parameter.
bool ckgen_find_uses(const CkgenSpec *spec, int kernel, const int64_t *sizes, CkgenUse *uses, CkgenError *error);

// For a gradient, runs the kernel that it is derived from. The inputs are the same, and each real output is written to
// the argument of its adjoint. Each `detach` gives what it would for the inputs `held`, if that is not NULL.
bool ckgen_interpret_forward(const CkgenSpec *spec, int kernel, const int64_t *sizes, void *const *arguments,
                             void *const *held, CkgenError *error);

// Packed inputs ------------------------------------------------------------------------------------------------------

// The bytes of a `packed` parameter of that shape, or -1 if they overflow.
int64_t ckgen_packed_bytes(const CkgenParameter *parameter, const CkgenShape *shape);

// From contiguous elements to that many bytes, which may then be copied anywhere that is aligned for an element.
void ckgen_pack(const CkgenParameter *parameter, const CkgenShape *shape, const void *elements, void *packed);

enum { CKGEN_PACKED_HEAD_BYTES = 128 };

// The shape that a buffer was packed for, from its head. False if it is not for such a parameter and this version.
bool ckgen_packed_shape(const CkgenParameter *parameter, const void *packed, CkgenShape *shape);

// Generating ----------------------------------------------------------------------------------------------------------

const char *ckgen_target_name(CkgenTarget target);

// The bytes of one of its vector registers; 0 for portable C.
int ckgen_register_bytes(CkgenTarget target);

enum { CKGEN_ALL_KERNELS = -1 };

typedef struct {
  uint32_t targets;     // a bit, 1 << target, for each; 0 means all. With no `c`, a CPU that runs none gets CK_DEVICE.
  int kernel;           // a kernel's number, or CKGEN_ALL_KERNELS
  const char *prefix;   // NULL means "ck_"
  const char *strategy; // NULL lets the cost model choose; see ckgen_has_strategy
  bool fortran;         // also STEM_fortran.f90, a module that declares the entries
} CkgenOptions;

typedef struct {
  char *name; // without a folder: "wkv7.h"
  char *text; // ends in a zero byte, which `length` leaves out
  size_t length;
} CkgenFile;

typedef struct {
  CkgenFile *files;
  int count;
  char *notes; // a line for each kernel that a target cannot hold; may be empty
} CkgenFiles;

// STEM.h, then STEM.c and each device's files, as far as their targets are chosen.
// No source includes STEM.h: each compiles alone, under any name.
bool ckgen_generate(const CkgenSpec *spec, const CkgenOptions *options, CkgenFiles *files, CkgenError *error);
void ckgen_free_files(CkgenFiles *files);

// On a CPU, a host may compile only the variant of a kernel that a call takes. The sizes select a specialization, which
// is a combination of specialized values or else the general kernel. Its conditions then choose one of its variants.
int ckgen_find_specialization(const CkgenKernel *kernel, const int64_t *sizes);

// These bytes hold no pointer, so they may be kept in a file, but only the same build of ckgen can read them.
typedef struct {
  void *data; // aligned as by malloc
  size_t bytes;
} CkgenConditions;

// Calls with the same specialization and the same `*variant` have the same code. This is far quicker than generating
// it.
bool ckgen_choose_variant(CkgenConditions conditions, const int64_t *sizes, int *variant, CkgenError *error);

// C is a STEM.c with the default prefix. LLVM is text for version 14 or later, and defines `signature` and `dispatch`.
typedef enum { CKGEN_LANGUAGE_C, CKGEN_LANGUAGE_LLVM } CkgenLanguage;

// The caller frees `text` and `conditions.data`.
typedef struct {
  char *text;                 // it is right only for the calls that take this variant, and does not test for them
  CkgenConditions conditions; // of its specialization
} CkgenVariant;

// The variant that ckgen_generate's code takes at these sizes, on a CPU that has the first `extensions` of the
// target's. AVX-512 has one, VNNI, and NEON two: the dot product, and the product of 8-bit matrices.
bool ckgen_generate_variant(const CkgenSpec *spec, int kernel, CkgenTarget target, int extensions, const char *strategy,
                            CkgenLanguage language, const int64_t *sizes, CkgenVariant *variant, CkgenError *error);

// Generated code describes each kernel to the runtime with a signature, which is a spec without statements. Its first
// kernel has the parameters, and the length of the second one's output is the cost. A comment at its end has the
// numbers of each output and input that may be one pointer.
#define CKGEN_IN_PLACE_MARK "# in place:"

// Before that may come this, with the number and the packing of each input whose rows are interleaved.
#define CKGEN_INTERLEAVED_MARK "# interleaved:"

// The symbols of this and of the dispatch are the prefix, this, the kernel's name, and "_signature" or "_dispatch". The
// digit is the version of the two, and keeps them apart from every kernel's entries.
#define CKGEN_RUNTIME_MARK(prefix) (*(prefix) ? "1_" : "ckg_1_")

// Beside the signature is the share form with its arguments in arrays. `numbers` has the sizes and then the strides. In
// place of a phase it takes a question, and gives the answer or an error.
typedef int64_t CkgenDispatch(void *const *arguments, const int64_t *numbers, void *workspace, int64_t bytes, int phase,
                              int share, int shares);
enum { CKGEN_ASK_WORKSPACE = -1, CKGEN_ASK_PHASES = -2 };

// The same for a device's launcher. Its symbols have the target's name before their suffix, as in "_cuda_dispatch".
typedef int CkgenDeviceDispatch(void *const *arguments, const int64_t *numbers, void *stream);

// One kernel for a device, for a host that compiles and launches it itself.
typedef struct CkgenDeviceCode CkgenDeviceCode;

bool ckgen_generate_device(const CkgenSpec *spec, int kernel, CkgenTarget target, const char *strategy,
                           CkgenDeviceCode **code, CkgenError *error);
void ckgen_free_device_code(CkgenDeviceCode *code);
const char *ckgen_device_signature(const CkgenDeviceCode *code);

// Each takes the kernel's parameters, sizes and strides, the plan's given values, then the workspace. One with no
// blocks is left out.
typedef struct {
  const char *name;
  int64_t blocks;
  int threads;
} CkgenLaunch;

// The texts last as long as the code. The caller frees `launches`.
typedef struct {
  int variant; // calls with the same number have the same source
  const char *source;
  int64_t workspace_bytes;
  bool is_small; // offsets fit 32 bits, unless strides make them larger
  CkgenLaunch *launches;
  int launch_count, given_count;
  int64_t given[CKGEN_MAX_GIVEN];
} CkgenPlan;

// For sizes that ckgen_shapes accepts, and at which some output has an element.
bool ckgen_plan_launches(const CkgenDeviceCode *code, const int64_t *sizes, CkgenPlan *plan, CkgenError *error);

// Refuses specs that are generated together if their entries or their output files would clash.
// `options` has an element for each spec.
bool ckgen_check_together(const CkgenSpec *const *specs, const CkgenOptions *options, int count, CkgenError *error);

// Fails, with a list of the names that there are, unless some chosen kernel has a schedule called `options->strategy`.
bool ckgen_has_strategy(const CkgenSpec *spec, const CkgenOptions *options, CkgenError *error);

// Those that a call with these sizes can follow, with a space between each two. The caller frees `*text`.
bool ckgen_list_strategies(const CkgenSpec *spec, int kernel, CkgenTarget target, const int64_t *sizes, char **text,
                           CkgenError *error);

// What was fused, and where each axis went. The caller frees `*text`.
bool ckgen_explain(const CkgenSpec *spec, const CkgenOptions *options, char **text, CkgenError *error);

// The IR after one pass: "check", "normalise", "nest", "map" or "lower". The caller frees `*text`.
bool ckgen_dump(const CkgenSpec *spec, const CkgenOptions *options, const char *pass, char **text, CkgenError *error);

#ifdef __GNUC__
#pragma GCC visibility pop
#endif
#ifdef __cplusplus
}
#endif

#endif
