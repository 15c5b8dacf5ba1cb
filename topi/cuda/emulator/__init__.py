"""Runs the unchanged CUDA source on the CPU, under a hostile scheduler, and checks every access."""

from topi.cuda.emulator.device import Emulator, EmulatorError, schedule

__all__ = ["Emulator", "EmulatorError", "schedule"]
