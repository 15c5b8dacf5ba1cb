"""Bridges to other libraries. Each loads its library on first use."""

import importlib.util

from topi.errors import UnsupportedError


def require(package: str, need: str) -> None:
    """Raise unless `package`, which is also the name of one of opdef's extras, is installed."""
    if importlib.util.find_spec(package) is None:
        raise UnsupportedError(f"{need}: pip install 'opdef[{package}]'")
