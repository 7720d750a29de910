"""Plugins for voice agent frameworks. They call a running `fast-tts serve`, and never import torch."""
