"""Rounding the sizes that passes and templates choose."""


def floor_power(number: int) -> int:
    """The greatest power of two that is at most `number`, and 1 for 0."""
    return 1 << max(number.bit_length() - 1, 0)


def ceil_power(number: int) -> int:
    """The least power of two that is at least `number`, which is positive."""
    return 1 << (number - 1).bit_length()


def is_power_of_two(number: int | None) -> bool:
    """None stands for a number that is not known."""
    return number is not None and number > 0 and number.bit_count() == 1


def round_up(size: int, step: int) -> int:
    """The least multiple of `step` that is at least `size`."""
    return -(-size // step) * step
