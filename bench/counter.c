/* A plug-in for qemu-user that counts the instructions which a program executes. The count is kept in the file that
 * $CKGEN_COUNTER names, where timer.c reads it in place of the clock. QEMU's header is not packaged, so this declares
 * the little that it needs of version 1 of the interface. */
#include <fcntl.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

typedef struct Block Block;
void qemu_plugin_register_vcpu_tb_trans_cb(uint64_t plugin, void (*translated)(uint64_t plugin, Block *block));
void qemu_plugin_register_vcpu_tb_exec_inline(Block *block, int operation, void *place, uint64_t amount);
size_t qemu_plugin_tb_n_insns(const Block *block);

enum { ADD = 0 };

int qemu_plugin_version = 1;
static uint64_t *count;

static void count_block(uint64_t plugin, Block *block) {
  (void)plugin;
  qemu_plugin_register_vcpu_tb_exec_inline(block, ADD, count, qemu_plugin_tb_n_insns(block));
}

int qemu_plugin_install(uint64_t plugin) {
  const char *path = getenv("CKGEN_COUNTER");
  const int file = path ? open(path, O_RDWR) : -1;
  if (file < 0 || ftruncate(file, sizeof *count)) return 1;
  count = mmap(NULL, sizeof *count, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  close(file);
  qemu_plugin_register_vcpu_tb_trans_cb(plugin, count_block);
  return count == MAP_FAILED;
}
