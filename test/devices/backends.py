"""What a device test needs from its accelerator, given by the simulator and by a real GPU."""

import contextlib

import producers
import simulator
import torch

import torch_dlpack_ext as tde

EXT_DEV = 12
POISON = 0x5A


def call_the_package():
    """Any call releases the sources whose copies have run."""
    tde.tensor([0])


class Backend:
    def __init__(self):
        self._side_streams = {}

    def device(self, index=0):
        return torch.device(self.type, index)

    def side_stream(self, index):
        """A stream that no test holds back."""
        if index not in self._side_streams:
            self._side_streams[index] = self.new_stream(index)
        return self._side_streams[index]

    def dlpack_handle(self, stream):
        """The `stream` argument of `__dlpack__` that means this stream."""
        return self.handle(stream) or self.default_in_dlpack

    def stream_for(self, handle, index):
        """The inverse of `dlpack_handle`."""
        if handle in (None, self.default_in_dlpack):
            return self.module.default_stream(index)
        return self.module.ExternalStream(handle, index)

    @contextlib.contextmanager
    def never_waiting(self):
        """Holds the current stream back, and requires that it is still held after the block."""
        stream = self.module.current_stream()
        self.hold(stream)
        yield
        assert not stream.query(), "the host waited for the stream"


class Simulator(Backend):
    type = "sim"
    module = simulator
    dlpack_type = EXT_DEV
    default_in_dlpack = 1
    new_stream = staticmethod(simulator.new_stream)
    hold = staticmethod(simulator.hold)
    drain = staticmethod(simulator.drain)
    poison = staticmethod(simulator.poison)

    def handle(self, stream):
        return stream.sim_stream

    @contextlib.contextmanager
    def never_waiting(self):
        with simulator.counting() as counts, super().never_waiting():
            yield
        assert counts.host_waits == 0

    @contextlib.contextmanager
    def graph(self, stream):
        """Captures the block's work on `stream`, and runs it once."""
        with stream, simulator.capturing():
            yield
        self.drain()


class Cuda(Backend):
    type = "cuda"
    module = torch.cuda
    dlpack_type = producers.ROCM if torch.version.hip else producers.CUDA
    default_in_dlpack = 0 if torch.version.hip else 1
    BUSY_CYCLES = 200_000_000  # About a tenth of a second.

    def new_stream(self, index=None):
        return torch.cuda.Stream(index)

    def handle(self, stream):
        return stream.cuda_stream

    def hold(self, stream):
        with stream:
            torch.cuda._sleep(self.BUSY_CYCLES)

    def drain(self, *streams):
        for stream in streams:
            stream.synchronize()
        if not streams:
            for index in range(torch.cuda.device_count()):
                torch.cuda.synchronize(index)

    def poison(self, tensor):
        with self.side_stream(tensor.device.index) as stream:
            tensor.fill_(POISON)
        stream.synchronize()

    @contextlib.contextmanager
    def graph(self, stream):
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=stream):
            yield
        graph.replay()
        self.drain()
