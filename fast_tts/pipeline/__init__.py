"""Text in, chunks out: a request is split into segments, and each is generated and checked."""
