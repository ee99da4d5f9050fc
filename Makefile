# `make help` lists the targets. Everything built goes to build/.

VERSION := $(shell sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)
SONAME := libsumrdma.so.$(firstword $(subst ., ,$(VERSION)))

PREFIX ?= /usr/local
LIBDIR ?= $(PREFIX)/lib
CFLAGS ?= -O2
CARGO ?= cargo
OBJCOPY ?= objcopy

export CARGO_TARGET_DIR := build/cargo
COMPILE = $(CC) -std=gnu11 -Wall -Wextra -Iinclude $(CPPFLAGS) $(CFLAGS) $(LDFLAGS)
VERBS = $(shell pkg-config --libs librdmacm libibverbs)
SHARED = -Lbuild -lsumrdma -Wl,-rpath,'$$ORIGIN:$$ORIGIN/..'
# Nothing unwinds through the library, so frame pointers serve debuggers in place of unwind tables.
FRAME_POINTERS := -C force-frame-pointers=yes
LIBRARY := build/libsumrdma.so include/sumrdma.h
INSTALLED := build/sumrdma-client build/sumrdma-server build/sumrdma-bench

.PHONY: all help header demo rxe clean
.DELETE_ON_ERROR:

all: build/client build/server build/man/man7/sumrdma.7 ## build the libraries, the programs and the man pages

help: ## list the targets
	@sed -n 's/^\([a-z-]*\):.*## /\1\t/p' $(MAKEFILE_LIST) | expand -t 11

# One object with only our symbols, so that the static library cannot clash with other Rust code.
build/sumrdma.o: $(shell find src -name '*.rs') Cargo.toml Cargo.lock src/capi/symbols.map
	@tools/packages check build
	$(CARGO) rustc --locked --release --lib --crate-type staticlib -- --cfg c_library $(FRAME_POINTERS)
	grep -o '\<sumrdma_[a-z0-9_]*;' src/capi/symbols.map | tr -d ';' >build/symbols
	$(OBJCOPY) -R .llvmbc -R .llvmcmd -R .eh_frame -R '.gcc_except_table*' --redefine-sym _Unwind_Resume=abort \
	    build/cargo/release/libsumrdma.a build/rust.a
	$(LD) -r --gc-sections -o $@ $$(sed 's/^/-u /' build/symbols) build/rust.a
	$(OBJCOPY) --keep-global-symbols=build/symbols --strip-unneeded $@

build/libsumrdma.a: build/sumrdma.o
	$(AR) rcs $@ $<

build/libsumrdma.so: build/sumrdma.o
	$(CC) -shared $(LDFLAGS) -o $@.$(VERSION) $< $(VERBS) \
	    -Wl,-soname,$(SONAME),--version-script=src/capi/symbols.map,--gc-sections,-z,defs \
	    -Wl,-z,noseparate-code,-z,pack-relative-relocs
	ln -sf libsumrdma.so.$(VERSION) build/$(SONAME)
	ln -sf $(SONAME) $@

build/client build/server: build/%: c-examples/rdma_write_%.c $(LIBRARY)
	$(COMPILE) -o $@ $< $(SHARED)

# Installed programs hold the library, so that they run under any PREFIX.
build/sumrdma-client build/sumrdma-server: build/sumrdma-%: c-examples/rdma_write_%.c
build/sumrdma-bench: bench/sumrdma_bench.c bench/work.h
$(INSTALLED): build/libsumrdma.a include/sumrdma.h
	$(COMPILE) -o $@ $(filter %.c,$^) build/libsumrdma.a $(VERBS)

header: ## generate include/sumrdma.h again
	@mkdir -p build
	$(CARGO) run --locked -q -p header >build/sumrdma.h
	cp build/sumrdma.h include/sumrdma.h

demo: ## add 123 and 456 in a throw-away guest with Soft-RoCE
	@tools/packages install build guest
	@$(MAKE) -s all
	@tools/rxe-guest tools/demo

rxe: ## make a Soft-RoCE device here: NETDEV=eth0
	@tools/make-rxe

clean: ## remove build/
	rm -rf build

include tools/install.mk tests/tests.mk
