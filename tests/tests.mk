# Tests and lint.

.PHONY: test test-all test-host fuzz lint extras consumers
export ADDR CLASSIC_CLIENT CLASSIC_SERVER

SANITIZE := -g -fsanitize=address,undefined -fno-sanitize-recover=all
PLAIN := tests/plain/plain.c tests/plain/classic.c
HARNESS := tests/c/harness.c tests/c/service.c $(PLAIN)
API := $(filter-out tests/c/allocations.c $(HARNESS),$(wildcard tests/c/*.c)) $(HARNESS)
HEADERS := $(wildcard tests/*/*.h bench/*.h) include/sumrdma.h
EXAMPLES := $(patsubst c-examples/%.c,build/examples/%,$(filter-out c-examples/rdma_write_%,$(wildcard c-examples/*.c)))
HELPERS := $(addprefix build/tests/,allocations classic hold shout) build/bench/pair
PRELOADS := build/tests/ack_timeout.so build/tests/stall.so
SCRIPTS = $(shell grep -rlE '^.(!/bin/bash| shellcheck shell)' .ci bench tests tools)
CLIPPY_ON_CRATE := clippy-driver --edition 2024 -D warnings --emit=metadata --out-dir build \
    --extern sumrdma=build/cargo/debug/libsumrdma.rlib -L build/cargo/debug/deps
BUILD_EXTRAS = $(MAKE) -s -j$$(nproc) extras

build/tests/%.o: tests/%.c $(HEADERS)
	@mkdir -p $(@D)
	$(COMPILE) $(SANITIZE) -c -o $@ $<

build/tests/api: $(API:%.c=build/%.o) $(LIBRARY)
	$(COMPILE) $(SANITIZE) -o $@ $(filter %.o,$^) $(SHARED) $(VERBS) -pthread

build/tests/allocations: tests/c/allocations.c $(HARNESS)
build/tests/classic: tests/plain/classic_main.c $(PLAIN)
build/tests/hold: tests/rxe/hold.c
build/tests/shout: tests/rxe/shout.c
build/bench/pair: bench/pair.c $(PLAIN)
$(EXAMPLES): build/examples/%: c-examples/%.c
$(EXAMPLES) $(HELPERS): $(HEADERS) $(LIBRARY)
	@mkdir -p $(@D)
	$(COMPILE) -o $@ $(filter %.c,$^) -Wl,--as-needed $(SHARED) $(VERBS) -pthread

$(PRELOADS): build/tests/%.so: tests/rxe/%.c
	@mkdir -p $(@D)
	$(COMPILE) -shared -fPIC -o $@ $<

build/tests/unwind: tests/rxe/unwind.cc $(HEADERS) $(LIBRARY)
	@mkdir -p $(@D)
	$(CXX) -Wall -Wextra -Iinclude $(CPPFLAGS) $(LDFLAGS) -rdynamic -o $@ $< $(SHARED) -pthread

# Every C block of the manual. One with a main becomes a program, such as build/docs/README-1.
build/docs/README-1: README.md $(wildcard docs/*.md) $(LIBRARY)
	rm -rf $(@D); mkdir -p $(@D)
	awk 'FNR == 1 {n = 0; name = FILENAME; gsub(/.*\/|\.md/, "", name)} \
	    /^```/ {file = $$0 == "```c" ? "$(@D)/" name "-" ++n ".c" : ""; next} file {print >file}' $(filter %.md,$^)
	for file in $(@D)/*.c; do \
	    if grep -q '^int main' $$file; then $(COMPILE) -Werror -o $${file%.c} $$file $(SHARED); \
	    else $(COMPILE) -Werror -include stdio.h -include string.h -include sumrdma.h -fsyntax-only $$file; fi || exit; done

extras: all build/tests/api $(EXAMPLES) $(HELPERS) $(PRELOADS) build/tests/unwind build/docs/README-1
	MAKEFLAGS= $(CARGO) build --locked -q --release --example sum --example as_fd --example pools

# The programs that tests/install.sh builds on the installed library, for guests to run.
consumers: build/consumers/plugin-shared.so
build/consumers/plugin-shared.so: tests/install.sh $(wildcard tests/consumer/*) tools/install.mk $(LIBRARY) $(INSTALLED) | all
	tests/install.sh quick_ >build/consumers.log 2>&1 || { cat build/consumers.log; exit 1; }

test: ## run the tests, those on Soft-RoCE in throw-away guests
test-all: ## also packaging, every vendor's rules, iWARP, Linux 6.12, arm64, a soak and fresh roots; goes on where it stopped
test test-all:
	@tools/packages install build guest test
	@$(BUILD_EXTRAS)
	@tests/run $(if $(filter test,$@),quick,all)

test-host: ## run the harmless tests on your own device: ADDR=its address
	@tests/run host

fuzz: ## fuzz every parser for ten minutes, or FUZZ_SECONDS
	@tools/packages install fuzz
	tests/fuzz/run

lint: ## check formats, warnings, the header and the ABI
	@tools/packages install build lint fuzz ucx
	$(CARGO) fmt --all --check
	rustfmt --edition 2024 --check tests/no_std.rs tests/doc/*.rs tests/threads/main.rs src/capi/panic_handler.rs
	$(CARGO) clippy --locked -q --workspace --all-targets -- -D warnings
	clippy-driver --edition 2024 -D warnings --crate-type lib --emit=metadata -o build/panic.rmeta src/capi/panic_handler.rs
	$(CARGO) clippy --locked -q --lib --no-default-features -- -D warnings
	$(CARGO) build --locked -q --lib --no-default-features
	$(CLIPPY_ON_CRATE) --crate-type lib tests/no_std.rs
	$(CLIPPY_ON_CRATE) tests/threads/main.rs
	RUSTDOCFLAGS='-D warnings' $(CARGO) doc --locked -q --no-deps
	$(CARGO) run --locked -q -p header | diff -u include/sumrdma.h - || { echo 'The header is stale: make header'; exit 1; }
	@$(MAKE) -s all
	find bench c-examples tests tools/check -name '*.c' | xargs -n 1 -P $$(nproc) $(COMPILE) -Werror -S -o /dev/null
	$(CXX) -Wall -Wextra -Werror -Iinclude -fsyntax-only tests/rxe/unwind.cc
	shellcheck -x $(SCRIPTS)
	tests/abi/check include/sumrdma.h build/libsumrdma.so
	! for page in build/man/*/*; do groff -man -ww -z $$page; done 2>&1 | grep .

include $(wildcard tests/*/rules.mk bench/rules.mk)
