// Parses numbers, converts them to a parameter's type, and allocates tensors.
//
// A value reaches a type narrower than f64 by way of a double, and two roundings to nearest could differ from one. So
// the first rounds to odd: an inexact result gets its last bit set, which keeps it off the ties of the second.
#include "runtime/cli/values.h"

#include <ctype.h>
#include <errno.h>
#include <fenv.h>
#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/cli/support.h"

enum { DOUBLE_DIGITS = 53 };

bool cli_is_number(const char *text) {
  char *end = NULL;
  strtod(text, &end);
  return end != text && !*end && !isspace((unsigned char)*text);
}

typedef enum { INTEGER_READ, INTEGER_MALFORMED, INTEGER_TOO_LARGE } IntegerResult;

// A leading zero does not mean octal.
static IntegerResult parse_integer(const char *text, bool *negative, uint64_t *magnitude) {
  *negative = *text == '-';
  text += *text == '-' || *text == '+';
  if (!isdigit((unsigned char)*text)) return INTEGER_MALFORMED;
  char *end = NULL;
  errno = 0;
  *magnitude = strtoull(text, &end, text[0] == '0' && (text[1] == 'x' || text[1] == 'X') ? 16 : 10);
  return *end ? INTEGER_MALFORMED : errno == ERANGE ? INTEGER_TOO_LARGE : INTEGER_READ;
}

int64_t cli_parse_size(const char *name, const char *text) {
  bool negative = false;
  uint64_t magnitude = 0;
  if (parse_integer(text, &negative, &magnitude) != INTEGER_READ || (negative && magnitude) || magnitude > INT64_MAX)
    cli_fail("size '%s' must be an integer from 0 to %" PRId64 ", not '%s'", name, INT64_MAX, text);
  return (int64_t)magnitude;
}

static double parse_rounding_to_odd(const char *text) {
  fesetround(FE_DOWNWARD);
  const double below = strtod(text, NULL);
  fesetround(FE_UPWARD);
  const double above = strtod(text, NULL);
  fesetround(FE_TONEAREST);
  uint64_t bits;
  memcpy(&bits, &below, sizeof bits);
  return bits & 1 ? below : above;
}

static double convert_rounding_to_odd(uint64_t magnitude) {
  double scale = 1;
  for (; magnitude >> DOUBLE_DIGITS; scale *= 2) magnitude = (magnitude >> 1) | (magnitude & 1);
  return (double)magnitude * scale;
}

bool cli_store_real(CkgenDtype dtype, void *array, int64_t at, double value) {
  ckgen_store_real(dtype, array, at, value);
  return !isfinite(value) || isfinite(ckgen_load_real(dtype, array, at));
}

bool cli_store_whole_number(CkgenDtype dtype, void *array, int64_t at, bool negative, uint64_t magnitude) {
  const CkgenDtypeInfo *type = ckgen_dtype(dtype);
  if (type->real) {
    const double value = dtype == CKGEN_F64 ? (double)magnitude : convert_rounding_to_odd(magnitude);
    return cli_store_real(dtype, array, at, negative ? -value : value);
  }
  if (magnitude > (negative ? 0 - (uint64_t)type->lowest : (uint64_t)type->highest)) return false;
  ckgen_store_integer(dtype, array, at, negative && magnitude ? -(int64_t)(magnitude - 1) - 1 : (int64_t)magnitude);
  return true;
}

const char *cli_describe_type(CkgenDtype dtype) {
  static const double largest[] = {
      [CKGEN_F16] = 65504, [CKGEN_BF16] = 0x1.FEp127, [CKGEN_F32] = FLT_MAX, [CKGEN_F64] = DBL_MAX};
  const CkgenDtypeInfo *type = ckgen_dtype(dtype);
  if (type->real) return cli_format("%s (at most %g in size)", type->name, largest[dtype]);
  return cli_format("%s (%" PRId64 " to %" PRId64 ")", type->name, type->lowest, type->highest);
}

void cli_parse_scalar(const CkgenParameter *parameter, const char *text, void *scalar) {
  const CkgenDtype dtype = parameter->dtype;
  if (ckgen_dtype(dtype)->real) {
    const double nearest = strtod(text, NULL), odd = parse_rounding_to_odd(text); // finite unless the text is not
    if ((isinf(nearest) && isfinite(odd)) || !cli_store_real(dtype, scalar, 0, dtype == CKGEN_F64 ? nearest : odd))
      cli_fail("'%s' is %s and cannot hold %s", parameter->name, cli_describe_type(dtype), text);
    return;
  }
  bool negative = false;
  uint64_t magnitude = 0;
  const IntegerResult result = parse_integer(text, &negative, &magnitude);
  if (result == INTEGER_MALFORMED)
    cli_fail("'%s' is %s and takes an integer, not %s", parameter->name, ckgen_dtype(dtype)->name, text);
  if (result == INTEGER_TOO_LARGE || !cli_store_whole_number(dtype, scalar, 0, negative, magnitude))
    cli_fail("'%s' is %s and cannot hold %s", parameter->name, cli_describe_type(dtype), text);
}

size_t cli_tensor_bytes(const CkgenParameter *parameter, int64_t elements) {
  return (size_t)elements * (size_t)ckgen_dtype(parameter->dtype)->bytes;
}

void *cli_allocate_tensor(const CkgenParameter *parameter, int64_t elements) {
  const size_t bytes = (size_t)ckgen_dtype(parameter->dtype)->bytes;
  void *data = (uint64_t)elements <= SIZE_MAX / bytes ? calloc(elements ? (size_t)elements : 1, bytes) : NULL;
  if (!data) cli_fail("out of memory for the %" PRId64 " elements of '%s'", elements, parameter->name);
  return data;
}

const char *cli_format_subscripts(const int64_t *dimensions, int rank, int64_t at) {
  int64_t subscripts[CKGEN_MAX_RANK];
  for (int d = rank - 1; d >= 0; d--) {
    subscripts[d] = at % dimensions[d];
    at /= dimensions[d];
  }
  return rank ? cli_format_list(subscripts, rank) : "";
}
