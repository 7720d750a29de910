"""A producer's chunks for asyncio, and asyncio's text for a producer."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue

from fast_tts.pipeline.producer import Producer
from fast_tts.results import Chunk


class AsyncPieces:
    """One task on the caller's loop reads the source, and the producer's side iterates over what it read."""

    def __init__(self, source: AsyncIterable[str | None]) -> None:
        self._source = source
        self._queue: SimpleQueue[str | Exception | None] = SimpleQueue()

    async def read(self) -> None:
        try:
            async for piece in self._source:
                self._queue.put("" if piece is None else piece)
        except Exception as error:
            self._queue.put(error)
        finally:
            self._queue.put(None)

    def __iter__(self) -> Iterator[str]:
        while (piece := self._queue.get()) is not None:
            if isinstance(piece, Exception):
                raise piece
            yield piece


async def chunks_of(producer: Producer, pieces: AsyncPieces | None) -> AsyncGenerator[Chunk, None]:
    loop, chunks = asyncio.get_running_loop(), producer.chunks()
    reading = loop.create_task(pieces.read()) if pieces else None
    # Its own thread: the loop's few would all be taken by a handful of streams.
    thread = ThreadPoolExecutor(1, "fast-tts-async")
    try:
        while chunk := await loop.run_in_executor(thread, lambda: next(chunks, None)):
            yield chunk
    finally:
        producer.cancel()
        if reading:
            reading.cancel()
        thread.shutdown(wait=False)
