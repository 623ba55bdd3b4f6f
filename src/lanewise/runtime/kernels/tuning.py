"""`@lw.autotune`: a kernel that chooses among configs by timing them."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from lanewise import cache, hooks
from lanewise.backends import stored
from lanewise.backends.interface import Backend, View
from lanewise.backends.script import Script
from lanewise.errors import ArgumentError, CompileError, Error
from lanewise.ir.builder import as_workgroup_size
from lanewise.lang.captures import Captures
from lanewise.lang.portable import Portable, Recipe
from lanewise.locks import new_lock
from lanewise.runtime.call.arguments import Arguments
from lanewise.runtime.call.call import Call
from lanewise.runtime.call.dispatch import MISSED, DispatchCache
from lanewise.runtime.call.signature import constant
from lanewise.runtime.kernels.kernel import Kernel, Launchable, Size, SourceKernel, is_plain, kernel
from lanewise.runtime.kernels.trials import Trial, best_times, device_for
from lanewise.runtime.plan.builder import Planned
from lanewise.runtime.plan.steps import Plan
from lanewise.runtime.plan.streams import in_order

Config = Mapping[str, Any]
Configs = Iterable[Config] | Mapping[str, Iterable[Any]]
Extent = Size | Callable[[Config], Size] | None

_MOST_CONFIGS = 1000
_timing = new_lock()
"""One for all kernels, since two that were timed at once would disturb each other."""


def _give(number: int, script: Script, words: list[str], arrays: dict[int, str]) -> None:
    script.add(f"return {script.bind(number)}")


class _Request(NamedTuple):
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    grid: Extent
    groups: Extent
    workgroup_size: Size | None


class _Ranking(NamedTuple):
    numbers: list[int]
    """Of the configs, fastest first. The winner may not fit another size of its class."""
    captures: list[Captures]


class Autotuned(Launchable, Portable):
    """What `lw.autotune` returns. Launch it as a kernel, without the arguments that its configs give.

    Its public members are `best_config`, `configs` and `kernel`.

    >>> @lw.autotune({"workgroup_size": [32, 64]})
    ... def increment(x):
    ...     x[lw.global_id()] += 1
    >>> increment.configs
    ({'workgroup_size': 32}, {'workgroup_size': 64})
    >>> x = np.zeros(2)
    >>> increment.kernel(x, grid=2, workgroup_size=32)  # Without timing.
    >>> x
    array([1., 1.])
    """

    __name__: str

    def __init__(self, tuned: SourceKernel, configs: Sequence[Config]) -> None:
        functools.update_wrapper(self, tuned, updated=())
        self.kernel = tuned
        """The kernel itself, to launch with a config of your choice."""
        self.configs = tuple(map(dict, configs))
        self.best_config: Config | None = None
        """The config of the latest launch."""
        self._given = frozenset(name for config in configs for name in config)
        parameters = tuned._function.signature.parameters
        if unknown := sorted(self._given - {"workgroup_size", *tuned._signature.names}):
            raise ArgumentError(
                f"A config sets `{unknown[0]}`, which is not a parameter of `{self.__name__}`.",
                f"add `{unknown[0]}: lw.comptime` to its parameters.",
            )
        defaults = {
            name: parameter.default
            for name, parameter in parameters.items()
            if name in self._given and parameter.default is not parameter.empty
        }
        self._complete = [{"workgroup_size": _spelled(tuned), **defaults, **config} for config in configs]
        if lacking := [(name, each) for each in self._complete for name in sorted(self._given) if name not in each]:
            raise ArgumentError(
                f"The config {lacking[0][1]} lacks `{lacking[0][0]}`.", "set it in every config, or give it a default."
            )
        self._constants = [{k: v for k, v in each.items() if k != "workgroup_size"} for each in self._complete]
        self._rankings: dict[Hashable, _Ranking] = {}
        self._choices = DispatchCache()

    @property
    def _twin(self) -> Callable[..., Any]:
        return self.kernel._twin

    def _recipe(self) -> Recipe:
        return (self.kernel, self.configs), {}

    def __repr__(self) -> str:
        return f"<lanewise kernel {self.__name__}, tuned over {len(self.configs)} configs>"

    def __call__(
        self,
        /,
        *args: Any,
        grid: Extent = None,
        groups: Extent = None,
        workgroup_size: Size | None = None,
        backend: str | None = None,
        **kwargs: Any,
    ) -> None:
        """Run with the best config. `grid` or `groups` may be a function of the config."""
        if hooks.is_compiling():
            options = {"grid": grid, "groups": groups, "workgroup_size": workgroup_size, "backend": backend}
            hooks.compile(self, args, {**kwargs, **options})
            return
        if kwargs or workgroup_size is not None:
            self._refuse_tuned_names(kwargs, workgroup_size)
        values = self.kernel._bind(args, kwargs | self._constants[0])
        settings = callable(grid) or grid, callable(groups) or groups, workgroup_size, backend
        number = self._choices.call(values, settings)
        if number is MISSED:
            number = self._choose(_Request(args, kwargs, grid, groups, workgroup_size), backend, values, settings)
        config, self.best_config = self._complete[number], self.configs[number]
        if workgroup_size is not None:
            config = config | {"workgroup_size": workgroup_size}
        self.kernel(
            *args,
            grid=grid(config.copy()) if callable(grid) else grid,
            groups=groups(config.copy()) if callable(groups) else groups,
            backend=backend,
            **config,
            **kwargs,
        )

    def _refuse_tuned_names(self, kwargs: Mapping[str, Any], workgroup_size: Size | None) -> None:
        if both := self._given.intersection(kwargs if workgroup_size is None else [*kwargs, "workgroup_size"]):
            raise ArgumentError(
                f"`{min(both)}` was passed to `{self.__name__}`, but its configs set that.",
                f"leave it out, or launch `{self.__name__}.kernel`, which is not tuned.",
            )

    def _choose(self, call: _Request, backend_name: str | None, values: tuple[Any, ...], settings: Any) -> int:
        """The number of the config to run. If that is settled, calls like this one get a replay that gives it."""
        flat = Call(self.kernel._signature, values, None, backend_name)
        arguments, kinds, backend = flat.arguments, flat.kinds, flat.backend
        shapes = [value.shape for value in arguments.values if isinstance(value, View)]
        sizes = _size_class((shapes, *settings[:2]))
        key = backend.name, device_for(backend, arguments.device), kinds, sizes, repr(call.workgroup_size)
        if (found := self._remembered(key, call)) is None:
            with _timing:
                if (found := self._remembered(key, call)) is None:
                    found = self._rank(key, call, backend, arguments, sizes)
        number, ranking = found
        if ranking is not None and all(type(each) is bool or is_plain(each) for each in settings):
            self._choices.learn(
                flat, settings, functools.partial(_give, number), Planned(Plan((), {}, {}, (), None), ranking.captures)
            )
        return number

    def _remembered(self, key: Hashable, call: _Request) -> tuple[int, _Ranking | None] | None:
        ranking = self._rankings.get(key)
        if ranking is None or not all(each.unchanged() for each in ranking.captures):
            return None
        for number in ranking.numbers:
            trial = self._trial(number, call)
            if isinstance(trial, Trial) and 0 not in trial.grid:
                return number, ranking
        return None

    def _trial(self, number: int, call: _Request) -> Trial | Error:
        """A config's launch, or why there is none."""
        config = self._complete[number].copy()
        size = config["workgroup_size"] = call.workgroup_size or config["workgroup_size"]
        grid, groups = (each(config) if callable(each) else each for each in (call.grid, call.groups))
        try:
            values = self.kernel._bind(call.args, call.kwargs | self._constants[number])
            flat, specialization, invocations = self.kernel._prepare(values, grid, groups, size)
            return Trial(specialization, flat.arguments, invocations)
        except (ArgumentError, CompileError) as error:
            return error

    def _rank(
        self, key: Hashable, call: _Request, backend: Backend, arguments: Arguments, sizes: Hashable
    ) -> tuple[int, _Ranking | None]:
        """Rank the configs, from the disk cache or by timing. Where neither is possible, take the first that fits."""
        outcomes = {number: self._trial(number, call) for number in range(len(self.configs))}
        failures = {number: each for number, each in outcomes.items() if isinstance(each, Error)}
        fitting = {number: each for number, each in outcomes.items() if isinstance(each, Trial)}
        if not fitting:
            raise self._all_failed(failures)
        trials = {number: trial for number, trial in fitting.items() if 0 not in trial.grid}
        if not trials:
            return min(fitting), None
        numbers: list[int] | None = list(trials)
        if len(trials) > 1 and hasattr(backend, "stopwatch"):
            numbers = self._fastest_first(trials, backend, arguments, sizes, failures)
        if numbers is None:
            return min(trials), None
        ranking = self._rankings[key] = _Ranking(numbers, [trials[k].specialization.captures for k in numbers])
        return numbers[0], ranking

    def _fastest_first(
        self,
        trials: dict[int, Trial],
        backend: Any,
        arguments: Arguments,
        sizes: Hashable,
        failures: dict[int, Error],
    ) -> list[int] | None:
        device = device_for(backend, arguments.device)
        versions = [
            (number, stored.content(trial.specialization.program), _numbers_in(self._constants[number]))
            for number, trial in trials.items()
        ]
        key = cache.key_of("tuning", backend.name, backend.describe(), device, sizes, versions)
        if (entry := cache.load(key)) is not None:
            return list(entry.details)
        stream = arguments.stream if device == arguments.device else 0
        if (stopwatch := backend.stopwatch(device, stream)) is None:
            return None
        with in_order(arguments):
            times = best_times(trials, backend, stream, stopwatch, failures)
        if not times:
            raise self._all_failed(failures)
        numbers = sorted(times, key=times.__getitem__)
        cache.store(key, cache.Entry(numbers))
        return numbers

    def _all_failed(self, failures: dict[int, Error]) -> Error:
        number = min(failures)
        failures[number].add_note(f"No config of `{self.__name__}` works. This is the fault of {self.configs[number]}.")
        return failures[number]


