// Reads .npy files of versions 1 to 3, and writes version 1.
//
// A file is a magic string, a version, the length of a header, the header, and the elements. The header is a Python
// dictionary: {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }.
#include "runtime/cli/npy.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "runtime/cli/support.h"
#include "runtime/cli/values.h"

static const char magic[] = "\x93NUMPY";

enum { MAGIC_BYTES = sizeof magic - 1, HEADER_ALIGNMENT = 64, MAX_HEADER_BYTES = 1 << 20 };

static char native_order(void) {
  const uint16_t one = 1;
  return *(const char *)&one ? '<' : '>';
}

static char kind_of(CkgenDtype dtype) {
  const CkgenDtypeInfo *type = ckgen_dtype(dtype);
  if (type->real) return 'f';
  if (dtype == CKGEN_BOOL) return 'b';
  return type->lowest < 0 ? 'i' : 'u';
}

// The header ----------------------------------------------------------------------------------------------------------

typedef struct {
  Npy *npy;
  const char *at;
} Header;

static _Noreturn void fail_malformed(const Header *header) {
  cli_fail("'%s' has a malformed .npy header", header->npy->path);
}

static bool accept(Header *header, const char *word) {
  header->at += strspn(header->at, " \t\r\n");
  if (strncmp(header->at, word, strlen(word)) != 0) return false;
  header->at += strlen(word);
  return true;
}

static void expect(Header *header, const char *word) {
  if (!accept(header, word)) fail_malformed(header);
}

// Steps over what follows an item of a list, and says whether the list goes on.
static bool more_items(Header *header, const char *closer) {
  if (accept(header, ",")) return !accept(header, closer);
  expect(header, closer);
  return false;
}

static const char *read_string(Header *header) {
  if (!accept(header, "'")) expect(header, "\"");
  const char *start = header->at, *end = strchr(start, start[-1]);
  if (!end) fail_malformed(header);
  header->at = end + 1;
  return cli_format("%.*s", (int)(end - start), start);
}

