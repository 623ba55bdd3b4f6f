"""Runs a simulation of examples/ as it is written there. Each call makes its own results."""

import importlib
import runpy
from pathlib import Path

import numpy as np

import lanewise as lw
from lanewise.runtime import backends

xp = np


def start(device):
    global xp
    backends.get(device)
    if device == "cuda":
        xp = importlib.import_module("cupy")
        xp.cuda.runtime.deviceSynchronize()


def to_numpy(array):
    return array if xp is np else array.get()


def prepare(name, inputs, sizes, seeds=None, is_repeated=True):
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / f"{name}.py"))
    if name == "ray_marcher":
        image = xp.empty((sizes["height"], sizes["width"], 3), np.float32)
    else:
        inputs, seeds = [xp.asarray(each) for each in inputs], tuple(xp.asarray(each) for each in seeds or ())

    def run():
        if name == "ray_marcher":
            example["draw"](*inputs, image, grid=image.shape[1::-1])
            found = (image,)
        elif seeds:
            results, pullback = lw.vjp(example["simulate"], *inputs, **sizes)
            found = (*results, *pullback(seeds))
        else:
            found = example["simulate"](*inputs, **sizes)
        if xp is not np:
            lw.synchronize()
        return found

    return run
