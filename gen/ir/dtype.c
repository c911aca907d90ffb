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

double ckgen_load_real(CkgenDtype dtype, const void *array, int64_t at) {
  if (dtype == CKGEN_F64) return ((const double *)array)[at];
  if (dtype != CKGEN_F32) return widen_half(half_format(dtype), ((const uint16_t *)array)[at]);
  float single;
  memcpy(&single, (const char *)array + at * 4, sizeof single);
  return single;
}

void ckgen_store_real(CkgenDtype dtype, void *array, int64_t at, double value) {
  const float single = (float)value;
  if (dtype == CKGEN_F64)
    ((double *)array)[at] = value;
  else if (dtype == CKGEN_F32)
    memcpy((char *)array + at * 4, &single, sizeof single);
  else
    ((uint16_t *)array)[at] = narrow_half(half_format(dtype), value);
}

int64_t ckgen_load_integer(CkgenDtype dtype, const void *array, int64_t at) {
  switch (dtype) {
  case CKGEN_I8: return ((const int8_t *)array)[at];
  case CKGEN_U8: return ((const uint8_t *)array)[at];
  case CKGEN_I32: return ((const int32_t *)array)[at];
  default: return ((const int64_t *)array)[at];
  }
}

void ckgen_store_integer(CkgenDtype dtype, void *array, int64_t at, int64_t value) {
  value = greater(ckgen_dtype(dtype)->lowest, lesser(value, ckgen_dtype(dtype)->highest));
  switch (dtype) {
  case CKGEN_I8: ((int8_t *)array)[at] = (int8_t)value; break;
  case CKGEN_U8: ((uint8_t *)array)[at] = (uint8_t)value; break;
  case CKGEN_I32: ((int32_t *)array)[at] = (int32_t)value; break;
  default: ((int64_t *)array)[at] = value; break;
  }
}
