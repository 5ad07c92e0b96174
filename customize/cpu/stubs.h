// torch's pointers to the kernels that it chose for this processor.
#pragma once

// A stub's layout depends on what torch was built for, and its headers leave that to the build.
#define HAVE_AVX2_CPU_DEFINITION
#define HAVE_AVX512_CPU_DEFINITION

#include <ATen/TensorIterator.h>
#include <ATen/native/Copy.h>
#include <ATen/native/ReduceOps.h>
#include <ATen/native/TensorCompare.h>
#include <ATen/native/UnaryOps.h>
