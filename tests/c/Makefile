# Builds the C core with no Python, with warnings as errors, and runs check_core.c against it.
CORE := ../../pysdnn/core
OUT := ../../build/c
SOURCES := check_core.c check_training.c $(wildcard $(CORE)/*.c $(CORE)/kernels/*.c)
HEADERS := $(wildcard $(CORE)/*.h $(CORE)/kernels/*.h)

FLAGS := -std=c11 -ffp-contract=off -pthread -I$(CORE) \
         -Wall -Wextra -Wpedantic -Wconversion -Wshadow -Wstrict-prototypes -Werror

BUILD_gcc := gcc -O3
BUILD_clang := clang -O3
BUILD_sanitized := gcc -O1 -g1 -fsanitize=address,undefined -fno-sanitize-recover=all
BUILD_threads := gcc -O1 -g1 -fsanitize=thread
RUN_threads := setarch --addr-no-randomize
BUILD_neon := aarch64-linux-gnu-gcc -O3 -static
RUN_neon := qemu-aarch64

# On an Arm host the native builds already cover NEON.
CHECKS := gcc clang sanitized threads $(if $(filter aarch64,$(shell uname -m)),,neon)

.PHONY: all $(CHECKS)
all: $(CHECKS)

$(CHECKS): %: $(OUT)/%
	$(RUN_$@) $<

$(OUT)/%: $(SOURCES) $(HEADERS) Makefile
	@mkdir -p $(OUT)
	$(BUILD_$*) $(FLAGS) $(SOURCES) -lm -o $@
