"""Runs a simulation in CUDA C through CuPy, with hand-written adjoints. Its arrays are made beforehand."""

from pathlib import Path

import cupy
import numpy as np

BLOCK = 256


def start(device):
    cupy.cuda.runtime.deviceSynchronize()


def to_numpy(array):
    return cupy.asnumpy(array)


def source(name):
    return "".join(Path(__file__).with_name(file).read_text() for file in ("vectors.cuh", f"{name}.cu"))


def prepare(name, inputs, sizes, seeds=None, is_repeated=True):
    module, kernels = cupy.RawModule(code=source(name), options=("--std=c++17",)), {}

    def launch(kernel, threads, *arguments):
        if kernel not in kernels:
            kernels[kernel] = module.get_function(kernel)
        arguments = tuple(np.int32(each) if isinstance(each, int) else each for each in arguments)
        kernels[kernel]((-(-threads // BLOCK),), (BLOCK,), arguments)

    inputs = [cupy.asarray(each.view(np.float32)) for each in inputs]
    simulate = SIMULATIONS[name](launch, *inputs, **sizes, seeds=seeds and [cupy.asarray(each) for each in seeds])

    def run():
        found = simulate()
        cupy.cuda.runtime.deviceSynchronize()
        return found

    return run


def cloth(launch, x, v, material, steps, seeds):
    n = len(x)
    spare = [(cupy.empty_like(x), cupy.empty_like(v)) for _ in range(steps + 2 if seeds else 2)]
    states = [(x, v), *(spare[t % len(spare)] for t in range(steps))]

    def run():
        for t in range(steps):
            launch("step", n * n, *states[t], material, *states[t + 1], n)
        if not seeds:
            return states[-1]
        gradients, dmaterial = seeds, cupy.zeros_like(material)
        for t in reversed(range(steps)):
            launch("step_back", n * n, *states[t], material, *gradients, *spare[steps + t % 2], dmaterial, n)
            gradients = spare[steps + t % 2]
        return (*states[-1], *gradients, dmaterial)

    return run


def material_points(launch, *first, cells, steps, seeds):
    count, nodes = len(first[0]), cells**3

    def grid():
        return [cupy.empty(nodes * width, np.float32) for width in (3, 1, 3)]

    kept = [([cupy.empty_like(each) for each in first], grid()) for _ in range(steps if seeds else 1)]
    states, grids = [first, *(kept[t % len(kept)][0] for t in range(steps))], [each[1] for each in kept]
    dgrid, dmass, _ = grid() if seeds else [None] * 3

    def run():
        for t in range(steps):
            (momentum, mass, velocity), after = grids[t % len(grids)], states[t + 1]
            momentum.fill(0)
            mass.fill(0)
            launch("to_grid", count, *states[t], after[3], momentum, mass, count, cells)
            launch("on_grid", nodes, momentum, mass, velocity, cells)
            launch("to_particles", count, velocity, states[t][0], *after[:3], count, cells)
        if not seeds:
            return states[-1]
        gradients = [each.copy() for each in seeds]
        for t in reversed(range(steps)):
            momentum, mass, velocity = grids[t]
            dgrid.fill(0)
            launch("to_particles_back", count, velocity, states[t][0], *gradients[:3], dgrid, count, cells)
            launch("on_grid_back", nodes, momentum, mass, dgrid, dmass, cells)
            launch("to_grid_back", count, *states[t], dgrid, dmass, *gradients, count, cells)
        return (*states[-1], *gradients)

    return run


def ray_marcher(launch, spheres, height, width, seeds):
    image = cupy.empty((height, width, 3), np.float32)

    def run():
        launch("draw", height * width, spheres, image, spheres.size // 7, height, width)
        return (image,)

    return run


SIMULATIONS = {"cloth": cloth, "material_points": material_points, "ray_marcher": ray_marcher}
