"""What the talker and the predictor hand each other, frame after frame."""

from typing import NamedTuple

import torch
from torch import Tensor


class FrameState(NamedTuple):
    """A row for each slot. A step leaves rows that are not `running` as it found them."""

    running: Tensor  # bool
    finite: Tensor  # bool: no NaN or infinity has reached the logits
    frames: Tensor  # frames made so far
    hidden: Tensor  # [slots, width], the talker's last output
    first_code: Tensor  # of the frame to come, or the stop token
    embedding: Tensor  # [slots, width], the sum over the latest frame's codes
    codes: Tensor  # [slots, max_seq_len, groups], a clone's reference and then the frames made
    reference_frames: Tensor

    @classmethod
    def allocate(cls, slots: int, max_seq_len: int, groups: int, like: Tensor) -> "FrameState":
        """`like` has the talker's width, its activations' dtype and its device."""

        def zeros(*shape: int, dtype: torch.dtype = torch.long) -> Tensor:
            return like.new_zeros((slots, *shape), dtype=dtype)

        return cls(
            running=zeros(dtype=torch.bool),
            finite=zeros(dtype=torch.bool),
            frames=zeros(),
            hidden=zeros(len(like), dtype=like.dtype),
            first_code=zeros(),
            embedding=zeros(len(like), dtype=like.dtype),
            codes=zeros(max_seq_len, groups),
            reference_frames=zeros(),
        )

    def view(self, rows: slice) -> "FrameState":
        return FrameState(*(tensor[rows] for tensor in self))

    def note_finite(self, scores: Tensor) -> None:
        self.finite.logical_and_(scores.isfinite().all(1) | ~self.running)
