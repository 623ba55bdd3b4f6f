"""The ops on bytes: matching, checksums, decoders and text."""
