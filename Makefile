# `make help` lists the targets. Everything built goes to build/.

VERSION := $(shell sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)
SONAME := libsumrdma.so.$(firstword $(subst ., ,$(VERSION)))

PREFIX ?= /usr/local
LIBDIR ?= $(PREFIX)/lib
CFLAGS ?= -O2
CARGO ?= cargo
PKG_CONFIG ?= pkg-config
# The binary tools are those of the C compiler, which may be a cross compiler.
tool = $(shell $(CC) -print-prog-name=$1)
OBJCOPY ?= $(call tool,objcopy)
ifeq ($(origin LD),default)
LD = $(call tool,ld)
endif

# Only the library is built for CARGO_BUILD_TARGET. What else cargo builds runs on this machine.
export RUST_TARGET := $(or $(CARGO_BUILD_TARGET),$(RUST_TARGET))
unexport CARGO_BUILD_TARGET

unexport MFLAGS    # it names a job server that cargo cannot reach
export CARGO_TARGET_DIR := build/cargo
COMPILE = $(CC) -std=gnu11 -Wall -Wextra -Iinclude $(CPPFLAGS) $(CFLAGS) $(LDFLAGS)
VERBS = $(shell $(PKG_CONFIG) --libs librdmacm libibverbs)
SHARED = -Lbuild -lsumrdma -Wl,-rpath,'$$ORIGIN:$$ORIGIN/..'
LIBRARY := build/libsumrdma.so include/sumrdma.h
INSTALLED := build/sumrdma-client build/sumrdma-server build/sumrdma-bench build/sumrdma-check

.PHONY: all help header demo rxe clean FORCE
.DELETE_ON_ERROR:

all: build/client build/server build/static-flags build/man/man7/sumrdma.7 ## build the libraries, the programs and the man pages

help: ## list the targets
	@sed -n 's/^\([a-z-]*\):.*## /\1\t/p' $(MAKEFILE_LIST) | expand -t 11

# Build again for another target. `sudo make install` loses the variable, so it takes what is there.
ifneq ($(RUST_TARGET),$(shell cat build/target 2>/dev/null))
build/sumrdma.o: $(if $(RUST_TARGET)$(filter-out install,$(or $(MAKECMDGOALS),all)),FORCE)
endif

build/sumrdma.o: $(shell find src -name '*.rs') src/capi/symbols.map Cargo.toml Cargo.lock tools/rust-object
	@CARGO='$(CARGO)' tools/packages check build
	CARGO='$(CARGO)' LD='$(LD)' OBJCOPY='$(OBJCOPY)' tools/rust-object
	@echo '$(RUST_TARGET)' >build/target

build/libsumrdma.a: build/sumrdma.o
	$(AR) rcs $@ $<

# librdmacm never closes its devices, so dlclose must not unload it: each new load would open them again.
STAY_LOADED := -Wl,-z,nodelete

build/libsumrdma.so: build/sumrdma.o
	$(CC) -shared $(LDFLAGS) -o $@.$(VERSION) $< $(VERBS) $(STAY_LOADED) \
	    -Wl,-soname,$(SONAME),--version-script=src/capi/symbols.map,-z,defs
	ln -sf libsumrdma.so.$(VERSION) build/$(SONAME)
	ln -sf $(SONAME) $@

# What a link with libsumrdma.a needs. A static libibverbs has no drivers but those that the link asks for.
build/static-flags: build/sumrdma.o
	echo $(STAY_LOADED) -Wl,-u,verbs_provider_all $$($(PKG_CONFIG) --static --libs-only-l librdmacm libibverbs) >$@

build/client build/server: build/%: c-examples/rdma_write_%.c $(LIBRARY)
	$(COMPILE) -o $@ $< $(SHARED) -pthread

# Installed programs hold the library, so that they run under any PREFIX.
build/sumrdma-client build/sumrdma-server: build/sumrdma-%: c-examples/rdma_write_%.c
build/sumrdma-bench: bench/sumrdma_bench.c bench/work.h
build/sumrdma-check: $(wildcard tools/check/*.[ch])
$(INSTALLED): build/libsumrdma.a include/sumrdma.h
	$(COMPILE) -o $@ $(filter %.c,$^) build/libsumrdma.a $(VERBS) -pthread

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
