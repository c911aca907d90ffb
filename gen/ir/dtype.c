// The types that tensors are stored in, and the loads and stores that widen and round them.
#include "gen/base/base.h"

#include <math.h>
#include <string.h>

const CkgenDtypeInfo *ckgen_dtype(CkgenDtype dtype) {
  static const CkgenDtypeInfo table[] = {
      [CKGEN_F16] = {"f16", "uint16_t", 2, true, 0, 0},
      [CKGEN_BF16] = {"bf16", "uint16_t", 2, true, 0, 0},
      [CKGEN_F32] = {"f32", "float", 4, true, 0, 0},
      [CKGEN_F64] = {"f64", "double", 8, true, 0, 0},
      [CKGEN_I8] = {"i8", "int8_t", 1, false, INT8_MIN, INT8_MAX},
      [CKGEN_U8] = {"u8", "uint8_t", 1, false, 0, UINT8_MAX},
      [CKGEN_I32] = {"i32", "int32_t", 4, false, INT32_MIN, INT32_MAX},
      [CKGEN_I64] = {"i64", "int64_t", 8, false, INT64_MIN, INT64_MAX},
      [CKGEN_I16] = {"i16", "int16_t", 2, false, INT16_MIN, INT16_MAX},
      [CKGEN_U16] = {"u16", "uint16_t", 2, false, 0, UINT16_MAX},
      [CKGEN_U32] = {"u32", "uint32_t", 4, false, 0, UINT32_MAX},
      [CKGEN_BOOL] = {"bool", "uint8_t", 1, false, 0, 1},
  };
  return &table[dtype];
}

// f16 and bf16 differ only in where the exponent ends and the fraction begins.
typedef struct {
  int fraction_bits, bias;
  uint16_t infinity;
} HalfFormat;

static HalfFormat half_format(CkgenDtype dtype) {
  return dtype == CKGEN_F16 ? (HalfFormat){10, 15, 0x7C00} : (HalfFormat){7, 127, 0x7F80};
}

enum { HALF_SIGN = 0x8000, DOUBLE_FRACTION_BITS = 52 };

static double widen_half(HalfFormat half, uint16_t bits) {
  const int exponent = (bits & half.infinity) >> half.fraction_bits, fraction = bits & ((1 << half.fraction_bits) - 1);
  double magnitude;
  if ((bits & half.infinity) == half.infinity) {
    const uint64_t wide = 0x7FF0000000000000U | (uint64_t)fraction << (DOUBLE_FRACTION_BITS - half.fraction_bits);
    memcpy(&magnitude, &wide, sizeof magnitude);
  } else {
    const int significand = exponent ? fraction + (1 << half.fraction_bits) : fraction;
    magnitude = ldexp(significand, (exponent ? exponent : 1) - half.bias - half.fraction_bits);
  }
  return bits & HALF_SIGN ? -magnitude : magnitude;
}

static uint16_t narrow_half(HalfFormat half, double value) {
  const int sign = signbit(value) ? HALF_SIGN : 0, one = 1 << half.fraction_bits;
  if (isnan(value)) {
    uint64_t wide;
    memcpy(&wide, &value, sizeof wide);
    const int payload = (int)(wide >> (DOUBLE_FRACTION_BITS - half.fraction_bits)) & (one - 1);
    return (uint16_t)(sign | half.infinity | one / 2 | payload);
  }
  const int exponent = (int)greater(ilogb(value), 1 - half.bias);
  if (exponent > half.bias) return (uint16_t)(sign | half.infinity);
  // A significand that rounds up to 2 carries into the exponent, as far as infinity.
  const int significand = (int)rint(ldexp(fabs(value), half.fraction_bits - exponent));
  return (uint16_t)(sign | ((exponent + half.bias - 1) * one + significand));
}

// An array need not be aligned, as the fields of a record are not.
typedef union {
  uint8_t byte;
  uint16_t half;
  uint32_t word;
  int64_t integer;
  float single;
  double wide;
} Element;

static Element load(CkgenDtype dtype, const void *array, int64_t at) {
  Element element = {.integer = 0};
  const int bytes = ckgen_dtype(dtype)->bytes;
  const char *place = (const char *)array + at * bytes;
  if (bytes == 1) memcpy(&element, place, 1);
  if (bytes == 2) memcpy(&element, place, 2);
  if (bytes == 4) memcpy(&element, place, 4);
  if (bytes == 8) memcpy(&element, place, 8);
  return element;
}

static void store(CkgenDtype dtype, void *array, int64_t at, Element element) {
  const int bytes = ckgen_dtype(dtype)->bytes;
  memcpy((char *)array + at * bytes, &element, (size_t)bytes);
}

double ckgen_load_real(CkgenDtype dtype, const void *array, int64_t at) {
  const Element element = load(dtype, array, at);
  if (dtype == CKGEN_F64) return element.wide;
  return dtype == CKGEN_F32 ? element.single : widen_half(half_format(dtype), element.half);
}

void ckgen_store_real(CkgenDtype dtype, void *array, int64_t at, double value) {
  store(dtype, array, at,
        dtype == CKGEN_F64   ? (Element){.wide = value}
        : dtype == CKGEN_F32 ? (Element){.single = (float)value}
                             : (Element){.half = narrow_half(half_format(dtype), value)});
}

int64_t ckgen_load_integer(CkgenDtype dtype, const void *array, int64_t at) {
  const Element element = load(dtype, array, at);
  switch (dtype) {
  case CKGEN_BOOL: return element.byte != 0;
  case CKGEN_I8: return (int8_t)element.byte;
  case CKGEN_U8: return element.byte;
  case CKGEN_I16: return (int16_t)element.half;
  case CKGEN_U16: return element.half;
  case CKGEN_I32: return (int32_t)element.word;
  case CKGEN_U32: return element.word;
  default: return element.integer;
  }
}

void ckgen_store_integer(CkgenDtype dtype, void *array, int64_t at, int64_t value) {
  const CkgenDtypeInfo *info = ckgen_dtype(dtype);
  value = dtype == CKGEN_BOOL ? value != 0 : greater(info->lowest, lesser(value, info->highest));
  store(dtype, array, at,
        info->bytes == 1   ? (Element){.byte = (uint8_t)value}
        : info->bytes == 2 ? (Element){.half = (uint16_t)value}
        : info->bytes == 4 ? (Element){.word = (uint32_t)value}
                           : (Element){.integer = value});
}
