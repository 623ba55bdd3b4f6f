"""Rounding the sizes that passes and templates choose."""


def floor_power(number: int) -> int:
    """The greatest power of two that is at most `number`, and 1 for 0."""
    return 1 << max(number.bit_length() - 1, 0)


def ceil_power(number: int) -> int:
    """The least power of two that is at least `number`, which is positive."""
    return 1 << (number - 1).bit_length()
