#ifndef CUBOID_PTX_CUH
#define CUBOID_PTX_CUH

// All that the kernels need of the GPU, and all their inline PTX. The tests have a file of the same
// name that runs the kernels on the host.
#include "common/types.cuh"

#define DEVICE __device__ __forceinline__
#define UNROLL _Pragma("unroll")
#define UNROLL_BY_8 _Pragma("unroll 8")
#define NO_UNROLL _Pragma("unroll 1")
#define KERNEL(threads, blocks_per_multiprocessor)                                 \
  extern "C" __global__ void __launch_bounds__(threads, blocks_per_multiprocessor) \
      run(const GRID_CONSTANT Layer layer)
#if __CUDA_ARCH__ >= 900
#define GRID_CONSTANT __grid_constant__
#else
#define GRID_CONSTANT
#endif

// ---- Threads ----

DEVICE int thread_index() { return threadIdx.x; }
DEVICE int block_index() { return blockIdx.x; }
DEVICE int block_count() { return gridDim.x; }
DEVICE void sync_block() { __syncthreads(); }
// Among the first `threads` threads of the block.
DEVICE void sync_threads(int threads) { asm volatile("bar.sync 1, %0;" ::"r"(threads) : "memory"); }
DEVICE void atomic_max(int* target, int value) { atomicMax(target, value); }
DEVICE u32 shuffle_xor(u32 value, int lanes) { return __shfl_xor_sync(~0u, value, lanes); }
// Tells the compiler that a value is the same across the warp.
DEVICE int warp_uniform(int value) { return __shfl_sync(~0u, value, 0); }

extern __shared__ __align__(1024) u8 dynamic_shared_memory[];
DEVICE u8* shared_memory() { return dynamic_shared_memory; }

// Every thread that touches an activation calls this first: on Hopper a kernel may start while
// those that it depends on still run. It then lets the next kernels start in the same way.
DEVICE void await_earlier_kernels() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// ---- Numbers ----

DEVICE u32 bits_of(f32 value) { return __float_as_uint(value); }
DEVICE f32 float_of(u32 bits) { return __uint_as_float(bits); }
// A product that is never merged into a fused multiply-add.
DEVICE f32 rounded_product(f32 a, f32 b) { return __fmul_rn(a, b); }
DEVICE f64 rounded_product(f64 a, f64 b) { return __dmul_rn(a, b); }
DEVICE f32 fast_exp2(f32 x) {
  f32 y;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x));
  return y;
}
DEVICE f32 fast_reciprocal(f32 x) {
  f32 y;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x));
  return y;
}

DEVICE f32 max_or_nan(f32 a, f32 b) {
#if __CUDA_ARCH__ >= 800
  f32 y;
  asm("max.NaN.f32 %0, %1, %2;" : "=f"(y) : "f"(a), "f"(b));
  return y;
#else
  return a > b || a != a ? a : b;
#endif
}

// A word holds two 16-bit floats, the first in its low half. The unnamed argument picks the type.
DEVICE f32 unpack(f16, u32 word, int half) {
  f32 y;
  if (half == 0) {
    asm("{.reg .b16 a, b; mov.b32 {a, b}, %1; cvt.f32.f16 %0, a;}" : "=f"(y) : "r"(word));
  } else {
    asm("{.reg .b16 a, b; mov.b32 {a, b}, %1; cvt.f32.f16 %0, b;}" : "=f"(y) : "r"(word));
  }
  return y;
}
DEVICE f32 unpack(bf16, u32 word, int half) {
  return float_of(half == 0 ? word << 16 : word & 0xffff0000u);
}

DEVICE u32 pack(f16, f32 first, f32 second) {
  u32 word;
#if __CUDA_ARCH__ >= 800
  asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(word) : "f"(first), "f"(second));
#else
  asm("{.reg .b16 a, b; cvt.rn.f16.f32 a, %1; cvt.rn.f16.f32 b, %2; mov.b32 %0, {a, b};}"
      : "=r"(word)
      : "f"(first), "f"(second));
#endif
  return word;
}
DEVICE u32 pack(bf16, f32 first, f32 second) {
#if __CUDA_ARCH__ >= 800
  u32 word;
  asm("cvt.rn.bf16x2.f32 %0, %2, %1;" : "=r"(word) : "f"(first), "f"(second));
  return word;
#else
  const u32 a = bits_of(first), b = bits_of(second);
  const u32 low = first != first ? 0x7fffu : (a + 0x7fffu + (a >> 16 & 1)) >> 16;
  const u32 high = second != second ? 0x7fffu : (b + 0x7fffu + (b >> 16 & 1)) >> 16;
  return low | high << 16;
#endif
}

