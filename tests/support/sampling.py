"""Which cases `make test` runs. The choice depends only on parameters and marks, so it is the same everywhere."""

import math
import random
from collections import defaultdict

SEEDS = 3
"""How many values of a parameter called `seed` are worth running at every change."""


def sample(items):
    """Of each test, a few cases that between them have every value of every parameter."""
    pools = defaultdict(list)
    for item in items:
        # What a machine may skip is sampled apart, so that no value rests on it alone.
        needs = next((name for name in ("gpu", "webgpu") if item.get_closest_marker(name)), None)
        pools[item.nodeid.partition("[")[0], needs].append(item)
    kept = set()
    for (test, needs), cases in pools.items():
        chosen = []
        for case in _covering(cases, random.Random(test)):
            if len(chosen) < _most(case, needs, runs_on_host=(test, None) in pools):
                chosen.append(case)
        kept.update(chosen)
    return kept


def _most(case, needs, runs_on_host):
    """A case is left out once the sample has this many of its test. A mark may be on the test or on one case."""
    marks = list(case.iter_markers("sample"))
    everywhere = [most for mark in marks for most in mark.args]
    on_host = [mark.kwargs["host"] for mark in marks if mark.kwargs and needs != "gpu"]
    if needs == "webgpu" and runs_on_host:
        # The software driver compiles slowly, and the host has run the other values.
        on_host = [0 if on_host else 1]
    return min(everywhere + on_host, default=math.inf)


def _covering(cases, rng):
    """Again and again, the case with the most values that are not yet covered."""
    left = {case: _values(case) for case in cases}
    seeds = list(dict.fromkeys(value for values in left.values() for value in values if value[0] == ("seed",)))
    spare = set(seeds[SEEDS:])
    # Shuffled, or else the first value of each parameter would meet all the values of the longest.
    left = {case: left[case] for case in rng.sample(cases, len(cases)) if not left[case] & spare}
    chosen, covered = [], set()
    while not chosen or any(values - covered for values in left.values()):
        chosen.append(max(left, key=lambda case: len(left[case] - covered)))
        covered |= left.pop(chosen[-1])
    return chosen


def _values(case):
    """A row of a table of several parameters counts as one value, since someone chose it as a whole."""
    params = dict(case.callspec.params) if hasattr(case, "callspec") else {}
    tables = [mark.args[0] for mark in case.iter_markers("parametrize")]
    tables = [tuple(names.replace(",", " ").split() if isinstance(names, str) else names) for names in tables]
    tables += [(name,) for name in params if not any(name in names for names in tables)]
    return {(names, tuple(_key(params[name]) for name in names)) for names in tables}


def _key(value):
    """Whether two equal literals are one object is up to Python, and `==` means something else to an array."""
    if isinstance(value, tuple):
        return tuple(map(_key, value))
    return repr(value) if isinstance(value, int | float | str | bytes) else id(value)
