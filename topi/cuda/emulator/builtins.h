// CUDA's built-ins for g++. This goes in front of a kernel's source, which is otherwise unchanged.
// It includes nothing, since parsing one standard header takes longer than compiling the kernel.

#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __shared__ static __attribute__((section("emu_shared")))
#define memcpy __builtin_memcpy

struct EmuIndex {
  unsigned x;
};

#define threadIdx (EmuIndex{emu_thread_index()})
#define blockIdx (EmuIndex{emu_block_index()})
#define gridDim (EmuIndex{emu_grid_size()})

#define __syncthreads() emu_barrier(0)
#define __syncthreads_or emu_barrier
#define __shfl_sync emu_shuffle
#define fma __builtin_fma
#define fmaf __builtin_fmaf
#define __umul64hi(x, y) u64((unsigned __int128)u64(x) * u64(y) >> 64)

#define EMU_UNARY(name) double name(double) noexcept; float name##f(float) noexcept;
#define EMU_BINARY(name) double name(double, double) noexcept; float name##f(float, float) noexcept;

// As a template, this is compiled after the source has defined `Args` and `kernel`.
template <class Arguments>
__attribute__((no_sanitize_thread)) static void emu_entry(const void* args) {
  kernel(*static_cast<const Arguments*>(args));
}

extern "C" {

extern char __start_emu_shared[] __attribute__((weak, visibility("hidden")));
extern char __stop_emu_shared[] __attribute__((weak, visibility("hidden")));

// Mirrors `KernelLibrary` in machine.h.
__attribute__((visibility("default"))) struct {
  void (*entry)(const void*);
  char *shared, *shared_end;
} emu_program = {emu_entry<struct Args>, __start_emu_shared, __stop_emu_shared};

unsigned emu_thread_index();
unsigned emu_block_index();
unsigned emu_grid_size();
int emu_barrier(int vote);
unsigned emu_shuffle(unsigned mask, unsigned value, unsigned source);
unsigned atomicAdd(unsigned* address, unsigned value);
int atomicMin(int* address, int value);

EMU_UNARY(fabs) EMU_UNARY(sqrt) EMU_UNARY(floor) EMU_UNARY(ceil) EMU_UNARY(trunc) EMU_UNARY(rint)
EMU_UNARY(exp) EMU_UNARY(expm1) EMU_UNARY(log) EMU_UNARY(log1p) EMU_UNARY(log2) EMU_UNARY(log10)
EMU_UNARY(sin) EMU_UNARY(cos) EMU_UNARY(tan) EMU_UNARY(asin) EMU_UNARY(acos) EMU_UNARY(atan)
EMU_UNARY(sinh) EMU_UNARY(cosh) EMU_UNARY(tanh) EMU_UNARY(asinh) EMU_UNARY(acosh) EMU_UNARY(atanh)
EMU_UNARY(erf) EMU_UNARY(lgamma)
EMU_BINARY(pow) EMU_BINARY(atan2) EMU_BINARY(fmod) EMU_BINARY(copysign)

}  // extern "C"
