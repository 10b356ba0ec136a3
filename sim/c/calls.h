/* A library call with its arguments, as the caller's commands describe it. */
#pragma once
#include <stdint.h>

#define MAX_ARGUMENTS 11

typedef uint64_t word;
typedef int (*function)(word, word, word, word, word, word, word, word, word, word, word);

static inline int call_with(function target, word first, const word *a) {
    return target(first, a[1], a[2], a[3], a[4], a[5], a[6], a[7], a[8], a[9], a[10]);
}
