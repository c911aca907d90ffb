// Reads the head of a GGUF file, of version 2 or 3: its settings, and where its tensors lie.
#include "llm.h"

#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

typedef enum { U8, I8, U16, I16, U32, I32, F32, BOOL, STRING, ARRAY, U64, I64, F64, TYPE_COUNT } ValueType;

static const CkgenDtype DTYPES[TYPE_COUNT] = {
    [U8] = CKGEN_U8,   [I8] = CKGEN_I8,     [U16] = CKGEN_U16, [I16] = CKGEN_I16, [U32] = CKGEN_U32, [I32] = CKGEN_I32,
    [F32] = CKGEN_F32, [BOOL] = CKGEN_BOOL, [U64] = CKGEN_I64, [I64] = CKGEN_I64, [F64] = CKGEN_F64,
};

enum { MOST_DIMENSIONS = 4, MOST_ENTRIES = 1 << 16, USUAL_ALIGNMENT = 32 };

typedef struct {
  const char *path;
  Bytes rest;
} Reader;

static Bytes take(Reader *reader, uint64_t count, uint64_t size) {
  if (count > (uint64_t)(reader->rest.end - reader->rest.at) / size)
    fail("%s is cut short or damaged: its head goes past its end", reader->path);
  const Bytes taken = {reader->rest.at, reader->rest.at + count * size};
  reader->rest.at = taken.end;
  return taken;
}

static uint64_t take_integer(Reader *reader, size_t size) {
  uint64_t value = 0;
  memcpy(&value, take(reader, 1, size).at, size);
  return value;
}

static Bytes take_string(Reader *reader) { return take(reader, take_integer(reader, 8), 1); }

static Bytes take_value(Reader *reader, uint64_t type) {
  uint64_t count = 1;
  if (type == ARRAY) {
    type = take_integer(reader, 4);
    count = take_integer(reader, 8);
  }
  if (type >= TYPE_COUNT || type == ARRAY) fail("%s is damaged: a setting has no known type", reader->path);
  if (type != STRING) return take(reader, count, (uint64_t)ckgen_dtype(DTYPES[type])->bytes);
  Bytes last = {0};
  for (; count; count--) last = take_string(reader);
  return last;
}

static Tensor take_tensor(Reader *reader) {
  Tensor tensor = {.name = take_string(reader), .rows = 1};
  const uint64_t rank = take_integer(reader, 4);
  if (!rank || rank > MOST_DIMENSIONS) fail("%s is damaged: a tensor has %d dimensions", reader->path, (int)rank);
  tensor.columns = take_integer(reader, 8);
  for (uint64_t at = 1; at < rank; at++)
    if (__builtin_mul_overflow(tensor.rows, take_integer(reader, 8), &tensor.rows))
      fail("%s is damaged: a tensor's size overflows", reader->path);
  tensor.type = (uint32_t)take_integer(reader, 4);
  tensor.offset = take_integer(reader, 8);
  return tensor;
}

static Bytes map_file(const char *path) {
  const int descriptor = open(path, O_RDONLY);
  struct stat status;
  if (descriptor < 0 || fstat(descriptor, &status)) fail("cannot open %s: %s", path, strerror(errno));
  if (!S_ISREG(status.st_mode) || status.st_size < 4) fail("%s is not a GGUF file", path);
  const uint8_t *start = mmap(NULL, (size_t)status.st_size, PROT_READ, MAP_PRIVATE, descriptor, 0);
  if (start == MAP_FAILED) fail("cannot read %s: %s", path, strerror(errno));
  close(descriptor);
  return (Bytes){start, start + status.st_size};
}

Gguf open_gguf(const char *path) {
  const Bytes whole = map_file(path);
  Reader reader = {path, whole};
  if (memcmp(take(&reader, 4, 1).at, "GGUF", 4) != 0) fail("%s is not a GGUF file", path);
  const uint64_t version = take_integer(&reader, 4);
  if (version != 2 && version != 3) fail("%s is of GGUF version %u; only 2 and 3 are read", path, (unsigned)version);
  const uint64_t tensors = take_integer(&reader, 8), settings = take_integer(&reader, 8);
  if (tensors > MOST_ENTRIES || settings > MOST_ENTRIES)
    fail("%s is damaged: it counts over %d tensors or settings", path, MOST_ENTRIES);
  Gguf file = {.path = path, .setting_count = (int64_t)settings, .tensor_count = (int64_t)tensors};
  file.settings = allocate(file.setting_count, sizeof(Setting));
  file.tensors = allocate(file.tensor_count, sizeof(Tensor));
  for (Setting *setting = file.settings; setting < file.settings + settings; setting++) {
    setting->name = take_string(&reader);
    setting->type = (uint32_t)take_integer(&reader, 4);
    setting->value = take_value(&reader, setting->type);
  }
  for (uint64_t at = 0; at < tensors; at++) file.tensors[at] = take_tensor(&reader);
  const double alignment = gguf_number(&file, "general.alignment", USUAL_ALIGNMENT);
  if (!(alignment >= 8 && alignment <= INT32_MAX) || fmod(alignment, 8) != 0)
    fail("%s is damaged: its alignment is %g", path, alignment);
  const uint64_t unit = (uint64_t)alignment;
  take(&reader, (unit - (uint64_t)(reader.rest.at - whole.at) % unit) % unit, 1);
  file.data = reader.rest;
  return file;
}

static bool is_named(Bytes name, const char *wanted) {
  return (size_t)(name.end - name.at) == strlen(wanted) && !memcmp(name.at, wanted, strlen(wanted));
}

static const Setting *find_setting(const Gguf *file, const char *name) {
  for (int64_t at = 0; at < file->setting_count; at++)
    if (is_named(file->settings[at].name, name)) return &file->settings[at];
  return NULL;
}

double gguf_number(const Gguf *file, const char *name, double usual) {
  const Setting *setting = find_setting(file, name);
  if (!setting && isnan(usual)) fail("%s lacks the setting %s", file->path, name);
  if (!setting) return usual;
  if (setting->type == STRING || setting->type == ARRAY) fail("%s: %s is not one number", file->path, name);
  const CkgenDtype dtype = DTYPES[setting->type];
  _Alignas(8) uint8_t aligned[8];
  memcpy(aligned, setting->value.at, (size_t)ckgen_dtype(dtype)->bytes);
  return ckgen_dtype(dtype)->real ? ckgen_load_real(dtype, aligned, 0) : (double)ckgen_load_integer(dtype, aligned, 0);
}

char *gguf_text(const Gguf *file, const char *name, const char *usual) {
  enum { LONGEST = 64 };
  const Setting *setting = find_setting(file, name);
  if (!setting) return text_of("%s", usual);
  if (setting->type != STRING || setting->value.end - setting->value.at > LONGEST)
    fail("%s: %s is not a name", file->path, name);
  return text_of("%.*s", (int)(setting->value.end - setting->value.at), setting->value.at);
}

Tensor *find_tensor(const Gguf *file, const char *name) {
  for (int64_t at = 0; at < file->tensor_count; at++)
    if (is_named(file->tensors[at].name, name)) return &file->tensors[at];
  return NULL;
}
