// One function per `Prim`, of the same name, on a compute type.

// Signed overflow is undefined, and integer arithmetic must wrap.
template <class C> INLINE auto wrapping(C x) {
    if constexpr (FLOAT<C>) return x;
    else if constexpr (SAME<C, I64>) return U64(x);
    else return U32(x);
}

#define UNARY(Name, value) template <class C> INLINE C Name(C a) { return C(value); }
#define BINARY(Name, value) template <class C> INLINE C Name(C a, C b) { return C(value); }
UNARY(Neg, -wrapping(a))
UNARY(Sqrt, sqrt(a))
UNARY(Floor, floor(a))
UNARY(Ceil, ceil(a))
UNARY(Round, rint(a))
UNARY(Exp, exp(a))
UNARY(Expm1, expm1(a))
UNARY(Ln, log(a))
UNARY(Ln1p, log1p(a))
UNARY(Sin, sin(a))
UNARY(Cos, cos(a))
UNARY(Tanh, tanh(a))
UNARY(Erf, erf(a))
UNARY(NormalCdf, (SAME<C, F32> ? normcdff(F32(a)) : normcdf(F64(a))))
UNARY(Gelu, (a < -800 ? C(-800) : a) * (SAME<C, F32> ? normcdff(F32(a)) : normcdf(F64(a))))
UNARY(Exp2, exp2(a))
UNARY(Log2, log2(a))
UNARY(Log10, log10(a))
UNARY(Erfc, erfc(a))
BINARY(Atan2, atan2(a, b))
BINARY(Hypot, hypot(a, b))
BINARY(BitAnd, a & b)
BINARY(BitOr, a | b)
BINARY(BitXor, a ^ b)
BINARY(Add, wrapping(a) + wrapping(b))
BINARY(Sub, wrapping(a) - wrapping(b))
BINARY(Mul, wrapping(a) * wrapping(b))
BINARY(Div, a / b)
BINARY(Maximum, a > b || a != a ? a : b)
BINARY(Minimum, a < b || a != a ? a : b)
BINARY(Equal, a == b)
BINARY(NotEqual, a != b)
BINARY(Less, a < b)
BINARY(LessEqual, a <= b)

template <class C> INLINE C Choose(C mask, C yes, C no) { return mask != 0 ? yes : no; }

template <class C> INLINE C Abs(C a) {
    if constexpr (FLOAT<C>) return fabs(a);
    else return I64(a) < 0 ? Neg(a) : a;
}

template <class C> INLINE C Sigmoid(C a) {
    const C small = exp(-fabs(a));
    return (a < 0 ? small : C(1)) / (small + 1);
}

// The remainder of a quotient that is rounded towards 0. An integer's is 0 where `%` would be undefined.
template <class C> INLINE C truncated_rem(C a, C b) {
    if constexpr (FLOAT<C>) return fmod(a, b);
    else return b == 0 || I64(b) == -1 ? 0 : a % b;
}

template <class C> INLINE bool floor_is_lower(C rest, C b) { return rest != 0 && (widen(rest) < 0) != (widen(b) < 0); }

template <class C> INLINE C Rem(C a, C b) {
    const C rest = truncated_rem(a, b);
    if constexpr (FLOAT<C>) if (rest == 0) return copysign(C(0), b);
    return floor_is_lower(rest, b) ? Add(rest, b) : rest;
}

template <class C> INLINE C FloorDiv(C a, C b) {
    const C rest = truncated_rem(a, b);
    if constexpr (FLOAT<C>) {
        const C nearly = (a - rest) / b - floor_is_lower(rest, b), below = floor(nearly);
        return b == 0 ? a / b : nearly == 0 ? copysign(C(0), a / b) : below + (nearly - below > C(0.5));
    } else return b == 0 ? 0 : I64(b) == -1 ? Neg(a) : C(a / b - floor_is_lower(rest, b));
}

// One copy for all lanes: it is several hundred instructions.
template <class C> __device__ __noinline__ C power(C a, C b) {
    if constexpr (FLOAT<C>) return pow(a, b);
    else {
        const I64 exponent = b;
        if (exponent < 0 && Abs(a) != 1) return 0;
        C product = 1;
        for (U64 bits = exponent < 0 ? 0 - U64(exponent) : exponent; bits; bits >>= 1, a = Mul(a, a)) {
            if (bits & 1) product = Mul(product, a);
        }
        return product;
    }
}

// The library's `pow` is slow, and may be a few ULP off where a product is exact.
template <class C> INLINE C Pow(C a, C b) {
    return b == 2 ? Mul(a, a) : b == 3 ? Mul(Mul(a, a), a) : b == 1 ? a : power(a, b);
}
