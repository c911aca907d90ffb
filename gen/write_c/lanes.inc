// The support routines that all CPUs with lanes share. They may need GCC or Clang.

// How many of start, start + 1, ... are below `bound`, up to `lanes`.
CKG_INLINE int ckg_lanes_below(int64_t start, int64_t bound, int lanes) {
  const uint64_t count = bound > start ? (uint64_t)bound - (uint64_t)start : 0;
  return count < (uint64_t)lanes ? (int)count : lanes;
}

// The address may be past the tensor, so it is worked out as an integer.
CKG_INLINE void ckg_prefetch_next(const void *address, int64_t bytes) {
  __builtin_prefetch((const void *)((uintptr_t)address + (uintptr_t)bytes));
}
