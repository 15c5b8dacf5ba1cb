"""`to_device`: the one way that an array changes device."""

from typing import Any

from opdef import arrays as users
from strategies.target import Target, backend_for, parsed
from topi.errors import blaming


def to_device(array: Any, target: Target | str) -> Any:
    """Put `array` on the device of `target`. Calls on it then keep their results there.

    An array that is there already is returned as it is. For a target that runs in host memory, the
    result is a NumPy array. `numpy.asarray` also brings back a `vulkan` or `metal` array.
    """
    with blaming("to_device"):
        backend = backend_for(parsed(target))
        backend.require()
        if users.lies_on(array, "array", backend):
            return array
        if (where := users.device_target(array, "array")) is not None:
            source = backend_for(parsed(where))
            with source.context([array]):
                array = users.to_host(users.view(array, "array", source))
        return users.to_device(users.host_array(array, "array"), backend)
