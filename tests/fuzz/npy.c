// A libFuzzer target: reads any bytes as a .npy file, into each type of parameter.
//
// The reader is part of a command, which exits on a bad file and leaves its memory to the system. So the linker sends
// those calls here, where `exit` is a jump and all that was taken is given back.
#include "runtime/cli/npy.h"

#include <setjmp.h>
#include <stdlib.h>

enum { MOST_BLOCKS = 1 << 14 };

static jmp_buf escape;
static bool is_reading;
static void *blocks[MOST_BLOCKS];
static int block_count;
static Bytes input;
static FILE *open_file;

static void *remember(void *block) {
  if (is_reading && block_count == MOST_BLOCKS) abort();
  if (is_reading) blocks[block_count++] = block;
  return block;
}

static void *forget(void *block) {
  for (int at = 0; at < block_count; at++)
    if (blocks[at] == block) blocks[at] = NULL;
  return block;
}

void *__real_malloc(size_t size);
void *__real_calloc(size_t count, size_t size);
void *__real_realloc(void *block, size_t size);
void __real_free(void *block);
FILE *__real_fopen(const char *path, const char *mode);
int __real_fclose(FILE *file);
_Noreturn void __real_exit(int status);

void *__wrap_malloc(size_t size) { return remember(__real_malloc(size)); }
void *__wrap_calloc(size_t count, size_t size) { return remember(__real_calloc(count, size)); }
void *__wrap_realloc(void *block, size_t size) { return remember(__real_realloc(forget(block), size)); }
void __wrap_free(void *block) { __real_free(forget(block)); }

FILE *__wrap_fopen(const char *path, const char *mode) {
  return is_reading ? open_file = fmemopen(input.data, input.length, mode) : __real_fopen(path, mode);
}

int __wrap_fclose(FILE *file) {
  if (file == open_file) open_file = NULL;
  return __real_fclose(file);
}

_Noreturn void __wrap_exit(int status) {
  if (is_reading) longjmp(escape, 1);
  __real_exit(status);
}

static void read_as(CkgenDtype dtype) {
  is_reading = true;
  if (!setjmp(escape)) {
    Npy *npy = npy_open("fuzz.npy");
    if (npy->rank <= CKGEN_MAX_RANK) npy_read(npy, &(CkgenParameter){.name = "x", .dtype = dtype, .rank = npy->rank});
  }
  is_reading = false;
  if (open_file) fclose(open_file);
  while (block_count) free(blocks[--block_count]);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  input = (Bytes){(char *)data, size};
  for (CkgenDtype dtype = CKGEN_F16; (int)dtype < CKGEN_DTYPE_COUNT; dtype++) read_as(dtype);
  return 0;
}
