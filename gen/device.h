// A kernel that has been compiled for a device, as the runtime holds it.
#ifndef CKGEN_DEVICE_H
#define CKGEN_DEVICE_H

#include "gen/targets.h"

struct CkgenDeviceCode {
  Arena *arena; // which holds this too
  const Kernel *kernel;
  const char *signature;
  VECTOR(DeviceVariant) variants; // each with its whole source as its code
};

#endif
