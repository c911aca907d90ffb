CFLAGS = -O2
# The folder of the specs. Put a backslash before each space or # in it, and double each $.
SPECS = .

main: main.c out/center.h out/center.o
	$(CC) $(CFLAGS) -Iout main.c out/center.o -lm -o $@

# ckgen leaves a file alone if it would not change, and make then rebuilds nothing from it.
out/%.c out/%.h: $(SPECS)/%.ck
	ckgen '$<' -t c,avx2,avx512,neon -o out --depfile out/$*.ck.d

-include out/*.ck.d

.PRECIOUS: out/%.c
