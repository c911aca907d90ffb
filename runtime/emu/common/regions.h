// A device's memory.
#ifndef CKEMU_REGIONS_H
#define CKEMU_REGIONS_H

#include "runtime/emu/common/calls.h"

typedef enum { SPACE_ANY, SPACE_GLOBAL, SPACE_SHARED, SPACE_LOCAL, SPACE_PARAMETER, SPACE_CONSTANT } Space;

// Where reading what nothing wrote cannot be reported, it gives this rubbish, in allocations up to this size.
enum { SOIL = 0x7B, SOILED_BYTES = 64 << 20 };

typedef struct Page Page;

// An allocation or a variable. A local variable has its bytes once for each thread.
typedef struct {
  const char *name;
  Space space;
  uint64_t address, bytes;
  uint8_t *data, *initialised; // a bit a byte
  Page **pages;                // who touched it when; made as needed
  size_t page_count;
  uint16_t *lines; // on ET-SoC, the same for each cache line
  uint16_t *users; // and for each byte that is reached past the caches
  bool is_trusted; // all of it counts as initialised
  int64_t launch_traffic;
  double traffic; // in bytes
} Region;

// Like a variable, an allocation has a window of addresses to itself.
void open_region(Region *region, size_t copies);
void close_region(Region *region);
void mark_initialised(Region *region, uint64_t offset, uint64_t bytes, bool initialised);
int64_t first_uninitialised(const Region *region, uint64_t offset, uint64_t bytes); // or -1
uint64_t allocate_region(size_t bytes);
bool free_region(uint64_t address);
Region *find_allocation(uint64_t address); // or NULL
void total_traffic(double scale);

#endif
