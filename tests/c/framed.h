/* The framed wire by hand, from docs/wire.md, for peers that bend it. */
#pragma once
#include "harness.h"
#include <endian.h>

/* An offer or an answer: version 1, write with immediate, 4 frames, messages of 4096 bytes. */
#define TERMS "sumrdma\1\1\1\4\0\0\20\0\0"
enum { FRAME = 4112 };

#define HEAD(label, length) ((uint64_t)(label) | (uint64_t)(length) << 32)
#define RECORD(first, length, room) ((uint64_t)(first) | (uint64_t)(length) << 16 | (uint64_t)(room) << 40)

static inline void put_words(struct plain *end, const uint64_t *words, size_t count)
{
    for (size_t i = 0; i < count; i++)
        ((uint64_t *)end->buffer)[i] = htole64(words[i]);
}
