"""The C header of an export, and the names in it."""

from __future__ import annotations

import ctypes
import re
import textwrap
import unicodedata
from collections.abc import Container, Sequence
from typing import NamedTuple

from lanewise.export.statuses import MESSAGES
from lanewise.ir import DType

_RESERVED = frozenset(
    """
    alignas alignof and and_eq asm auto bitand bitor bool break case catch char char8_t char16_t char32_t class
    co_await co_return co_yield compl concept const const_cast consteval constexpr constinit continue decltype default
    delete do double dynamic_cast else enum explicit export extern false float for friend goto if inline int long
    mutable namespace new noexcept not not_eq nullptr operator or or_eq private protected public register
    reinterpret_cast requires restrict return short signed sizeof static static_assert static_cast struct switch
    template this thread_local throw true try typedef typeid typename typeof typeof_unqual union unsigned using virtual
    void volatile wchar_t while xor xor_eq
    I assert complex errno imaginary i386 linux main noreturn offsetof std stderr stdin stdout unix
    fpclassify isfinite isnormal signbit
    """.split()
)
"""The keywords of C and C++, and the macros of their compilers and usual headers."""


class Parameter(NamedTuple):
    name: str
    type: str
    """As C spells it, up to the name."""
    about: str


def identifier(name: str, taken: Container[str] = ()) -> str:
    """The nearest name that C and C++ allow."""
    text = re.sub("[^A-Za-z0-9]+", "_", unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode())
    text = text.strip("_") or "unnamed"
    text = f"n{text}" if text[0].isdigit() else text
    may_be_macro = (text.isupper() and len(text) > 2) or text.endswith("_t") or text.lower().startswith("lanewise_")
    found, count = f"{text}_" if text in _RESERVED or may_be_macro else text, 1
    while found in taken:
        found, count = f"{text}_{count + 1}", count + 1
    return found


def function_name(name: str) -> str:
    """An export that was called `exp` or `free` would take the place of the C library's, for the whole program."""
    found = identifier(name)
    return f"{found}_" if hasattr(ctypes.CDLL("libm.so.6"), found) else found


def scalar_type(dtype: DType) -> str:
    """A float that C lacks is passed as its bits."""
    if dtype.kind == "b":
        return "bool"
    if dtype.is_float and not dtype.is_narrow:
        return "float" if dtype.bits == 32 else "double"
    return f"{'' if dtype.is_signed else 'u'}int{dtype.bits}_t"


def pointer_type(dtype: DType, is_written: bool) -> str:
    """Programs have types of their own for narrow floats and for complex numbers, and `void` takes any."""
    is_foreign = dtype.is_complex or (dtype.is_float and dtype.is_narrow)
    return f"{'' if is_written else 'const '}{'void' if is_foreign else scalar_type(dtype)} *"


def _comment(text: str) -> str:
    """Users' text can neither end it, nor splice lines."""
    return re.sub(r"\*(?=/)|/(?=\*)|\?(?=\?)", r"\g<0> ", ascii(text)[1:-1].replace("\\'", "'"))


def header(name: str, parameters: Sequence[Parameter], notes: Sequence[str]) -> str:
    about = [line for note in notes for line in (*textwrap.wrap(_comment(note), 110), "")]
    width = max((len(each.name) for each in parameters), default=0)
    about += [f"{each.name:{width}}  {_comment(each.about)}" for each in parameters]
    declared = [f"{each.type}{'' if each.type.endswith('*') else ' '}{each.name}" for each in parameters]
    listed = ", ".join(declared) if len(", ".join(declared)) < 90 else "\n    " + ",\n    ".join(declared)
    lines = [
        "/* Written by Lanewise. Export the function again to change it. */",
        f"#ifndef LW_EXPORT_{name}_H",
        f"#define LW_EXPORT_{name}_H",
        "\n#include <stdbool.h>\n#include <stdint.h>\n",
        "#ifndef LW_STATUSES_1\n#define LW_STATUSES_1",
        *(f"#define LANEWISE_{status.name} {status.value} /* {text} */" for status, text in MESSAGES.items()),
        "\nstatic inline const char *lanewise_message(int lanewise_status) {\n    switch (lanewise_status) {",
        *(f'    case LANEWISE_{status.name}: return "{text}";' for status, text in MESSAGES.items()),
        '    default: return "an unknown status";\n    }\n}\n#endif\n',
        '#ifdef __cplusplus\nextern "C" {\n#endif\n',
        "/*",
        *(f" * {line}".rstrip() for line in about),
        " */",
        f"int {name}({listed or 'void'});",
        "\n#ifdef __cplusplus\n}\n#endif\n#endif\n",
    ]
    return "\n".join(lines)
