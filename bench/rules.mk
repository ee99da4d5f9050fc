# The benchmark on the ideal NIC.

.PHONY: bench-native
export EARLIER ROUNDS

# The program exports the NIC's functions, so the library finds those before the real ones.
build/bench/native: $(wildcard bench/native/*.[ch] bench/nic/*.[ch]) tests/plain/check.h $(LIBRARY)
	@mkdir -p $(@D)
	$(COMPILE) -g -rdynamic -o $@ $(filter %.c,$^) $(SHARED) -pthread -ldl -lm

extras: build/bench/native

bench-native: ## measure the library's own cost on an ideal NIC; needs no device
	@tools/packages install build test
	@$(MAKE) -s build/bench/native
	@bench/native/run
