// What the back ends for GPUs share. Each fills in a Device, and devices.c writes a kernel's variants through it.
#ifndef CKGEN_WRITE_C_DEVICES_H
#define CKGEN_WRITE_C_DEVICES_H

#include "gen/lower/lower.h"
#include "gen/write_c/entries.h"

typedef struct Device Device;

// The device's code and the host's are kept apart, as they may go to different compilers.
typedef struct {
  const Device *device;
  Output host;
  Support support; // of the device's code
  Text code;
  int kernel_count;
} DeviceOutput;

typedef struct {
  const char *name, *code; // the second without the support routines
  const Expr *blocks;
  int threads;
} NamedLaunch;

// The launches that run a kernel, and the calls that they serve.
typedef struct {
  const Expr *serves, *workspace_bytes, *is_small;
  Exprs given;
  VECTOR(NamedLaunch) launches;
  const char *code;
} DeviceVariant;

// Writes a kernel as: begin_device_kernel, write_device_variant for each variant with the best first, and the device's
// `write_launcher`.
typedef struct {
  KernelWriter writer;
  DeviceOutput *output;
  VECTOR(DeviceVariant) variants;
} DeviceKernel;

struct Device {
  const Dialect *dialect;
  const char *suffixes[2];          // of its entries; the second may be NULL
  const char *objects[2];           // likewise, of the files that it has compiled
  const char *introduction, *types; // for the header; the second may be NULL
  const char *support, *host_support;

  const char *(*find_obstacle)(const Kernel *kernel); // why it cannot hold the kernel, or NULL if it can

  GridProgram (*lower)(Arena *arena, const Schedule *schedule, const Routines *routines);

  // Gives the name that the launch's function ends up with.
  const char *(*write_launch)(KernelWriter *writer, Lines *lines, const Speller *speller, const char *name,
                              const Launch *launch, int given);
  void (*write_launcher)(DeviceKernel *kernel);

  // Some of the device's code, with just what it needs around it.
  const char *(*complete_source)(const DeviceOutput *output, const char *code);

  // Adds the ending of each file's name, and then its text.
  void (*add_files)(const DeviceOutput *output, const char *spec_name, Strings *files);
};

DeviceOutput start_device_output(const Device *device, Arena *arena, const char *prefix, Strings entries,
                                 Lines *header);

void begin_device_kernel(DeviceKernel *kernel, DeviceOutput *output, const Kernel *source);
void write_device_variant(DeviceKernel *kernel, Arena *scratch, const int64_t *sizes, const Expr *serves,
                          const GridProgram *program);

// For a launcher. Calls `writer->check`, and returns its result if that is an error or if `is_empty`, which may be
// NULL, holds.
void write_pointer_checks(KernelWriter *writer, const char *error, Strings arguments, const char *is_empty);

// For a launcher. The first writes the test of a variant's condition, and gives the mark for the second.
int open_variant(KernelWriter *writer, const DeviceVariant *variant);
void close_variant(KernelWriter *writer, const DeviceVariant *variant, int mark);

// The signature, and the entry that passes `arguments` and the stream to the launcher.
void write_device_dispatch(DeviceKernel *kernel, const char *linkage, const char *launcher, Strings arguments);

uint32_t checksum(const char *text);
int count_numbers(const Kernel *kernel); // its sizes, strides and most given values

#endif
