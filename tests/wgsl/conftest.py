from support import WGPU, target_fixture

vulkan = target_fixture([WGPU])  # Or Metal, on a Mac.
wgsl = target_fixture([WGPU, "metal-like"])  # As it is, and with what Metal lacks turned off.