// Byte i of the result is the one that digit i of `selector` names, of those of a and then b.
DEVICE u32 permuted_bytes(u32 a, u32 b, u32 selector) { return __byte_perm(a, b, selector); }

// Four bytes of i8 or u8, rounded to even and saturated. NaN gives 0.
#define CUBOID_PACK_LEVELS(type)                                                             \
  asm("{.reg .b32 upper; cvt.pack.sat." type ".s32.b32 upper, %4, %3, 0; cvt.pack.sat." type \
      ".s32.b32 %0, %2, %1, upper;}"                                                         \
      : "=r"(word)                                                                           \
      : "r"(whole[0]), "r"(whole[1]), "r"(whole[2]), "r"(whole[3]))
template <typename T>
DEVICE u32 pack_levels(T, const f32* values) {
  int whole[4];
  u32 word = 0;
  UNROLL
  for (int i = 0; i < 4; ++i) whole[i] = __float2int_rn(values[i]);
#if __CUDA_ARCH__ >= 750
  if (IsSame<T, i8>::value) {
    CUBOID_PACK_LEVELS("s8");
  } else {
    CUBOID_PACK_LEVELS("u8");
  }
#else
  const int lowest = IsSame<T, i8>::value ? -128 : 0;
  UNROLL
  for (int i = 0; i < 4; ++i) word |= u32(u8(min(max(whole[i], lowest), lowest + 255))) << 8 * i;
#endif
  return word;
}

template <typename Half>
DEVICE u32 packed_max(Half type, u32 a, u32 b) {
#if __CUDA_ARCH__ >= 800
  u32 y;
  if (IsSame<Half, f16>::value) {
    asm("max.NaN.f16x2 %0, %1, %2;" : "=r"(y) : "r"(a), "r"(b));
  } else {
    asm("max.NaN.bf16x2 %0, %1, %2;" : "=r"(y) : "r"(a), "r"(b));
  }
  return y;
#else
  return pack(type, max_or_nan(unpack(type, a, 0), unpack(type, b, 0)),
              max_or_nan(unpack(type, a, 1), unpack(type, b, 1)));
#endif
}

#if __CUDA_ARCH__ >= 750 && __cplusplus >= 201703L
// ---- Copies into shared memory, and mma.sync ----

DEVICE u32 shared_address(const void* pointer) { return __cvta_generic_to_shared(pointer); }

// Copies the first `bytes` of a unit, and zeroes the rest. Reads nothing when `bytes` is 0.
DEVICE void start_copy(void* shared_target, const void* source, int bytes) {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(shared_target)),
               "l"(source), "r"(bytes)
               : "memory");
#else
  Unit unit = {};
  if (bytes > 0) unit = *static_cast<const Unit*>(source);
  UNROLL
  for (int i = 0; i < 4; ++i) {
    unit.words[i] &= bytes >= 4 * i + 4 ? ~0u : bytes > 4 * i ? (1u << 8 * (bytes & 3)) - 1 : 0u;
  }
  *static_cast<Unit*>(shared_target) = unit;
#endif
}
DEVICE void close_copy_group() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}
template <int kStillRunning>
DEVICE void await_copy_groups() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_group %0;" ::"n"(kStillRunning) : "memory");
#endif
}

DEVICE bool holds_in_warp(bool condition) { return __all_sync(~0u, condition); }

// Matrices of 8 units. Lanes 8 * i to 8 * i + 7 point at the rows of matrix i, and a lane gets word
// lane % 4 of row lane / 4 of each.
template <int kCount>
DEVICE void load_matrices(u32* words, const Unit* row) {
  if constexpr (kCount == 2) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%0,%1}, [%2];"
                 : "=r"(words[0]), "=r"(words[1])
                 : "r"(shared_address(row))
                 : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "r"(shared_address(row))
                 : "memory");
  }
}

// 16 rows by 8 columns by 32 bytes of depth. a0 and a2 belong to row lane / 4, a1 and a3 to the row
// 8 below; b0 meets a0 and a1, and b1 meets a2 and a3. Floats are truncated to TF32. With
// either type of 8 bits, b is signed.
#define CUBOID_MMA(shape_and_types, sum)                                                           \
  asm("mma.sync.aligned." shape_and_types " {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};" \
      : sum(d[0]), sum(d[1]), sum(d[2]), sum(d[3])                                                 \
      : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "r"(b0), "r"(b1))
