// Vector types with one element for each of LANE_COUNT lanes. A true bool has all bits set.
// Their alignment is that of an element, so that any row of an array can be loaded as a vector.
#define DEFINE_VECTOR(name, T) \
  typedef T name __attribute__((vector_size(LANE_COUNT * sizeof(T)), aligned(sizeof(T))))
DEFINE_VECTOR(simd_bool, int);
DEFINE_VECTOR(simd_float, float);
DEFINE_VECTOR(simd_signed_char, signed char);
DEFINE_VECTOR(simd_short, short);
DEFINE_VECTOR(simd_int, int);
DEFINE_VECTOR(simd_unsigned_char, unsigned char);
DEFINE_VECTOR(simd_unsigned_short, unsigned short);
DEFINE_VECTOR(simd_unsigned, unsigned);
DEFINE_VECTOR(simd_unsigned_long_long, unsigned long long);
typedef bool BitMask __attribute__((ext_vector_type(LANE_COUNT)));
typedef int GatherOffsets __attribute__((ext_vector_type(LANE_COUNT)));

#define FOR_EACH_LANE for (int lane = 0; lane < LANE_COUNT; lane++)
// Without a side effect between them, LLVM merges a load, a blend and a store at one address into a
// masked store, which is many times slower on AMD processors.
#define PREVENT_MASKED_STORE asm volatile("")
#define CONVERT __builtin_convertvector
#define GATHER(pointer, offsets) \
  __builtin_masked_gather((BitMask) true, (GatherOffsets)(offsets), pointer)

INLINE bool is_any_true(simd_bool mask) { return __builtin_reduce_or(CONVERT(mask < 0, BitMask)); }

// Returns `result`, with `function` of the arguments in the lanes of `mask`.
template <class Function, class... Vectors> __attribute__((noinline, cold)) static simd_float
replace_lanes(simd_float result, simd_bool mask, Function function, Vectors... arguments) {
  FOR_EACH_LANE if (mask[lane]) result[lane] = function(arguments[lane]...);
  return result;
}
