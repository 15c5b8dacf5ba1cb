"""A biquad filter over many channels, fed in chunks, as `scipy.signal.sosfilt` is with `zi`."""

import numpy as np

import opdef
import topi


@opdef.define
def biquad(section, x, state):
    """Filter x of shape (channels, time), and give the output and the state for the next chunk.

    `section` is one row of SciPy's `sos`: (b0, b1, b2, 1, a1, a2). `state` has the shape
    (channels, 2), and is zero for a filter at rest.
    """
    b0, b1, b2, _, a1, a2 = (section[k] for k in range(6))

    def step(delays, value):
        y = b0 * value + delays[0]
        return (b1 * value + delays[1] - a1 * y, b2 * value - a2 * y), y

    (first, second), y = topi.recur(step, (state[:, 0], state[:, 1]), x, axis=1)
    return y, topi.concatenate([first[:, None], second[:, None]], axis=1)


def stream(section, chunks):
    """Filter one chunk after another, from rest, as if they were one signal."""
    state = None
    for chunk in chunks:
        if state is None:
            state = np.zeros((len(chunk), 2), np.result_type(section, chunk))
        y, state = biquad(section, chunk, state)
        yield y


def eeg():
    """Four channels of 800 samples of an electroencephalogram, from Matplotlib's samples."""
    from matplotlib.cbook import get_sample_data

    with get_sample_data("eeg.dat") as file:
        return np.fromfile(file).reshape(800, 4).T


if __name__ == "__main__":
    from scipy.signal import butter

    (low_pass,), signal = butter(2, 0.1, output="sos"), eeg()
    smooth = np.hstack(list(stream(low_pass, np.hsplit(signal, 8))))
    print("Share of each channel's power that passes:", (smooth.var(1) / signal.var(1)).round(2))
