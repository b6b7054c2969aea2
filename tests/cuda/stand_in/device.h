// What NVRTC gives every kernel, for g++. It includes no header, since it is read once per kernel.
#pragma once

struct Coordinates { unsigned x, y, z; };

extern "C" {
extern Coordinates threadIdx, blockIdx, blockDim, gridDim;
void __syncthreads();
// The `bits` of lane `source` of this warp, once every lane has come here.
unsigned long long stand_in_shuffle(unsigned mask, unsigned long long bits, unsigned source);
unsigned short stand_in_narrow(float x);
float stand_in_widen(unsigned short bits);
}

#ifdef STAND_IN_KERNEL
#define __global__
#define __device__
#define __forceinline__ inline
#define __noinline__
#define __grid_constant__
#define __launch_bounds__(threads)
// Blocks run one after another.
#define __shared__ static

#define MATH(name) \
    inline float name(float x) { return __builtin_##name##f(x); } \
    inline double name(double x) { return __builtin_##name(x); }
MATH(fabs) MATH(sqrt) MATH(floor) MATH(ceil) MATH(rint) MATH(exp) MATH(expm1)
MATH(log) MATH(log1p) MATH(sin) MATH(cos) MATH(tanh) MATH(erf) MATH(erfc) MATH(exp2) MATH(log2) MATH(log10)
#define MATH_OF_TWO(name) \
    inline float name(float x, float y) { return __builtin_##name##f(x, y); } \
    inline double name(double x, double y) { return __builtin_##name(x, y); }
MATH_OF_TWO(pow) MATH_OF_TWO(atan2) MATH_OF_TWO(hypot) MATH_OF_TWO(fmod) MATH_OF_TWO(copysign)
inline double normcdf(double x) { return __builtin_erfcl(x * -0.707106781186547524401L) / 2; }
inline float normcdff(float x) { return normcdf(x); }

inline float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }
inline unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b) { return (unsigned __int128)a * b >> 64; }

template <class T> T __shfl_sync(unsigned mask, T x, unsigned source) {
    union { unsigned long long bits; T value; } both = {0};
    both.value = x;
    both.bits = stand_in_shuffle(mask, both.bits, source % 32);
    return both.value;
}

template <class T> T __shfl_xor_sync(unsigned mask, T x, unsigned bits) { return __shfl_sync(mask, x, threadIdx.x ^ bits); }

template <class T> T __shfl_up_sync(unsigned mask, T x, unsigned back) {
    return __shfl_sync(mask, x, threadIdx.x % 32 >= back ? threadIdx.x - back : threadIdx.x);
}

// The instructions that kernels write as inline assembly.
#define ptx_cvt_f32_f16(to, from) to = stand_in_widen(from)
#define ptx_cvt_rn_f16_f32(to, from) to = stand_in_narrow(from)
#endif
