"""Write the table of functions in docs/numpy.md from their registry: `python tools/numpy_reference.py`."""

from collections import defaultdict
from pathlib import Path

from lanewise.numpy_api import functions

PAGE = Path(__file__).parents[1] / "docs" / "numpy.md"
START, END = "<!-- tools/numpy_reference.py writes this table. -->\n", "<!-- The table ends here. -->\n"
_OF_SOME_RELEASES = {"trapz"}


def table() -> str:
    families, methods = defaultdict(list), defaultdict(list)
    for entry in functions.entries().values():
        owner, _, method = entry.name.rpartition(".")
        if owner and method in ("outer", "reduce", "accumulate", "at"):
            methods[method].append(owner)
        elif entry.name not in _OF_SOME_RELEASES:
            families[entry.family].append(entry.name)
    rows = {family: listed(names) for family, names in sorted(families.items())}
    rows |= {f"A ufunc's `.{method}`": listed(methods[method]) for method in ("reduce", "accumulate", "at")}
    rows["A ufunc's `.outer`"] = "Every ufunc of two operands"
    return "| Family | Functions |\n|---|---|\n" + "".join(f"| {name} | {text} |\n" for name, text in rows.items())


def listed(names: list[str]) -> str:
    return ", ".join(f"`{name}`" for name in sorted(set(names), key=lambda name: ("." in name, name)))


def render() -> str:
    before, _, rest = PAGE.read_text("utf-8").partition(START)
    return f"{before}{START}\n{table()}\n{END}{rest.partition(END)[2]}"


if __name__ == "__main__":
    PAGE.write_text(render(), "utf-8")
