"""The reader's diagnostic codes. They are stable: add to the table, and rename nothing."""

CODES: dict[str, str] = {
    "text-too-large": "IR text is longer than the limit.",
    "text-encoding": "IR text has bytes that are not UTF-8, UTF-16 or UTF-32.",
    "text-header": "The text does not begin with `lanewise-ir` and a version.",
    "text-version": "The text is in a newer format than this release reads.",
    "text-syntax": "A line of IR text is not a statement, or stands where that statement cannot.",
    "text-literal": "A number or a string is badly written, or does not fit its type.",
    "text-name": "A name in IR text is used before it is defined, or is defined twice.",
    "text-truncated": "IR text stops before its `end` line.",
}
