"""Preset, cloned and designed voices."""
