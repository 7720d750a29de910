"""Speaks through a running `fast-tts serve`, in place of a loaded model. It never imports torch."""
