// Chooses the width of vectors when the core is loaded, since a cache may be shared by machines that differ.
#pragma once

#if defined(__x86_64__) && defined(__GLIBC__) && !defined(__clang__)
#define PYBOOST_X86_CLONES
#define PYBOOST_VECTORISED __attribute__((target_clones("avx512f", "avx2", "default")))
#else
#define PYBOOST_VECTORISED
#endif

// A helper of a vectorised function gets that function's width only by being inlined into it.
#define PYBOOST_INLINE inline __attribute__((always_inline))