#if __CUDA_ARCH__ >= 800
DEVICE u32 round_to_tf32(f32, u32 bits) {
  u32 rounded;
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(rounded) : "f"(float_of(bits)));
  return rounded;
}
DEVICE void mma(f16, f32* d, u32 a0, u32 a1, u32 a2, u32 a3, u32 b0, u32 b1) {
  CUBOID_MMA("m16n8k16.row.col.f32.f16.f16.f32", "+f");
}
DEVICE void mma(bf16, f32* d, u32 a0, u32 a1, u32 a2, u32 a3, u32 b0, u32 b1) {
  CUBOID_MMA("m16n8k16.row.col.f32.bf16.bf16.f32", "+f");
}
DEVICE void mma(f32, f32* d, u32 a0, u32 a1, u32 a2, u32 a3, u32 b0, u32 b1) {
  CUBOID_MMA("m16n8k8.row.col.f32.tf32.tf32.f32", "+f");
}
DEVICE void mma(i8, i32* d, u32 a0, u32 a1, u32 a2, u32 a3, u32 b0, u32 b1) {
  CUBOID_MMA("m16n8k32.row.col.s32.s8.s8.s32", "+r");
}
DEVICE void mma(u8, i32* d, u32 a0, u32 a1, u32 a2, u32 a3, u32 b0, u32 b1) {
  CUBOID_MMA("m16n8k32.row.col.s32.u8.s8.s32", "+r");
}
#else
DEVICE void mma_half_depth(f32* d, u32 a0, u32 a1, u32 b) {
  asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5}, {%6}, "
      "{%0,%1,%2,%3};"
      : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
      : "r"(a0), "r"(a1), "r"(b));
}
DEVICE void mma(f16, f32* d, u32 a0, u32 a1, u32 a2, u32 a3, u32 b0, u32 b1) {
  mma_half_depth(d, a0, a1, b0);
  mma_half_depth(d, a2, a3, b1);
}
#define CUBOID_MMA_QUARTER(types)                                                \
  asm("mma.sync.aligned.m8n8k16.row.col." types " {%0,%1}, {%2}, {%3}, {%0,%1};" \
      : "+r"(d[0]), "+r"(d[1])                                                   \
      : "r"(a), "r"(b))
DEVICE void mma_quarter(i8, i32* d, u32 a, u32 b) { CUBOID_MMA_QUARTER("s32.s8.s8.s32"); }
DEVICE void mma_quarter(u8, i32* d, u32 a, u32 b) { CUBOID_MMA_QUARTER("s32.u8.s8.s32"); }
template <typename Level>
DEVICE void mma(Level type, i32* d, u32 a0, u32 a1, u32 a2, u32 a3, u32 b0, u32 b1) {
  mma_quarter(type, d, a0, b0);
  mma_quarter(type, d + 2, a1, b0);
  mma_quarter(type, d, a2, b1);
  mma_quarter(type, d + 2, a3, b1);
}
#endif
#endif

#ifdef CUBOID_WGMMA_SHAPE
// ---- Hopper: barriers in shared memory, the copy engine, and wgmma ----

DEVICE void init_barrier(u64* barrier, int arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(shared_address(barrier)),
               "r"(arrivals)
               : "memory");
}
DEVICE void arrive(u64* barrier) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(shared_address(barrier))
               : "memory");
}
DEVICE void arrive_expecting(u64* barrier, int bytes) {
  asm volatile(
      "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(barrier)),
      "r"(bytes)
      : "memory");
}
// Arrives once this thread's start_copy() calls have landed.
DEVICE void arrive_after_copies(u64* barrier) {
  asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(shared_address(barrier))
               : "memory");
}
DEVICE void await_phase(u64* barrier, int parity) {
  asm volatile(
      "{.reg .pred done; AGAIN: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1; "
      "@!done bra AGAIN;}" ::"r"(shared_address(barrier)),
      "r"(parity)
      : "memory");
}
// Adds once for the warp, and gives all lanes the old value. A warp that sees the new value also
// sees what these lanes wrote before.
DEVICE int warp_atomic_add(int* target, int value) {
  int old = 0;
  __syncwarp();
  if (thread_index() % 32 == 0) {
    asm volatile("atom.acq_rel.gpu.global.add.s32 %0, [%1], %2;"
                 : "=r"(old)
                 : "l"(__cvta_generic_to_global(target)), "r"(value)
                 : "memory");
  }
  __syncwarp();
  return warp_uniform(old);
}
// Makes this thread's writes to shared memory visible to wgmma and the copy engine.
DEVICE void publish_shared_writes() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

