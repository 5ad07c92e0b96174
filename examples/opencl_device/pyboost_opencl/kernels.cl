// Each work item writes one element of a contiguous output. It peels its coordinates off its index, last axis
// first, and follows each input's strides from that input's offset. Offsets and strides count elements.

typedef struct { long extent, left_stride, right_stride; } MulAxis;
typedef struct { long extent, input_extent, stride, before; } PadAxis;
typedef struct { long extent, input_extent, stride; } TileAxis;

enum { BOOL, UINT8, INT8, INT16, INT32, INT64, FLOAT32, FLOAT64 };

#define AT(type, data, index) (((global const type *)(data))[index])

#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#define WIDEST_FLOAT double
#else
#define WIDEST_FLOAT float
#endif

// Operands are converted as they are loaded, so one kernel serves every pair of dtypes that promotes to T.
// Integers are multiplied as ulong, whose overflow wraps as torch's does.
#define MUL(T, PRODUCT)                                                                                     \
    T load_##T(global const void *data, long index, long dtype) {                                           \
        switch (dtype) {                                                                                    \
        case INT8: return (T)AT(char, data, index);                                                         \
        case INT16: return (T)AT(short, data, index);                                                       \
        case INT32: return (T)AT(int, data, index);                                                         \
        case INT64: return (T)AT(long, data, index);                                                        \
        case FLOAT32: return (T)AT(float, data, index);                                                     \
        case FLOAT64: return (T)AT(WIDEST_FLOAT, data, index);                                              \
        default: return (T)AT(uchar, data, index);                                                          \
        }                                                                                                   \
    }                                                                                                       \
    kernel void mul_##T(long count, long rank, global const MulAxis *axes, global T *out,                   \
                        global const void *left, long left_at, global const void *right, long right_at,     \
                        long left_dtype, long right_dtype) {                                                \
        long item = get_global_id(0), rest = item;                                                          \
        if (item >= count) return;                                                                          \
        for (long k = rank - 1; k >= 0; rest /= axes[k--].extent) {                                         \
            long coordinate = rest % axes[k].extent;                                                        \
            left_at += coordinate * axes[k].left_stride;                                                    \
            right_at += coordinate * axes[k].right_stride;                                                  \
        }                                                                                                   \
        PRODUCT a = load_##T(left, left_at, left_dtype), b = load_##T(right, right_at, right_dtype);        \
        out[item] = (T)(a * b);                                                                             \
    }

MUL(uchar, ulong)
MUL(char, ulong)
MUL(short, ulong)
MUL(int, ulong)
MUL(long, ulong)
MUL(float, float)
#ifdef cl_khr_fp64
MUL(double, double)
#endif

// Pad and Tile only move elements, so all they need to know of a dtype is its size.
#define MOVE(SIZE, T)                                                                                       \
    kernel void pad_##SIZE(long count, long rank, global const PadAxis *axes, global T *out,                \
                           global const T *input, long at, T fill) {                                        \
        long item = get_global_id(0), rest = item;                                                          \
        if (item >= count) return;                                                                          \
        bool inside = true;                                                                                 \
        for (long k = rank - 1; k >= 0; rest /= axes[k--].extent) {                                         \
            long coordinate = rest % axes[k].extent - axes[k].before;                                       \
            inside = inside && coordinate >= 0 && coordinate < axes[k].input_extent;                        \
            at += coordinate * axes[k].stride;                                                              \
        }                                                                                                   \
        out[item] = inside ? input[at] : fill;                                                              \
    }                                                                                                       \
    kernel void tile_##SIZE(long count, long rank, global const TileAxis *axes, global T *out,              \
                            global const T *input, long at) {                                               \
        long item = get_global_id(0), rest = item;                                                          \
        if (item >= count) return;                                                                          \
        for (long k = rank - 1; k >= 0; rest /= axes[k--].extent)                                           \
            at += rest % axes[k].extent % axes[k].input_extent * axes[k].stride;                            \
        out[item] = input[at];                                                                              \
    }

MOVE(1, uchar)
MOVE(2, ushort)
MOVE(4, uint)
MOVE(8, ulong)
MOVE(16, ulong2)
