"""Serialization of regressions: checkpoints, the archive that holds them, and older formats."""
