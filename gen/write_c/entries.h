// What the entries of every target share: a kernel's parameters in C, the checks of a call, and the header.
#ifndef CKGEN_WRITE_C_ENTRIES_H
#define CKGEN_WRITE_C_ENTRIES_H

#include "gen/ir/tensor.h"
#include "gen/write_c/write_c.h"

// A source file that is being written, and the header that it adds its prototypes to.
typedef struct {
  Arena *arena;
  const char *prefix;
  Scope names; // at file level
  Support support;
  Lines source, *header;
} Output;

// `entries` are the symbols of all that will be written, which no other name may take.
Output start_output(Arena *arena, const char *prefix, Strings entries, Lines *header);

typedef struct {
  Output *output;
  const Kernel *kernel;
  Arena *arena;
  Scope scope;
  Strings names, declarations; // of the parameters, the sizes and the strides
  const char *check, *workspace, *bytes;
} KernelWriter;

// entries.c
void begin_kernel(KernelWriter *writer, Output *output, const Kernel *kernel);
const char *claim_global(KernelWriter *writer, const char *suffix); // at file level, after the kernel's name
int open_function(KernelWriter *writer, const char *prototype);     // gives the mark for `close_function`
void close_function(KernelWriter *writer, int mark);

// `base`, then each size that a variant fixes. `sizes` has its value, or -1.
const char *variant_name(const KernelWriter *writer, const char *base, const int64_t *sizes, const char *purpose);

// For the runtime. These give the start of its symbols, and the arguments of an entry as they come from its arrays.
const char *write_signature(const KernelWriter *writer, const char *suffix, const char *linkage);
Strings dispatched_arguments(const KernelWriter *writer);

static inline Strings slice(Strings strings, int first, int count) {
  return (Strings){count ? strings.items + first : NULL, count, 0};
}

static inline Strings sizes_in(const KernelWriter *writer, Strings all) {
  return slice(all, writer->kernel->parameters.count, writer->kernel->sizes.count);
}

static inline const char *list(const KernelWriter *writer, Strings parts) { return join(writer->arena, parts, ", "); }

// checks.c. The first writes what temporaries `values` need, and gives their texts.
Strings spell_sizes(KernelWriter *writer, Exprs values);
Strings spell_counts(KernelWriter *writer, Strings names, Exprs values); // `names` has the sizes, and perhaps more

// Each refusal returns the error's name between `before` and `after`. Gives the test that no output has an element, or
// NULL if it never holds.
const char *write_size_checks(KernelWriter *writer, const char *before, const char *after);

const char *spell_packed_head(KernelWriter *writer, int parameter); // as a compound literal

// The function `writer->check`, which tests pointers. A CPU's `has_workspace`, and tests that and packed inputs too.
void write_check(KernelWriter *writer, bool has_workspace);

// packers.c. These are the entries for a `packed` input, which take the sizes that its shape has.
typedef enum { PACKER_BYTES, PACKER_PACK, PACKER_COUNT } Packer;
const char *packer_suffix(Arena *arena, const char *parameter, Packer packer); // after the kernel's name
Integers sizes_of_tensor(Arena *arena, const Kernel *kernel, const Tensor *tensor);
void write_packers(KernelWriter *writer);

// records.c. Adds a struct to the header unless that has it, and gives its name.
const char *declare_record(Text *header, const char *prefix, const CkgenRecord *record);

// header.c
extern const char ERROR_CODES[];
void describe_kernel(const KernelWriter *writer);
Text start_file(Arena *arena, const char *spec_name); // `spec_name` has no folder
const char *header_text(const Lines *header, const char *spec_name, const char *prefix, const char *stem,
                        Strings introductions);

// `text`, with each byte that is neither a letter, a digit nor in `kept` written as `mark` and two hexadecimal digits.
const char *escape_bytes(Arena *arena, const char *text, const char *kept, const char *mark);

#endif
