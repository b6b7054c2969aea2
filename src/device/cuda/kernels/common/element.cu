// Element types and their conversions, with the rules of `dtype/cast.rs`. NVRTC has no standard headers.
#define INLINE __device__ __forceinline__
#define KERNEL extern "C" __global__ void __launch_bounds__(THREADS)
// Every argument is 8 bytes, so the host fills a struct of them as a plain list.
#define ARGS(Struct) const __grid_constant__ Struct args
#define EACH(i, count) for (Index i = blockIdx.x * Index(blockDim.x) + threadIdx.x; i < Index(count); i += gridDim.x * Index(blockDim.x))

typedef long long Word;
typedef unsigned char U8;
typedef unsigned short U16;
typedef unsigned U32;
typedef unsigned long long U64;
typedef signed char I8;
typedef short I16;
typedef int I32;
typedef long long I64;
typedef float F32;
typedef double F64;
struct Bool { U8 bits; };
struct F16 { U16 bits; };
struct BF16 { U16 bits; };

template <class A, class B> constexpr bool SAME = false;
template <class A> constexpr bool SAME<A, A> = true;
template <class T> constexpr bool FLOAT = SAME<T, F32> || SAME<T, F64>;

template <class T> INLINE T highest() {
    if constexpr (FLOAT<T>) return __uint_as_float(0x7f800000);
    else return T(T(-1) > T(0) ? ~0ull : ~0ull >> (65 - 8 * sizeof(T)));
}

template <class T> INLINE T lowest() {
    if constexpr (FLOAT<T>) return -highest<T>();
    else return T(~highest<T>());
}

// The one of I64, F32 and F64 that holds `x` exactly.
template <class T> INLINE auto widen(T x) {
    if constexpr (SAME<T, F16>) {
        F32 wide;
        asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(x.bits));
        return wide;
    } else if constexpr (SAME<T, BF16>) return __uint_as_float(U32(x.bits) << 16);
    else if constexpr (SAME<T, Bool>) return I64(x.bits);
    else if constexpr (FLOAT<T>) return x;
    else return I64(x);
}

// Rounds to odd, which cannot make a tie for the second rounding, to a half type, to break the wrong way.
template <class T> INLINE F32 to_odd(T x) {
    const F32 nearest = F32(x);
    if constexpr (SAME<T, F32>) return nearest;
    else if constexpr (SAME<T, F64>) {
        const F64 back = nearest;
        return __uint_as_float((__float_as_uint(nearest) - (fabs(back) > fabs(x))) | (back != x));
    } else {
        const U64 back = U64(fabs(nearest)), size = x < 0 ? 0 - U64(x) : U64(x);
        return __uint_as_float((__float_as_uint(nearest) - (back > size)) | (back != size));
    }
}

template <class To, class From> INLINE To cast(From from) {
    if constexpr (SAME<To, From>) return from;
    else {
        auto x = widen(from);
        using Wide = decltype(x);
        if constexpr (SAME<To, Bool>) return {x != 0};
        else if constexpr (SAME<To, F16>) {
            U16 bits;
            const F32 odd = to_odd(x);
            asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(odd));
            return {bits};
        } else if constexpr (SAME<To, BF16>) {
            const F32 odd = to_odd(x);
#if __CUDA_ARCH__ >= 800
            U16 bits;
            asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(odd));
            return {bits};
#else
            const U32 bits = __float_as_uint(odd);
            return {U16(x != x ? bits >> 16 | 0x40 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16)};
#endif
        } else if constexpr (FLOAT<Wide> && !FLOAT<To>) {
            return x != x ? 0 : x <= Wide(lowest<To>()) ? lowest<To>() : x >= Wide(highest<To>()) ? highest<To>() : To(x);
        } else return To(x);
    }
}
