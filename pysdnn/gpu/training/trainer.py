"""The GPU's side of `training.backends.Trainer`."""

from typing import Any

from pysdnn.arrays import Compressed, Floats
from pysdnn.gpu.device import open_device
from pysdnn.gpu.discovery import Gpu
from pysdnn.gpu.driver import Graph
from pysdnn.gpu.training.lessons import Slot
from pysdnn.gpu.training.memory import Memory
from pysdnn.gpu.training.step import StepKernels


class GpuTrainer:
    """Replays one graph a step. The host only gathers the next lesson meanwhile."""

    def __init__(self, gpu: Gpu, model: Any, objective: Any, batch_size: int) -> None:
        self._device, self._model = open_device(gpu), model
        with self._device.context:
            self._working, self._copying = self._device.new_stream(), self._device.new_stream()
            self._memory = Memory(self._device, self._working, model, objective, batch_size)
            self._slots = [Slot(self._device), Slot(self._device)]
        self._kernels = StepKernels(self._device, model, self._memory)
        self._graphs: dict[int, Graph] = {}  # by the samples in a step
        self._scores: list[Floats] = []

    def submit(self, lesson: Any) -> None:
        """Enqueue a lesson's steps, after waiting for the lesson before the last."""
        with self._device.context:
            self._slots.reverse()
            slot = self._slots[-1]
            self._scores += slot.finish()
            records = slot.upload(lesson, self._copying, self._working)
            shrink = self._kernels.shrink()
            for record, (samples, _, _, shrinkage) in zip(
                records, lesson.steps.tolist(), strict=True
            ):
                self._kernels.begin(record).launch(self._working)
                self._graph(samples, isinstance(lesson.x, Compressed)).launch(self._working)
                for launch in shrink if shrinkage > 0 else ():
                    launch.launch(self._working)
            slot.download(self._working)

    def collect(self) -> list[Floats]:
        """Wait, and return the scores of each lesson that has not been collected."""
        with self._device.context:
            for slot in self._slots:
                self._scores += slot.finish()
        scores, self._scores = self._scores, []
        return scores

    def read_back(self) -> None:
        """Copy the parameters and the optimiser's state to the model."""
        values = self._model.values
        with self._device.context:
            try:
                self._working.download(values.ctypes.data, self._memory.rows[0], values.nbytes)
            finally:
                self._working.synchronise()

    def close(self) -> None:
        """Wait for the work that still uses this trainer's memory."""
        with self._device.context:
            self._copying.synchronise()
            self._working.synchronise()

    def _graph(self, samples: int, sparse: bool) -> Graph:
        if samples not in self._graphs:
            launches = self._kernels.in_order(samples, sparse)
            self._graphs[samples] = Graph(self._device.context, launches)
        return self._graphs[samples]
