// Calls a generated kernel in both of its forms. From the project's root, once ckgen is built:
//
//   ./ckgen specs/rmsnorm.ck -o out
//   cc -O2 -Iout examples/rmsnorm.c out/rmsnorm.c -lm -o out/example
//   out/example

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#include "rmsnorm.h"

enum { ROWS = 3, COLUMNS = 4, SHARES = 2 };

static const float input[ROWS * COLUMNS] = {1, 2, 3, 4, -5, 5, -5, 5, 0, 0, 0, 0};
static const float weight[COLUMNS] = {1, 1, 2, 2};
static const float epsilon = 1e-6f;

// The form for a caller with its own threads and memory. The shares of one phase may run at once, each on a thread,
// and must all finish before the next phase starts. Here they simply take turns.
static int run_in_shares(float *output) {
  const int64_t bytes = ck_rmsnorm_workspace(ROWS, COLUMNS, SHARES);
  if (bytes < 0) return (int)bytes;
  const int phases = ck_rmsnorm_phases(ROWS, COLUMNS);
  if (phases < 0) return phases;

  void *workspace = malloc((size_t)bytes);
  if (bytes > 0 && !workspace) return CK_NO_MEMORY;
  int status = 0;
  for (int phase = 0; phase < phases && status == 0; phase++)
    for (int share = 0; share < SHARES && status == 0; share++)
      status = ck_rmsnorm_share(input, weight, epsilon, output, ROWS, COLUMNS, workspace, bytes, phase, share, SHARES);
  free(workspace);
  return status;
}

static void print_rows(const char *title, const float *output) {
  printf("%s:\n", title);
  for (int row = 0; row < ROWS; row++) {
    for (int column = 0; column < COLUMNS; column++) printf("%9.4f", output[row * COLUMNS + column]);
    printf("\n");
  }
}

int main(void) {
  float plain[ROWS * COLUMNS], shared[ROWS * COLUMNS];

  // The plain form takes the spec's parameters in order, then its sizes. It returns 0 or a negative error.
  int status = ck_rmsnorm(input, weight, epsilon, plain, ROWS, COLUMNS);
  if (status == 0) status = run_in_shares(shared);
  if (status != 0) {
    fprintf(stderr, "rmsnorm failed with error %d\n", status);
    return EXIT_FAILURE;
  }

  print_rows("One call", plain);
  print_rows("In shares, with the same bits", shared);
  return EXIT_SUCCESS;
}