def _spelled(tuned: SourceKernel) -> Size:
    """A kernel's own workgroup size, as a user would write it."""
    x, y, z = tuned._workgroup_size
    return (x, y, z) if z > 1 else (x, y) if y > 1 else x


def _numbers_in(constants: Config) -> list[tuple[str, Any]]:
    """Parameters that are not `lw.comptime` take these at run time, so the program does not show them."""
    return [(name, value) for name, value in constants.items() if hasattr(value, "__float__") or is_plain(value)]


def _size_class(sizes: Any) -> Hashable:
    """Each size as the exponent of the next power of two."""
    if isinstance(sizes, tuple | list):
        return tuple(map(_size_class, sizes))
    return (int(sizes) - 1).bit_length() if hasattr(sizes, "__index__") and sizes > 0 else None


def _listed(configs: Any) -> list[Config]:
    fix = 'pass a list such as [{"workgroup_size": 64}, {"workgroup_size": 256}], or a dict of lists.'
    if isinstance(configs, Mapping):
        for name, choices in configs.items():
            if not isinstance(choices, list | tuple | range):
                raise ArgumentError(f"The choices for `{name}` are {choices!r}, which is not a list.", fix)
        names = list(configs)
        configs = (dict(zip(names, each, strict=True)) for each in itertools.product(*configs.values()))
    elif not isinstance(configs, Iterable):
        raise ArgumentError(f"autotune was given a {type(configs).__name__}, and no configs.", fix)
    listed = list(itertools.islice(configs, _MOST_CONFIGS + 1))
    if not 1 <= len(listed) <= _MOST_CONFIGS:
        raise ArgumentError(f"autotune takes 1 to {_MOST_CONFIGS:,} configs.", fix)
    for config in listed:
        if not isinstance(config, Mapping) or not all(isinstance(name, str) for name in config):
            raise ArgumentError(f"The config {config!r} is not a dict of names and values.", fix)
        if "workgroup_size" in config:
            as_workgroup_size(config["workgroup_size"])
        for name, value in config.items():
            constant(name, value)
    return listed


