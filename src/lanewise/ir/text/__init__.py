"""A program as text, one statement a line.

    lanewise-ir 1
    kernel scale workgroup_size (64, 1, 1)
    buffer @x: f32 ndim 1 read_write
    scalar @a: f32
    shared @tile: f32 shape (8, 8) zeroed

    %0: index = global_id[0]
    %1: index = extent[0] @x
    %2: bool = lt %0, %1
    region "example.scale" > inner
    if %2 {
      %3: f32 = const 0.1
      store @x %0, %3
    } else {
    }

An instruction is `%value: type = op[attribute] @name operands`, less the parts that it lacks. Braces delimit
blocks, and indentation means nothing. `lanewise.ir` says what each instruction does.

A name is an ASCII identifier or a JSON string. Where declarations share a name, the later ones are `@name.2`,
`@name.3` and so on. A `region` line gives the regions, outermost first, of the instructions up to the next
such line, whatever their blocks. A float is the shortest decimal that gives its bits when read as f64 and
rounded to its type, or `inf`, `-inf` or `nan(bits)`. Source positions are left out.
"""

from lanewise.ir.text.writer import HEADER, dumps

__all__ = ["HEADER", "dumps"]
