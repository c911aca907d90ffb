#include "center.h"

#include <stdio.h>

int main(void) {
  float x[2 * 3] = {1, 2, 3, 10, 20, 60};
  if (ck_center(x, x, 2, 3) != 0) return 1;
  printf("%g %g %g %g %g %g\n", x[0], x[1], x[2], x[3], x[4], x[5]);
}
