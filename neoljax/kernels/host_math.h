// The functions of <math.h> that kernels use on a CPU, besides those of `host_functions.py`.
extern "C" {
float acosf(float), acoshf(float), asinf(float), asinhf(float), atanf(float), atanhf(float);
float cbrtf(float), coshf(float), erff(float), erfcf(float), exp2f(float), expm1f(float);
float lgammaf(float), log2f(float), sinhf(float), tanf(float);
float atan2f(float, float), nextafterf(float, float), powf(float, float);
}

INLINE bool is_any_true(bool mask) { return mask; }

template <class Function, class... Floats>
INLINE float replace_lanes(float, bool, Function function, Floats... arguments) {
  return function(arguments...);
}

template <class F> INLINE F fabsf(F x) { return __builtin_elementwise_abs(x); }
template <class F> INLINE F ceilf(F x) { return __builtin_elementwise_ceil(x); }
template <class F> INLINE F floorf(F x) { return __builtin_elementwise_floor(x); }
template <class F> INLINE F rintf(F x) { return __builtin_elementwise_rint(x); }
template <class F> INLINE F roundf(F x) { return __builtin_elementwise_round(x); }
template <class F> INLINE F sqrtf(F x) { return __builtin_elementwise_sqrt(x); }

template <class F> INLINE F multiply_add(F a, F b, F c) {
  return HAS_FMA ? __builtin_elementwise_fma(a, b, c) : a * b + c;
}
