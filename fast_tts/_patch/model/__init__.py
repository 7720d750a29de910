"""Tensor code only: our own forward pass over qwen-tts's weights."""
