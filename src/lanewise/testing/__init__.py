"""Conformance: tests an op against what its registry entry declares."""

from lanewise.testing.conformance import Failure, Report, conform

__all__ = ["Failure", "Report", "conform"]
