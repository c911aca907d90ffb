# make && mpirun -n 2 build/7/poisson-ckgen 4 4 4
ORDER = 7
BUILD = build/$(ORDER)
CKGEN = ckgen
TARGETS = c,avx2,avx512,neon
FC = mpifort
FFLAGS = -O3 -march=native -ffast-math
CFLAGS = -O2

SHARED = $(addprefix $(BUILD)/,quadrature.o kernels.o mesh.o main.o)
vpath quadrature.f90 ../fortran

.PHONY: all
all: $(BUILD)/poisson-ckgen $(BUILD)/poisson-plain

$(BUILD)/poisson-ckgen: $(SHARED) $(BUILD)/kernels_ckgen.o $(BUILD)/poisson.o
	$(FC) $^ -o $@

$(BUILD)/poisson-plain: $(SHARED) $(BUILD)/kernels_plain.o
	$(FC) $^ -o $@

# The Fortran module is written along with the C.
$(BUILD)/poisson.c: poisson.ck | $(BUILD)
	'$(CKGEN)' $< -t $(TARGETS) -D LX=$$(($(ORDER) + 1)) --fortran -o $(BUILD)

$(BUILD)/poisson.o: $(BUILD)/poisson.c
	$(CC) $(CFLAGS) -c $< -o $@

$(BUILD)/poisson_fortran.o: $(BUILD)/poisson.c
	$(FC) -J$(BUILD) -c $(BUILD)/poisson_fortran.f90 -o $@

$(BUILD)/%.o: %.f90 | $(BUILD)
	$(FC) $(FFLAGS) -cpp -DORDER=$(ORDER) -J$(BUILD) -c $< -o $@

$(BUILD):
	mkdir -p $@

# A module is compiled before the files that use it.
$(BUILD)/mesh.o: $(BUILD)/kernels.o $(BUILD)/quadrature.o
$(BUILD)/main.o: $(BUILD)/mesh.o
$(BUILD)/kernels_plain.o: $(BUILD)/kernels.o
$(BUILD)/kernels_ckgen.o: $(BUILD)/kernels.o $(BUILD)/poisson_fortran.o
