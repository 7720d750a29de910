"""CUDA graphs on a CPU: fixed operations on fixed memory, replayed without running any Python of the step."""

from contextlib import ExitStack, nullcontext
from types import SimpleNamespace
from unittest.mock import Mock

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map_only

from fast_tts._patch.kernels import Kernels
from fast_tts._patch.model.transfer import Download
from fast_tts._patch.runtime import graphs, runner

aten = torch.ops.aten
_SYNCING_TAGS = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


class NotCapturable(RuntimeError):
    pass


class _NoHostReads(TorchFunctionMode):
    def __torch_function__(self, func, types, args=(), kwargs=None):
        if getattr(func, "__name__", "") in ("tolist", "numpy", "cpu", "__array__"):
            raise NotCapturable(f"{func.__name__} reads the device")
        return func(*args, **kwargs or {})


class _Recorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls, self.overwritten = [], []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        with self:
            parts = func.decompose(*args, **kwargs)
        if parts is not NotImplemented:
            return parts
        if func.overloadpacket in (aten.index, aten.index_put, aten.index_put_):
            refused = any(index is not None and index.dtype == torch.bool for index in args[1])
        else:
            refused = _SYNCING_TAGS & set(func.tags) or func is aten.lift_fresh.default
        if refused or (torch.Tag.nondeterministic_seeded in func.tags and "attention" not in str(func)):
            raise NotCapturable(f"{func} needs the host")

        named = dict(zip((argument.name for argument in func._schema.arguments), args, strict=False)) | kwargs
        written = [named[a.name] for a in func._schema.arguments if a.alias_info and a.alias_info.is_write]
        self.overwritten += [(tensor.detach(), tensor.clone()) for tensor in written]
        frozen = tree_map_only(torch.Tensor, torch.Tensor.detach, (args, kwargs))
        result = func(*args, **kwargs)
        if not func.is_view and func is not aten._unsafe_view.default:
            outputs = [] if written else [tensor.detach() for tensor in tree_leaves(result)]
            self.calls.append((func, *frozen, outputs))
        return result


class RecordedGraph:
    """Stands in for `torch.cuda.CUDAGraph`."""

    replays = 0
    recorder = None  # While one is capturing.

    def capture_begin(self, pool=None, capture_error_mode="global"):
        self._modes = ExitStack()
        self._modes.enter_context(_NoHostReads())
        self._recorder = RecordedGraph.recorder = self._modes.enter_context(_Recorder())

    def capture_end(self):
        self._modes.close()
        RecordedGraph.recorder = None
        while self._recorder.overwritten:  # A real capture executes nothing.
            tensor, before = self._recorder.overwritten.pop()
            tensor.copy_(before)

    def replay(self):
        RecordedGraph.replays += 1
        for func, args, kwargs, outputs in self._recorder.calls:
            for output, fresh in zip(outputs, tree_leaves(func(*args, **kwargs)), strict=False):
                output.copy_(fresh)


def recorded(launch):
    """A launcher of Triton kernels whose launches go into the graph that is being captured."""

    def record_and_launch(*arguments, **options):
        with _disable_current_modes(), torch._C.DisableTorchFunction():
            if recorder := RecordedGraph.recorder:
                arguments = tree_map_only(torch.Tensor, torch.Tensor.detach, arguments)
                tensors = [x for x in arguments if isinstance(x, torch.Tensor) and all(x.stride())]
                recorder.overwritten += [(tensor, tensor.clone()) for tensor in tensors]
                recorder.calls.append((launch, arguments, options, []))
            launch(*arguments, **options)

    return record_and_launch


def pretend_card(monkeypatch, name="90"):
    """Describe any device as a GPU of this capability, or as the AMD card of this name, such as "gfx1100"."""
    is_amd = name.startswith("gfx")
    capability = (int(name[3:-2]), int(name[-2])) if is_amd else divmod(int(name), 10)
    properties = SimpleNamespace(multi_processor_count=132, gcnArchName=f"{name}:xnack-")
    monkeypatch.setattr(torch.version, "hip", "6.4.43482" if is_amd else None)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: capability)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda device: properties)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda device: "Pretend GPU")
    monkeypatch.setattr(graphs, "can_capture", lambda device: True)


def pretend_cuda(monkeypatch, card="90"):
    """Send CPU models down the GPU's path. Only `torch.cuda` itself is replaced."""
    cuda = Mock(device=Mock(return_value=nullcontext()), stream=Mock(return_value=nullcontext()))
    for name in ("device", "stream", "Stream", "current_stream", "graph_pool_handle", "empty_cache"):
        monkeypatch.setattr(torch.cuda, name, getattr(cuda, name))
    pretend_card(monkeypatch, card)
    monkeypatch.setattr(torch.cuda, "CUDAGraph", RecordedGraph)
    monkeypatch.setattr(Download, "is_ready", lambda download: False)  # A card is behind the host.
    monkeypatch.setattr(runner, "kernels_for", lambda *_: Kernels())
    return cuda
