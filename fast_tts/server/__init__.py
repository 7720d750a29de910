"""HTTP and WebSocket, as a thin layer over `FastTTS`. Only `settings` works without the `server` extra."""
