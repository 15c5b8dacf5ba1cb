"""Maximum drawdown, which in pandas is `1 - (prices / prices.cummax()).min()`."""

import opdef
import topi


@opdef.define
def max_drawdown(prices):
    """The worst fall from a peak down axis 0, as a share of that peak. NaN prices are skipped."""

    def step(state, price):
        peak, worst = state
        peak = topi.where(price > peak, price, peak)
        kept = price / peak
        return (peak, topi.where(kept < worst, kept, worst)), None

    (_, worst), _ = topi.recur(step, (0.0, 1.0), prices, axis=0)
    return 1 - worst


def closes():
    """Google's daily closing prices from 2004 to 2008, from Matplotlib's samples."""
    from matplotlib.cbook import get_sample_data

    return get_sample_data("goog.npz")["price_data"]["adj_close"]


if __name__ == "__main__":
    print(f"The worst fall from a peak was {max_drawdown(closes()):.1%}")
