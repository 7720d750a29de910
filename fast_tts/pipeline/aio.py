"""A producer's chunks for asyncio."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterable

from fast_tts.pipeline.producer import Producer
from fast_tts.results import Chunk


async def async_chunks(producer: Producer) -> AsyncGenerator[Chunk, None]:
    """As `Producer.chunks`. An async source of text is read by a task on the caller's event loop."""
    pieces = producer.request.pieces
    reading = (
        asyncio.create_task(producer.text.read_async(pieces)) if isinstance(pieces, AsyncIterable) else None
    )
    try:
        producer.start(None if reading else pieces)
        while (chunks := producer.unpack(await producer.queue.get_async())) is not None:
            for chunk in chunks:
                yield chunk
    finally:
        producer.cancel()
        if reading:
            reading.cancel()
