# make && ./llm bench model.gguf
#
# Builds against the installed ckgen that is on the PATH. `llm chat` also needs llama.cpp's library: LLAMA is the prefix
# that has it, by default that of its commands.
CKGEN_PREFIX := $(shell dirname "$$(command -v ckgen || echo /usr/local/bin/ckgen)")/..
LLAMA := $(shell dirname "$$(command -v llama-tokenize || command -v llama-cli || echo /usr/bin/llama-cli)")/..
CFLAGS = -O2 -Wall -Wextra
BUILD = build

# A package may have put the runtime in another folder than lib/.
CKRT := $(shell pkg-config --variable=libdir ckrt 2>/dev/null)
ifneq ($(shell test -e '$(CKGEN_PREFIX)/lib/libckrt.a' && echo yes),)
CKRT := '$(CKGEN_PREFIX)/lib'
endif
INCLUDES = -I'$(CKGEN_PREFIX)/include'
LIBRARIES = $(if $(CKRT),-L$(CKRT) -Xlinker -rpath -Xlinker $(CKRT)) -lckrt -lm
SOURCES = main.c context.c gguf.c kernels.c matrix.c model.c support.c

ifneq ($(shell test -e '$(LLAMA)/include/llama.h' && echo yes),)
SOURCES += chat.c
INCLUDES += -DHAS_TOKENIZER -idirafter '$(LLAMA)/include'
LIBRARIES += -L'$(LLAMA)/lib' -Xlinker -rpath -Xlinker '$(LLAMA)/lib' -lllama
endif

llm: $(SOURCES) llm.h $(patsubst %.ck,$(BUILD)/%.bytes,$(wildcard *.ck))
	$(CC) -std=c11 -D_GNU_SOURCE -I$(BUILD) $(INCLUDES) $(CPPFLAGS) $(CFLAGS) $(SOURCES) $(LDFLAGS) $(LIBRARIES) -o $@

# The specs are built in, and compiled for the CPU when they are first used.
$(BUILD)/%.bytes: %.ck
	mkdir -p $(BUILD)
	od -A n -v -t d1 $< | sed 's/[0-9][0-9]*/&,/g' >$@

.PHONY: clean
clean:
	rm -f llm $(BUILD)/*.bytes
