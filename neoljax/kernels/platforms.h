// What differs between a CUDA kernel and a CPU kernel.
#ifdef __CUDACC__
#define INLINE static __device__ __forceinline__
#define ITEM_FUNCTION INLINE
#define KERNEL extern "C" __global__
#define POPCOUNT __popc
#define UNROLL_1 _Pragma("unroll 1")
#define UNROLL_4 _Pragma("unroll 4")
#define ALIGNED
#define THREAD_INDEX (blockIdx.x * blockDim.x + threadIdx.x)
#define ITEM_START THREAD_INDEX
#define ITEM_STOP(count) (count)
#define ITEM_STEP (gridDim.x * blockDim.x)
#define LAUNCH_PARAMETERS
// The workspace interleaves the threads of a warp, so that accesses at one offset are coalesced.
#define WORKSPACE_STRIDE 32ll
template <class T> INLINE T multiply_add(T a, T b, T c) { return a * b + c; }
// XLA's is exactly 1 from here on, and an evolved network may rely on the resulting ties.
INLINE float saturating_tanh(float x) { return fabsf(x) > 7.9988f ? copysignf(1.f, x) : tanhf(x); }
#else
#define INLINE static inline __attribute__((always_inline))
// Clang honors `__restrict__` only on parameters, and most cheaply if the call is not inlined.
#define ITEM_FUNCTION static __attribute__((noinline))
#define KERNEL extern "C"
#define POPCOUNT __builtin_elementwise_popcount
#define UNROLL_1
#define UNROLL_4
#define ALIGNED alignas(32)
#define THREAD_INDEX thread_index
#define ITEM_START item_start
#define ITEM_STOP(count) item_stop
#define ITEM_STEP 1
#define LAUNCH_PARAMETERS , unsigned thread_index, unsigned item_start, unsigned item_stop
#define WORKSPACE_STRIDE 1ll
#endif

template <class T> INLINE T maximum(T a, T b) { return (a > b) | (a != a) ? a : b; }
template <class T> INLINE T minimum(T a, T b) { return (a < b) | (a != a) ? a : b; }
template <class T, class S> INLINE T bit_cast(S a) { union { S s; T t; } u; u.s = a; return u.t; }
