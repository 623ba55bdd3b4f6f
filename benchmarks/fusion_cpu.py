"""The neural ops on all CPU cores, against PyTorch."""

from functools import partial

import formulas
import torch
from formulas import LIBRARY, OWN, PEERS
from harness import Race, Target, main

from lanewise.runtime import backends

SHAPES = [(4096, 4096), (65536, 128)]
DTYPES = {"f32": torch.float32, "bf16": torch.bfloat16}


def against_torch(formula, shape, dtype, floor):
    return Race(formulas.forward(formula, shape, dtype, "cpu"), [Target(PEERS, floor)], calls=4, rounds=7)


def races():
    for name, formula in LIBRARY.items():
        for label, dtype in DTYPES.items():
            for shape in SHAPES:
                yield f"grid/{name}/{label}/{shape[1]}", partial(against_torch, formula, shape, dtype, 0.85)
    for name, formula in OWN.items():
        yield f"formula/{name}", partial(against_torch, formula, SHAPES[0], torch.float32, None)


if __name__ == "__main__":
    main(dict(races()), lambda: backends.get("cpu").describe()[0], mean_floor=1.2, mean_of="grid/")
