"""Runs a simulation of examples/ as it is written there. Each call makes its own results."""

import importlib
import runpy
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

import lanewise as lw
from lanewise.runtime import backends

xp = np


class Sphere(NamedTuple):
    centre: object
    radius: float
    colour: object


@dataclass
class Spheres:
    """The same bytes as the ray marcher's structured array, which cannot be on a GPU."""

    rows: object

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, k):
        return Sphere(self.rows[k, :3], self.rows[k, 3], self.rows[k, 4:7])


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
        inputs = inputs if xp is np else [Spheres(xp.asarray(inputs[0].view(np.float32).reshape(-1, 7)))]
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
