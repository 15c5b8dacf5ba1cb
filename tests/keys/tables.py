"""A frame as data really comes."""

import numpy as np
import pytest

pd = pytest.importorskip("pandas")


def sales(dtype):
    """Repeated times around the night on which the clocks of Berlin go forward, with nulls."""
    rng = np.random.default_rng(1)
    hours = pd.to_timedelta(np.cumsum(rng.integers(0, 3, 300)), "h")
    return pd.DataFrame({
        "day": (pd.Timestamp("2024-03-25", tz="UTC") + hours).tz_convert("Europe/Berlin"),
        "shop": rng.choice(np.array(["north", "south", None]), 300),
        "item": pd.array(rng.choice([1, 2, None], 300), "Int64"),
        "sales": pd.array(rng.integers(0, 50, 300), dtype),
    })  # fmt: skip
