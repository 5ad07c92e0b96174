// The primitives. This is compiled once for each dtype, with T as its C type, and U as the type in which its sums and
// products wrap. A work item makes one element, or walks along one row. Offsets and strides count elements.

typedef struct { long extent, stride[4]; } Axis;  // with a stride for each of out, x, y and z
enum { START, ROW };  // These come before the `rank` axes. START holds the number of work items, and the offsets.

// Moves the four pointers to this work item's element or row, by peeling its coordinates off its number.
// OpenCL C has no variadic macros, so a comma in `body` must be inside parentheses.
#define KERNEL(name, TO, TX, TY, body)                                                                            \
    kernel void Prim##name(global const Axis *axes, long rank, long extra, global TO *out, global const TX *x,    \
                           global const TY *y, global const T *z) {                                               \
        long item = get_global_id(0), rest = item, n = axes[ROW].extent;                                          \
        if (item >= axes[START].extent) return;                                                                   \
        MOVE(axes[START], 1);                                                                                     \
        for (long k = rank + 1; k > ROW; rest /= axes[k--].extent) MOVE(axes[k], (rest % axes[k].extent));        \
        body;                                                                                                     \
    }
#define MOVE(axis, by) \
    out += axis.stride[0] * by, x += axis.stride[1] * by, y += axis.stride[2] * by, z += axis.stride[3] * by
#define OUT(i) out[(i) * axes[ROW].stride[0]]
#define X(i) x[(i) * axes[ROW].stride[1]]
#define Y(i) y[(i) * axes[ROW].stride[2]]
#define EACH(i) for (long i = 0; i < n; i++)
#define ELEMENTWISE(name, value) KERNEL(name, T, T, T, *out = value)

#if IS_FLOAT
ELEMENTWISE(Exp, exp(*x))
ELEMENTWISE(Expm1, expm1(*x))
ELEMENTWISE(Log, log(*x))
ELEMENTWISE(Log1p, log1p(*x))
ELEMENTWISE(Sqrt, sqrt(*x))
ELEMENTWISE(Sin, sin(*x))
ELEMENTWISE(Cos, cos(*x))
ELEMENTWISE(Tanh, tanh(*x))
ELEMENTWISE(Erf, erf(*x))
ELEMENTWISE(Erfc, erfc(*x))
ELEMENTWISE(Floor, floor(*x))
ELEMENTWISE(Pow, pow(*x, *y))
ELEMENTWISE(Atan2, atan2(*x, *y))
ELEMENTWISE(Div, *x / *y)
ELEMENTWISE(Fmod, fmod(*x, *y))
KERNEL(Uniform, T, T, T,
    ulong bits = extra + (item + 1) * 0x9E3779B97F4A7C15UL;
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9UL;
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EBUL;
    *out = ((bits ^ bits >> 31) >> 40) * 0x1p-24f)

// Kahan's sum: `lost` carries what rounding has dropped, so a long row stays accurate.
T accumulate(T sum, T term, T *lost) {
    T next = sum + (term += *lost);
    *lost = isfinite(next) ? term - (next - sum) : 0;
    return next;
}
#else
ELEMENTWISE(Div, *x / *y)
ELEMENTWISE(Fmod, *x % *y)
ELEMENTWISE(And, *x & *y)
ELEMENTWISE(Xor, *x ^ *y)
ELEMENTWISE(Iota, item)

T accumulate(T sum, T term, T *lost) { return (U)sum + (U)term; }
#endif

T larger(T a, T b) { return a > b || a != a ? a : b; }

ELEMENTWISE(Add, (U)*x + (U)*y)
ELEMENTWISE(Sub, (U)*x - (U)*y)
ELEMENTWISE(Mul, (U)*x * (U)*y)
ELEMENTWISE(Maximum, larger(*x, *y))
KERNEL(Lt, uchar, T, T, *out = *x < *y)
KERNEL(Eq, uchar, T, T, *out = *x == *y)
KERNEL(Where, T, uchar, T, *out = *x ? *y : *z)

KERNEL(Sum, T, T, T, T sum = 0; T lost = 0; EACH(i) sum = accumulate(sum, X(i), &lost); *out = sum)
KERNEL(Cumsum, T, T, T, T sum = 0; T lost = 0; EACH(i) OUT(i) = sum = accumulate(sum, X(i), &lost))
KERNEL(Amax, T, T, T, T best = *x; EACH(i) best = larger(best, X(i)); *out = best)
KERNEL(Bmm, T, T, T, U sum = 0; EACH(i) sum += (U)X(i) * (U)Y(i); *out = sum)

KERNEL(Gather, T, T, long, *out = X(*y))
KERNEL(Scatter, T, long, T, EACH(i) OUT(X(i)) = Y(i))
KERNEL(ScatterAdd, T, long, T, EACH(i) OUT(X(i)) = (U)OUT(X(i)) + (U)Y(i))
KERNEL(ScatterMax, T, long, T, EACH(i) OUT(X(i)) = larger(OUT(X(i)), Y(i)))

// A Shell sort. Ties go by position, which makes it stable.
bool precedes(T a, long i, T b, long j) { return a == b || (a != a && b != b) ? i < j : a < b || b != b; }
KERNEL(Argsort, long, T, T,
    EACH(i) OUT(i) = i;
    for (long gap = n / 2; gap; gap = gap == 2 ? 1 : gap * 5 / 11)
        for (long i = gap; i < n; i++) {
            long moving = OUT(i);
            long j = i;
            for (; j >= gap && precedes(X(moving), moving, X(OUT(j - gap)), OUT(j - gap)); j -= gap)
                OUT(j) = OUT(j - gap);
            OUT(j) = moving;
        })

#define COPY(SOURCE) KERNEL(Copy_##SOURCE, T, SOURCE, T, *out = IS_BOOL ? *x != 0 : (T)*x)
COPY(uchar)
COPY(int)
COPY(long)
COPY(float)
