// NumPy's .npy files. Every function fails with a message rather than return an error.
#ifndef CLI_NPY_H
#define CLI_NPY_H

#include "runtime/cli/files.h"

enum { NPY_MAX_RANK = 64 };

typedef struct {
  const char *path;
  FILE *file; // at the first element
  char kind;  // as in NumPy: 'f', 'i', 'u' or 'b'
  int bytes;  // of an element
  bool swapped, fortran_order;
  int rank;
  int64_t dimensions[NPY_MAX_RANK];
  int64_t elements;
  Bytes stored; // while they are being converted, the file's elements
  void *tensor; // from npy_read; the caller frees it
} Npy;

// Reads the header alone, so that shapes can be checked before any data is read.
Npy *npy_open(const char *path);

// Reads the elements as a row-major tensor of the parameter's type, and closes the file. The ranks must be equal.
void *npy_read(Npy *npy, const CkgenParameter *parameter);

// The file for a result, as yet with no bytes.
Output npy_output(const char *folder, const CkgenParameter *parameter);

// Gives it those. Its body is `*tensor`, which is replaced by a wider copy if NumPy lacks its type.
void npy_fill(Output *output, const CkgenParameter *parameter, const CkgenShape *shape, void **tensor);

#endif