def autotune(configs: Configs) -> Callable[[Kernel | Callable[..., Any]], Autotuned]:
    """Make a kernel choose its workgroup size and compile-time arguments by timing each of `configs`.

    `configs` is a list of dicts, or a dict of lists that stands for all their combinations. They are timed on copies
    of the written arrays, once for each device, set of argument types and size class.

    >>> @lw.autotune({"workgroup_size": [64, 256], "TILE": [1, 4]})
    ... @lw.kernel
    ... def increment(x, TILE: lw.comptime):
    ...     for k in lw.unroll(range(TILE)):
    ...         x[lw.global_id() * TILE + k] += 1
    >>> x = np.zeros(8)
    >>> increment(x, grid=lambda config: len(x) // config["TILE"])
    >>> x
    array([1., 1., 1., 1., 1., 1., 1., 1.])
    >>> increment.best_config in increment.configs
    True
    """
    listed = _listed(configs)

    def decorate(function: Kernel | Callable[..., Any]) -> Autotuned:
        tuned = function if isinstance(function, Kernel | Autotuned) else kernel(function)
        if not isinstance(tuned, SourceKernel):
            raise ArgumentError(f"{function!r} has nothing left to tune.", "put one @lw.autotune above a @lw.kernel.")
        return Autotuned(tuned, listed)

    return decorate
