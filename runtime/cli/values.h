// Numbers from the command line, and the memory of tensors.
#ifndef CLI_VALUES_H
#define CLI_VALUES_H

#include "gen/ckgen.h"

// Whether all of `text` is a decimal or hexadecimal number, an infinity or a NaN.
bool cli_is_number(const char *text);

// The value of the size `name`. Fails unless `text` is an integer, 0 or more.
int64_t cli_parse_size(const char *name, const char *text);

// Stores a number as a scalar parameter, rounding once. Fails if the type cannot hold it.
void cli_parse_scalar(const CkgenParameter *parameter, const char *text, void *scalar);

// Rounds a real into element `at` of an array. Gives false if that made it infinite.
bool cli_store_real(CkgenDtype dtype, void *array, int64_t at, double value);

// Stores an integer, given by sign and magnitude so that it may be any i64 or u64, as element `at` of an array.
// A real type rounds it once. Gives false if the type cannot hold it.
bool cli_store_whole_number(CkgenDtype dtype, void *array, int64_t at, bool negative, uint64_t magnitude);

// "i8 (-128 to 127)"
const char *cli_describe_type(CkgenDtype dtype);

size_t cli_tensor_bytes(const CkgenParameter *parameter, int64_t elements);

// Zeroed elements, which the caller frees. Never null, even for an empty tensor.
void *cli_allocate_tensor(const CkgenParameter *parameter, int64_t elements);

// "[1, 2]": the subscripts of element `at` of a row-major tensor; "" for a scalar.
const char *cli_format_subscripts(const int64_t *dimensions, int rank, int64_t at);

#endif
