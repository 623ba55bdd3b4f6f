"""The debug backend on maps of 1M elements, against NumPy. The floor is 200 times NumPy's time."""

from functools import partial

import numpy as np
import torch
from harness import OURS, Contender, Race, Target, close_to, main

import lanewise as lw
from lanewise.runtime import backends


@lw.elementwise
def add(a, b):
    return a + b


def race(in_place):
    """One addition is the hardest map to keep up with. In place, reads need shadow memory too."""
    a, b = np.random.default_rng(0).standard_normal((2, 2**20), np.float32)
    check = close_to(torch.from_numpy(a).double() + torch.from_numpy(b), torch.float32)

    def contender(function):
        out = a.copy()
        run = partial(function, out if in_place else a, b, out=out)

        def check_afresh(_):
            out[:] = a  # In place, every call so far has added to it.
            check(run())

        return Contender(run, check_afresh)

    contenders = {OURS: contender(partial(add, backend="debug")), "NumPy": contender(np.add)}
    return Race(contenders, [Target(["NumPy"], floor=1 / 200)])


RACES = {"debug/add": partial(race, False), "debug/add_in_place": partial(race, True)}

if __name__ == "__main__":
    main(RACES, lambda: backends.get("cpu").describe()[0])
