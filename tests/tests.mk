SANITIZE := -g -fsanitize=address,undefined -fno-sanitize-recover=all
PLAIN := tests/plain/plain.c tests/plain/classic.c
HARNESS := tests/c/harness.c tests/c/service.c $(PLAIN)
TEST_HEADERS := $(wildcard tests/*/*.h) include/sumrdma.h
API := $(filter-out tests/c/allocations.c $(HARNESS),$(wildcard tests/c/*.c)) $(HARNESS)

build/tests/%.o: tests/%.c $(TEST_HEADERS)
	@mkdir -p $(@D)
	$(COMPILE) $(SANITIZE) -c -o $@ $<

build/tests/api: $(API:%.c=build/%.o) $(LIBRARY)
	$(COMPILE) $(SANITIZE) -o $@ $(filter %.o,$^) $(SHARED) $(VERBS) -pthread

build/tests/allocations: tests/c/allocations.c $(HARNESS) $(TEST_HEADERS) $(LIBRARY)
build/tests/classic: tests/plain/classic_main.c $(PLAIN) $(TEST_HEADERS)
build/tests/allocations build/tests/classic:
	@mkdir -p $(@D)
	$(COMPILE) -o $@ $(filter %.c,$^) $(if $(filter %.so,$^),$(SHARED)) $(VERBS) -pthread
