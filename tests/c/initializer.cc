// SUMRDMA_OPTIONS_INIT compiles as C++ without a warning, so it names every field.
#include <sumrdma.h>

constexpr sumrdma_options options = SUMRDMA_OPTIONS_INIT;
static_assert(options.size == sizeof options && !options.source && !options.in_place, "the defaults");
