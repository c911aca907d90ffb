// What the emulator offers beside the functions of CUDA's driver and of Objective-C. A program finds these with
// ckrt_emulator_function.
#ifndef CKEMU_EMULATOR_H
#define CKEMU_EMULATOR_H

#include <stdbool.h>
#include <stdint.h>

typedef struct {
  bool backwards;      // blocks, warps and lanes run last to first
  int64_t most_blocks; // if not 0, a launch runs only so many, evenly spread, and memory counts as initialised
} CkemuSettings;

// All but the first two are of the blocks that ran. An instruction or an access is a warp's.
typedef struct {
  int64_t launches, blocks, blocks_run, threads_run;
  int64_t idle_threads; // that neither loaded nor stored, in global or shared memory
  int64_t instructions, matrix_instructions, bulk_copies;
  int64_t sectors_read, sectors_written; // of 32 bytes: the distinct ones of each access, added up
  int64_t shared_accesses, bank_conflicts;
} CkemuCounts;

void ckemu_configure(const CkemuSettings *wanted);

// Gives the counts since the last call.
void ckemu_take_counts(CkemuCounts *taken);

// The bytes read and written in the allocation that holds `address`, scaled up to whole grids. For CUDA, whole sectors.
double ckemu_traffic_at(uint64_t address);

// Until it is given NULL, this thread may only launch kernels on that stream, as while a graph is captured from it.
void ckemu_capture(const void *stream);

// Why this thread's last call failed, or "".
const char *ckemu_fault(void);

// Why Metal cannot be emulated, or ""; and how many of its objects are alive.
const char *ckemu_metal_fault(void);
int ckemu_count_objects(void);

// ET-SoC --------------------------------------------------------------------------------------------------------------

// Each function that gives a number gives 0, or else ckemu_fault says what failed.
int ckemu_allocate(uint64_t bytes, uint64_t *address);
void ckemu_free(uint64_t address);
int ckemu_copy_in(uint64_t to, const void *from, uint64_t bytes);
int ckemu_copy_out(void *to, uint64_t from, uint64_t bytes);

// Loads an ELF file at another address than it was linked for, and runs it on every hart of the shires in the mask.
int ckemu_launch_harts(const void *elf, uint64_t elf_bytes, const void *block, uint64_t block_bytes, uint32_t shires);

// The harts are those of the launch that has most. Loads and stores include those of the stack.
typedef struct {
  int64_t launches;
  int64_t busy_harts, packed_harts; // that stored outside their stack; that also did packed arithmetic on reals
  int64_t instructions, packed_instructions, loads, stores, global_accesses;
  int64_t longest_hart; // the instructions of each launch's busiest hart, added up
  int64_t stack_bytes;
} CkemuHartCounts;

void ckemu_take_hart_counts(CkemuHartCounts *taken);

typedef struct {
  uint64_t x[32];
  uint32_t f[32][8];
  uint8_t masks[8];
  uint32_t rounding;
} CkemuRegisters;

// For testing the emulator: runs one instruction, with 64 bytes of memory at `address`. Gives its trap's cause, or 0.
int ckemu_run_instruction(uint32_t word, CkemuRegisters *registers, uint64_t address, uint8_t *memory);

#endif
