"""Scans, counts, compaction, indexing and matrix products."""
