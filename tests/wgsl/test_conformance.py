"""The conformance tests, on Vulkan as it is and on Vulkan with what Metal lacks turned off."""

from opdef import testing

test_vulkan = testing.conformance_tests("vulkan", complete=True)
