# The tests that need only release 1.0, built on its header. They run on either release's library.
FIRST_TESTS := $(addprefix tests/c/,lifetimes.c fairness.c saturation.c surroundings.c calls.c running.c)

build/tests/api-1.0: $(FIRST_TESTS) $(HARNESS) $(HEADERS) $(LIBRARY)
	@mkdir -p $(@D)
	$(subst -Iinclude,-Itests/abi/1.0,$(COMPILE)) -O0 -o $@ $(filter %.c,$^) $(SHARED) $(VERBS) -pthread

# The sanitizers would change what this measures.
build/tests/stack: tests/rxe/stack.c $(HARNESS) $(HEADERS) $(LIBRARY)
	@mkdir -p $(@D)
	$(COMPILE) -O0 -o $@ $(filter %.c,$^) $(SHARED) $(VERBS) -pthread

# -Wextra warns of an initializer that leaves out a field.
build/tests/initializer.o: tests/c/initializer.cc include/sumrdma.h
	@mkdir -p $(@D)
	$(CXX) -std=c++11 -Wall -Wextra -Wpedantic -Werror -Iinclude -c -o $@ $<

extras: build/tests/api-1.0 build/tests/stack build/tests/initializer.o
