"""Helpers that know nothing of the IR. The most widely used can be imported from here."""

from topi.util.interning import ForkSafeLock, cached_property, postorder, remember, weak_cache
from topi.util.scopes import setting
