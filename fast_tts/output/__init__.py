"""Chunks to the speakers and to files."""
