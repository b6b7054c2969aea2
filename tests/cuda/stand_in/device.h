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
unsigned short stand_in_narrow_bf16(float x);
// Every lane of the warp must come to these too. Each has the operands of its instruction.
void stand_in_ldmatrix(bool transposed, unsigned address, unsigned* results);
void stand_in_mma(bool bf16, float* sums, const unsigned* factors);
// A block's dynamic shared memory.
extern unsigned char shared_scratch[];
}

#ifdef STAND_IN_KERNEL
#define __global__
#define __device__
#define __forceinline__ inline
#define __noinline__
#define __grid_constant__
#define __launch_bounds__(...)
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
MATH_OF_TWO(pow) MATH_OF_TWO(atan2) MATH_OF_TWO(hypot) MATH_OF_TWO(fmod) MATH_OF_TWO(copysign) MATH_OF_TWO(fmax)
inline float fma(float x, float y, float z) { return __builtin_fmaf(x, y, z); }
inline double fma(double x, double y, double z) { return __builtin_fma(x, y, z); }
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
#define ptx_cvt_rn_bf16_f32(to, from) to = stand_in_narrow_bf16(from)
#define ptx_cvt_rn_f16x2_f32(to, high, low) to = unsigned(stand_in_narrow(high)) << 16 | stand_in_narrow(low)
#define ptx_cvt_rn_bf16x2_f32(to, high, low) to = unsigned(stand_in_narrow_bf16(high)) << 16 | stand_in_narrow_bf16(low)
#define ptx_ex2_approx_ftz_f32(to, from) to = (from) < -126 ? 0 : exp2(from)

// The copy happens at once, so a missing wait does not show.
struct alignas(16) StandInCopied { unsigned long long low, high; };
#define ptx_cp_async_cg_shared_global(to, from) *(StandInCopied*)(shared_scratch + (to)) = *(const StandInCopied*)(from)
#define ptx_cp_async_ca_shared_global(to, from, bytes) *(StandInCopied*)(shared_scratch + (to)) = (bytes) ? *(const StandInCopied*)(from) : StandInCopied()
#define ptx_cp_async_wait_all()
inline unsigned long __cvta_generic_to_shared(const void* address) { return (const unsigned char*)address - shared_scratch; }

#define LDMATRIX(transposed, a, b, c, d, address) \
    { unsigned all[4]; stand_in_ldmatrix(transposed, address, all); a = all[0], b = all[1], c = all[2], d = all[3]; }
#define ptx_ldmatrix_sync_aligned_m8n8_x4_shared_b16(...) LDMATRIX(false, __VA_ARGS__)
#define ptx_ldmatrix_sync_aligned_m8n8_x4_trans_shared_b16(...) LDMATRIX(true, __VA_ARGS__)
#define MMA(bf16, a, b, c, d, ...) { \
    float all[] = {a, b, c, d}; \
    const unsigned factors[] = {__VA_ARGS__}; \
    stand_in_mma(bf16, all, factors); \
    a = all[0], b = all[1], c = all[2], d = all[3]; }
#define ptx_mma_sync_aligned_m16n8k16_row_col_f32_f16_f16_f32(...) MMA(false, __VA_ARGS__)
#define ptx_mma_sync_aligned_m16n8k16_row_col_f32_bf16_bf16_f32(...) MMA(true, __VA_ARGS__)
#endif
