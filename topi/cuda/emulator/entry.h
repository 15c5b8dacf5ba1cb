// This goes after a kernel's source: how the scheduler calls it, and finds its shared memory.

extern "C" {

extern char __start_emu_shared[] __attribute__((weak, visibility("hidden")));
extern char __stop_emu_shared[] __attribute__((weak, visibility("hidden")));

__attribute__((no_sanitize_thread)) static void emu_entry(const void* args) {
  kernel(*static_cast<const Args*>(args));
}

// Mirrors `KernelLibrary` in machine.h.
__attribute__((visibility("default"))) struct {
  void (*entry)(const void*);
  char *shared, *shared_end;
} emu_program = {emu_entry, __start_emu_shared, __stop_emu_shared};

}  // extern "C"
