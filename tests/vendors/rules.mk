# The vendor layer, and the tests that change its rules.

VENDOR_LAYER := $(filter-out tests/vendors/rules.c,$(wildcard tests/vendors/*.c))

build/tests/vendors/layer.so: $(VENDOR_LAYER) $(wildcard tests/vendors/*.h) tests/plain/check.h
	@mkdir -p $(@D)
	$(COMPILE) -g -shared -fPIC -Wl,-soname,layer.so,-z,defs -o $@ $(VENDOR_LAYER)

build/tests/vendor-rules: build/tests/vendors/rules.o $(HARNESS:%.c=build/%.o) build/tests/vendors/layer.so $(LIBRARY)
	$(COMPILE) $(SANITIZE) -o $@ $(filter %.o %/layer.so,$^) -Wl,-rpath,'$$ORIGIN/vendors' $(SHARED) $(VERBS) -pthread

extras: build/tests/vendor-rules
