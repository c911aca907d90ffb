// The device's memory, and which bytes of it have been written.
#include "runtime/emu/common/regions.h"

#include <stdlib.h>
#include <string.h>

// Windows are taken in turn, so that a freed address stays invalid for a long time.
enum { ALLOCATION_BITS = 40, MOST_ALLOCATIONS = 1 << 14, ALLOCATION_ALIGNMENT = 256 };

static Region *allocations[MOST_ALLOCATIONS];
static int last_window;

void open_region(Region *region, size_t copies) {
  region->data = zeroed(region->bytes, copies);
  region->initialised = zeroed(region->bytes * copies / 8 + 1, 1);
}

static void free_history(Region *region) {
  for (size_t at = 0; at < region->page_count; at++) free(region->pages[at]);
  free((void *)region->pages);
  free(region->lines);
  free(region->users);
  region->pages = NULL;
  region->page_count = 0;
  region->lines = region->users = NULL;
}

void close_region(Region *region) {
  free_history(region);
  free(region->data);
  free(region->initialised);
}

void mark_initialised(Region *region, uint64_t offset, uint64_t bytes, bool initialised) {
  for (const uint64_t end = offset + bytes; offset < end;) {
    const uint64_t whole = offset % 8 ? 0 : (end - offset) / 8,
                   part = end - offset < 8 - offset % 8 ? end - offset : 8 - offset % 8;
    uint8_t *marks = &region->initialised[offset / 8];
    const unsigned bits = ((1U << part) - 1) << offset % 8;
    if (whole > 2)
      memset(marks, initialised ? 0xFF : 0, whole);
    else
      *marks = (uint8_t)(initialised ? *marks | bits : *marks & ~bits);
    offset += whole > 2 ? 8 * whole : part;
  }
}

int64_t first_uninitialised(const Region *region, uint64_t offset, uint64_t bytes) {
  if (region->is_trusted) return -1;
  for (const uint64_t end = offset + bytes; offset < end; offset += 8 - offset % 8) {
    const unsigned missing = (uint8_t)~region->initialised[offset / 8] >> offset % 8;
    if (missing && offset + (unsigned)__builtin_ctz(missing) < end) return (int64_t)offset + __builtin_ctz(missing);
  }
  return -1;
}

uint64_t allocate_region(size_t bytes) {
  const uint64_t half_window = 1ULL << (ALLOCATION_BITS - 1);
  for (int tries = 0; tries < MOST_ALLOCATIONS && bytes < half_window / 2; tries++) {
    last_window = last_window % (MOST_ALLOCATIONS - 1) + 1;
    if (allocations[last_window]) continue;
    Region region = {.space = SPACE_GLOBAL, .bytes = bytes, .data = calloc(bytes, 1)};
    region.address = ((uint64_t)last_window << ALLOCATION_BITS) + half_window + ALLOCATION_ALIGNMENT;
    region.initialised = calloc(bytes / 8 + 1, 1);
    Region *kept = region.data && region.initialised ? malloc(sizeof *kept) : NULL;
    if (!kept) {
      close_region(&region);
      break;
    }
    *kept = region;
    allocations[last_window] = kept;
    return region.address;
  }
  fail(NO_MEMORY, "there is no room for %zu bytes", bytes);
}

Region *find_allocation(uint64_t address) {
  return address >> ALLOCATION_BITS < MOST_ALLOCATIONS ? allocations[address >> ALLOCATION_BITS] : NULL;
}

bool free_region(uint64_t address) {
  Region *region = find_allocation(address);
  if (!region || region->address != address) return false;
  close_region(region);
  free(region);
  allocations[address >> ALLOCATION_BITS] = NULL;
  return true;
}

// Ends a launch. What it touched is then visible to all, so its history can go.
void total_traffic(double scale) {
  for (int at = 0; at < MOST_ALLOCATIONS; at++) {
    Region *region = allocations[at];
    if (!region) continue;
    region->traffic += scale * (double)region->launch_traffic;
    region->launch_traffic = 0;
    free_history(region);
  }
}
