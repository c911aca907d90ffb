// DLPack's structures, and calls that are prepared from them.
#ifndef CKRT_DLPACK_H
#define CKRT_DLPACK_H

#include "runtime/runtime.h"

// The layout of a DLTensor, which is the same in every version of DLPack.
typedef struct {
  void *data;
  int32_t device_type, device_number;
  int32_t rank;
  uint8_t type_code, bits;
  uint16_t lanes;
  const int64_t *shape, *strides; // the second may be NULL for row-major order
  uint64_t byte_offset;
} Tensor;

// A DLManagedTensorVersioned, of the major version below.
typedef struct {
  uint32_t major, minor;
  void *manager;
  void (*deleter)(void *);
  uint64_t flags;
  Tensor tensor;
} Managed;

enum { MAJOR_VERSION = 1, FLAG_READ_ONLY = 1 };

enum {
  DEVICE_CPU = 1,
  DEVICE_CUDA = 2,
  DEVICE_CUDA_HOST = 3,
  DEVICE_METAL = 8,
  DEVICE_OTHER = 12,
  DEVICE_CUDA_MANAGED = 13
};
enum { CODE_INT = 0, CODE_UNSIGNED = 1, CODE_FLOAT = 2, CODE_BRAIN_FLOAT = 4, CODE_BOOL = 6 };

int code_of(CkgenDtype dtype);

// What a call is made on. An `out` may have NULL for its tensor, and is then taken to be contiguous.
typedef struct {
  const void *const *tensors;
  const int64_t *sizes;                   // as for ckrt_call_dlpack
  const CkgenShape *const *packed_shapes; // by parameter, in place of those in their heads; or NULL
} Operands;

// Also fills in the arguments for a run. On Metal those point into `buffers`.
bool prepare_dlpack(const CkrtKernel *kernel, Operands operands, const CkrtPlace *place, void **arguments,
                    CkrtBuffer *buffers, CkrtCall **call, CkgenError *error);

#endif
