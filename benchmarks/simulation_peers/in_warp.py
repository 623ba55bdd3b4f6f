"""Runs a simulation in Warp. Its arrays are made beforehand, and its launches are replayed from a graph."""

import importlib

import warp as wp

wp.config.log_level = wp.LOG_WARNING


def start(device):
    wp.init()
    wp.set_device(device)


def to_numpy(array):
    return array.numpy()


def prepare(name, inputs, sizes, seeds=None, is_repeated=True):
    module = importlib.import_module(f"simulation_peers.warp_{name}")
    wp.set_module_options({"enable_backward": bool(seeds)}, module)  # Adjoints are most of the compiling.
    arrays, forward = module.simulation(*inputs, **sizes, taped=bool(seeds))
    seeds = [wp.array(each, wp.mat33 if each.shape[1:] == (3, 3) else wp.vec3) for each in seeds or ()]

    def both_passes():
        with wp.Tape() as tape:
            results = forward()
        for each in arrays:
            each.grad.zero_()  # The backward pass clears the gradients of what a kernel stored, as it reads them.
        tape.backward(grads=dict(zip(results, seeds, strict=True)))
        return (*results, *(each.grad for each in arrays))

    launch = both_passes if seeds else forward
    if is_repeated:
        wp.load_module(module)
        with wp.ScopedCapture() as capture:
            results = launch()

        def launch():
            wp.capture_launch(capture.graph)
            return results

    def run(_keeps_the_arrays=(forward, seeds)):
        found = launch()
        wp.synchronize_device()
        return found

    return run
