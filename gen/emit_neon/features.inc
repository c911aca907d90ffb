// Finds NEON's extensions, for generated code and for the runtime.

// A bit for the dot product, and the next for 8-bit matrices. The system's headers define too many names.
static int ckg_ask_for_extensions(void) {
#if defined(__linux__)
  extern unsigned long getauxval(unsigned long);
  return (int)(getauxval(16) >> 20 & 1) | (int)(getauxval(26) >> 13 & 1) << 1; // HWCAP_ASIMDDP and HWCAP2_I8MM
#elif defined(__APPLE__)
  extern int sysctlbyname(const char *, void *, size_t *, void *, size_t);
  int dots = 0, matrices = 0;
  sysctlbyname("hw.optional.arm.FEAT_DotProd", &dots, &(size_t){sizeof dots}, NULL, 0);
  sysctlbyname("hw.optional.arm.FEAT_I8MM", &matrices, &(size_t){sizeof matrices}, NULL, 0);
  return (dots != 0) | (matrices != 0) << 1;
#else
  return 0;
#endif
}

// 2 with both, 1 with the dot product, else 0. The answer is kept, because asking may take a system call.
static int ckg_neon_extensions(void) {
  static int known;
  int level = __atomic_load_n(&known, __ATOMIC_RELAXED);
  if (!level) {
    const int bits = ckg_ask_for_extensions();
    level = 1 + (bits & 1) + (bits == 3);
    __atomic_store_n(&known, level, __ATOMIC_RELAXED);
  }
  return level - 1;
}
