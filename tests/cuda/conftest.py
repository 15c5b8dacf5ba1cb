from support import target_fixture

emulator = target_fixture(["emulator"])
cuda = target_fixture(["emulator", "gpu"])
