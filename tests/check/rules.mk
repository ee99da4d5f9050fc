# Servers for the tests of sumrdma-check.

build/tests/check-server: tests/check/server.c $(HEADERS) $(LIBRARY)
	@mkdir -p $(@D)
	$(COMPILE) -o $@ $< $(SHARED)

extras: build/tests/check-server