DEVICE void bulk_copy(void* shared_target, const void* source, int bytes, u64* barrier) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::
          "r"(shared_address(shared_target)),
      "l"(source), "r"(bytes), "r"(shared_address(barrier))
      : "memory");
}
DEVICE void prefetch_to_l2(const void* source, int bytes) {
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(source), "r"(bytes));
}
DEVICE void prefetch_line_to_l2(const void* source) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(source));
}
DEVICE void prefetch_map(const TensorMap* map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(map));
}
DEVICE void copy_box(void* shared_target, const TensorMap* map, u64* barrier, int column, int row) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%3, "
      "%4}], [%2];" ::"r"(shared_address(shared_target)),
      "l"(map), "r"(shared_address(barrier)), "r"(column), "r"(row)
      : "memory");
}
DEVICE void copy_voxels(void* shared_target, const TensorMap* map, u64* barrier, int channel,
                        int sample, const int (&corner_dhw)[3]) {
  asm volatile(
      "cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], "
      "[%1, {%3, %4, %5, %6, %7}], [%2];" ::"r"(shared_address(shared_target)),
      "l"(map), "r"(shared_address(barrier)), "r"(channel), "r"(corner_dhw[2]), "r"(corner_dhw[1]),
      "r"(corner_dhw[0]), "r"(sample)
      : "memory");
}
DEVICE void copy_im2col(void* shared_target, const TensorMap* map, u64* barrier, int channel,
                        int sample, const int (&corner_dhw)[3], const int (&offset_dhw)[3]) {
  asm volatile(
      "cp.async.bulk.tensor.5d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes [%0], "
      "[%1, {%3, %4, %5, %6, %7}], [%2], {%8, %9, %10};" ::"r"(shared_address(shared_target)),
      "l"(map), "r"(shared_address(barrier)), "r"(channel), "r"(corner_dhw[2]), "r"(corner_dhw[1]),
      "r"(corner_dhw[0]), "r"(sample), "h"(u16(offset_dhw[2])), "h"(u16(offset_dhw[1])),
      "h"(u16(offset_dhw[0]))
      : "memory");
}

template <int kRegisters>
DEVICE void give_up_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kRegisters));
}
template <int kRegisters>
DEVICE void take_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

// Keeps the compiler from moving a use of the sums across an asynchronous wgmma.
DEVICE void pin(f32& sum) { asm volatile("" : "+f"(sum)::"memory"); }
DEVICE void pin(i32& sum) { asm volatile("" : "+r"(sum)::"memory"); }
DEVICE void pin(u32& word) { asm volatile("" : "+r"(word)::"memory"); }
DEVICE void open_wgmma_group() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
DEVICE void close_wgmma_group() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
template <int kStillRunning>
DEVICE void await_wgmma_groups() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kStillRunning) : "memory");
}

// Each width has its own operand list, so the layer's source defines these macros.
template <typename T, typename Sum, int kSums>
DEVICE void wgmma(T, Sum (&d)[kSums], u64 a, u64 b) {
  asm volatile("wgmma.mma_async.sync.aligned." CUBOID_WGMMA_SHAPE ";"
               : CUBOID_WGMMA_SUMS(d)
               : "l"(a), "l"(b));
}
#endif

#ifdef CUBOID_TRANSPOSING_WGMMA_SHAPE
// Ignores what the sums held.
template <typename T, int kSums>
DEVICE void first_wgmma(T, f32 (&d)[kSums], u64 a, u64 b) {
  asm volatile("wgmma.mma_async.sync.aligned." CUBOID_FIRST_WGMMA_SHAPE ";"
               : CUBOID_FIRST_WGMMA_SUMS(d)
               : "l"(a), "l"(b));
}
// `a` is as mma() takes it, and each row of `b` is a depth.
template <typename T, int kSums>
DEVICE void transposing_wgmma(T, f32 (&d)[kSums], const u32 (&a)[4], u64 b) {
  asm volatile("wgmma.mma_async.sync.aligned." CUBOID_TRANSPOSING_WGMMA_SHAPE ";"
               : CUBOID_TRANSPOSING_WGMMA_SUMS(d)
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b));
}
#endif

#endif  // CUBOID_PTX_CUH