static void read_descr(Header *header) {
  static const char *const known[] = {"f2", "f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "b1"};
  Npy *npy = header->npy;
  if (accept(header, "[")) cli_fail("'%s' holds records, not plain numbers", npy->path);
  const char *descr = read_string(header);
  const char *code = descr + (*descr && strchr("<>|=", *descr));
  for (int k = 0; k < COUNT_OF(known); k++) {
    if (strcmp(code, known[k]) != 0) continue;
    npy->kind = code[0];
    npy->bytes = code[1] - '0';
    npy->swapped = (*descr == '<' || *descr == '>') && *descr != native_order();
    return;
  }
  cli_fail("'%s' has dtype '%.40s'; ckgen reads float16, float32, float64, integers and bool", npy->path, descr);
}

static void read_order(Header *header) {
  header->npy->fortran_order = accept(header, "True");
  if (!header->npy->fortran_order) expect(header, "False");
}

static int64_t read_dimension(Header *header) {
  accept(header, "");
  if (*header->at < '0' || *header->at > '9') fail_malformed(header);
  int64_t value = 0;
  for (; *header->at >= '0' && *header->at <= '9'; header->at++) {
    const int digit = *header->at - '0';
    if (value > (INT64_MAX - digit) / 10) cli_fail("'%s' has a dimension that overflows", header->npy->path);
    value = value * 10 + digit;
  }
  accept(header, "L"); // Python 2 wrote this suffix
  return value;
}

static void read_shape(Header *header) {
  Npy *npy = header->npy;
  npy->rank = 0;
  expect(header, "(");
  for (bool more = !accept(header, ")"); more; more = more_items(header, ")")) {
    if (npy->rank == NPY_MAX_RANK) fail_malformed(header);
    npy->dimensions[npy->rank++] = read_dimension(header);
  }
}

static void read_dictionary(Header *header) {
  static const struct {
    const char *name;
    void (*read)(Header *header);
  } keys[] = {{"descr", read_descr}, {"fortran_order", read_order}, {"shape", read_shape}};
  unsigned seen = 0;
  expect(header, "{");
  do {
    const char *name = read_string(header);
    expect(header, ":");
    int key = 0;
    while (key < COUNT_OF(keys) && strcmp(name, keys[key].name) != 0) key++;
    if (key == COUNT_OF(keys)) fail_malformed(header);
    keys[key].read(header);
    seen |= 1U << key;
  } while (more_items(header, "}"));
  accept(header, "");
  if (*header->at || seen != (1U << COUNT_OF(keys)) - 1) fail_malformed(header);
}

static const char *read_header_bytes(const Npy *npy, size_t count) {
  char *text = cli_allocate(count + 1, 1);
  const Bytes bytes = cli_read_at_most(npy->file, npy->path, count);
  memcpy(text, bytes.data, bytes.length);
  free(bytes.data);
  return bytes.length == count ? text : NULL;
}

static const char *read_header_text(const Npy *npy) {
  const char *start = read_header_bytes(npy, MAGIC_BYTES + 2);
  if (start && !memcmp(start, "PK", 2)) cli_fail("'%s' is a zip archive, such as .npz, and not a .npy file", npy->path);
  if (!start || memcmp(start, magic, MAGIC_BYTES) != 0) cli_fail("'%s' is not a .npy file", npy->path);
  const int version = (unsigned char)start[MAGIC_BYTES];
  if (version < 1 || version > 3) cli_fail("'%s' has .npy version %d; ckgen reads 1 to 3", npy->path, version);

  const size_t width = version == 1 ? 2 : 4;
  const char *digits = read_header_bytes(npy, width);
  size_t length = 0;
  for (size_t b = 0; digits && b < width; b++) length |= (size_t)(unsigned char)digits[b] << (8 * b);
  if (length > MAX_HEADER_BYTES) cli_fail("'%s' has a .npy header of %zu bytes, which is too long", npy->path, length);
  const char *text = digits ? read_header_bytes(npy, length) : NULL;
  if (!text) cli_fail("'%s' is truncated: it ends inside its header", npy->path);
  return text;
}

static int64_t count_elements(const Npy *npy) {
  for (int d = 0; d < npy->rank; d++)
    if (!npy->dimensions[d]) return 0;
  int64_t elements = 1;
  for (int d = 0; d < npy->rank; d++) {
    if (npy->dimensions[d] > PTRDIFF_MAX / npy->bytes / elements)
      cli_fail("'%s' has shape %s, whose size overflows", npy->path, cli_format_list(npy->dimensions, npy->rank));
    elements *= npy->dimensions[d];
  }
  return elements;
}

static void check_length(const Npy *npy, int64_t present) {
  if (present < npy->elements * npy->bytes)
    cli_fail("'%s' is truncated: shape %s needs %" PRId64 " bytes of data, and it has %" PRId64, npy->path,
             cli_format_list(npy->dimensions, npy->rank), npy->elements * npy->bytes, present);
}

Npy *npy_open(const char *path) {
  Npy *npy = cli_allocate(1, sizeof *npy);
  npy->path = path;
  npy->file = cli_open_input(path);
  read_dictionary(&(Header){npy, read_header_text(npy)});
  npy->elements = count_elements(npy);
  struct stat status;
  if (fstat(fileno(npy->file), &status) == 0 && S_ISREG(status.st_mode))
    check_length(npy, status.st_size - ftello(npy->file));
  return npy;
}

// The elements --------------------------------------------------------------------------------------------------------

static void swap_bytes(const Npy *npy) {
  for (size_t at = 0; at < npy->stored.length; at += (size_t)npy->bytes) {
    for (char *low = npy->stored.data + at, *high = low + npy->bytes - 1; low < high; low++, high--) {
      const char byte = *low;
      *low = *high;
      *high = byte;
    }
  }
}

// Where the file keeps the element that is number `at` in row-major order.
static int64_t stored_position(const Npy *npy, int64_t at) {
  if (!npy->fortran_order) return at;
  int64_t position = 0;
  for (int d = npy->rank - 1; d >= 0; d--) {
    position = position * npy->dimensions[d] + at % npy->dimensions[d];
    at /= npy->dimensions[d];
  }
  return position;
}

static uint64_t stored_bits(const Npy *npy, int64_t position) {
  const void *stored = npy->stored.data;
  switch (npy->bytes) {
  case 1: return ((const uint8_t *)stored)[position];
  case 2: return ((const uint16_t *)stored)[position];
  case 4: return ((const uint32_t *)stored)[position];
  default: return ((const uint64_t *)stored)[position];
  }
}

static _Noreturn void refuse_element(const Npy *npy, const CkgenParameter *parameter, int64_t at, const char *value) {
  cli_fail("'%s' is %s and cannot hold %s, the value of %s%s in '%s'", parameter->name,
           cli_describe_type(parameter->dtype), value, parameter->name,
           cli_format_subscripts(npy->dimensions, npy->rank, at), npy->path);
}

static void convert_real(const Npy *npy, const CkgenParameter *parameter, int64_t position, int64_t at) {
  const CkgenDtype stored = npy->bytes == 2 ? CKGEN_F16 : npy->bytes == 4 ? CKGEN_F32 : CKGEN_F64;
  const uint64_t bits = stored_bits(npy, position);
  const double value = ckgen_load_real(stored, npy->stored.data, position);
  // A float32 that is exactly a bf16 keeps its bits, which a NaN might not do on its way through a double.
  if (parameter->dtype == CKGEN_BF16 && stored == CKGEN_F32 && !(bits & UINT16_MAX))
    ((uint16_t *)npy->tensor)[at] = (uint16_t)(bits >> 16);
  else if (!cli_store_real(parameter->dtype, npy->tensor, at, value))
    refuse_element(npy, parameter, at, cli_format("%.9g", value));
}

static void convert_integer(const Npy *npy, const CkgenParameter *parameter, int64_t position, int64_t at) {
  const uint64_t bits = stored_bits(npy, position), sign = (uint64_t)1 << (8 * npy->bytes - 1);
  const bool negative = npy->kind == 'i' && (bits & sign);
  const uint64_t magnitude = negative ? 2 * sign - bits : npy->kind == 'b' ? bits != 0 : bits;
  if (parameter->dtype == CKGEN_BOOL)
    ckgen_store_integer(CKGEN_BOOL, npy->tensor, at, bits != 0);
  else if (!cli_store_whole_number(parameter->dtype, npy->tensor, at, negative, magnitude))
    refuse_element(npy, parameter, at, cli_format("%s%" PRIu64, negative ? "-" : "", magnitude));
}

void *npy_read(Npy *npy, const CkgenParameter *parameter) {
  const CkgenDtypeInfo *type = ckgen_dtype(parameter->dtype);
  if (npy->kind == 'f' && !type->real)
    cli_fail("'%s' is %s and takes integers, but '%s' holds float%d", parameter->name, type->name, npy->path,
             8 * npy->bytes);
  npy->stored = cli_read_at_most(npy->file, npy->path, (size_t)(npy->elements * npy->bytes));
  fclose(npy->file);
  check_length(npy, (int64_t)npy->stored.length); // a pipe's length was not known before
  if (npy->swapped) swap_bytes(npy);

  const bool same_type =
      parameter->dtype != CKGEN_BF16 && npy->kind == kind_of(parameter->dtype) && npy->bytes == type->bytes;
  if (same_type && !npy->fortran_order) return npy->tensor = npy->stored.data;
  npy->tensor = cli_allocate_tensor(parameter, npy->elements);
  for (int64_t at = 0; at < npy->elements; at++) {
    const int64_t position = stored_position(npy, at);
    if (same_type)
      memcpy((char *)npy->tensor + at * npy->bytes, npy->stored.data + position * npy->bytes, (size_t)npy->bytes);
    else if (npy->kind == 'f')
      convert_real(npy, parameter, position, at);
    else
      convert_integer(npy, parameter, position, at);
  }
  free(npy->stored.data);
  return npy->tensor;
}

// Writing -------------------------------------------------------------------------------------------------------------

// The format has no room for a writer's name, so the spaces that end the dictionary tell ours from NumPy's.
static const char OWN_ENDING[] = "),   }";

static Bytes format_head(CkgenDtype dtype, const int64_t *dimensions, int rank) {
  enum { PREAMBLE_BYTES = MAGIC_BYTES + 4 };
  const int bytes = ckgen_dtype(dtype)->bytes;
  const char *list = cli_format_list(dimensions, rank);
  const char *dictionary =
      cli_format("{'descr': '%c%c%d', 'fortran_order': False, 'shape': (%.*s%s%s", bytes == 1 ? '|' : native_order(),
                 kind_of(dtype), bytes, (int)strlen(list) - 2, list + 1, rank == 1 ? "," : "", OWN_ENDING);
  const int total = (PREAMBLE_BYTES + (int)strlen(dictionary)) / HEADER_ALIGNMENT * HEADER_ALIGNMENT + HEADER_ALIGNMENT;
  const int length = total - PREAMBLE_BYTES;
  return (Bytes){cli_format("%s%c%c%c%c%-*s\n", magic, 1, 0, length & 0xFF, length >> 8, length - 1, dictionary),
                 (size_t)total};
}

Output npy_output(const char *folder, const CkgenParameter *parameter) {
  const char *path = cli_path_in(folder, cli_format("%s.npy", parameter->name));
  return (Output){.path = path, .mark = OWN_ENDING, .origin = "by ckgen run"};
}

void npy_fill(Output *output, const CkgenParameter *parameter, const CkgenShape *shape, void **tensor) {
  CkgenParameter written = *parameter;
  if (parameter->dtype == CKGEN_BF16) {
    written.dtype = CKGEN_F32;
    uint32_t *wide = cli_allocate_tensor(&written, shape->elements);
    for (int64_t at = 0; at < shape->elements; at++) wide[at] = (uint32_t)((const uint16_t *)*tensor)[at] << 16;
    free(*tensor);
    *tensor = wide;
  }
  output->head = format_head(written.dtype, shape->dimensions, written.rank);
  output->body = (Bytes){*tensor, cli_tensor_bytes(&written, shape->elements)};
}
