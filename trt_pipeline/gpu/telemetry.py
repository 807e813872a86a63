"""The GPU's clocks, temperature, throttling and other users, from NVML."""

from __future__ import annotations

import statistics
from collections import defaultdict
from contextlib import suppress
from importlib import import_module
from typing import Any

from trt_pipeline.gpu.driver import INSTALL_HINT, Cuda
from trt_pipeline.records.bench import Span, Telemetry

#: By the bit in NVML's mask. Being idle, or set to fixed clocks on purpose, is not throttling.
_THROTTLING = {
    0x04: "power cap",
    0x08: "hardware slowdown",
    0x10: "sync boost",
    0x20: "software thermal slowdown",
    0x40: "hardware thermal slowdown",
    0x80: "power brake",
}


class Monitor:
    """Gathers readings. Where NVML is absent it gathers nothing, and `unavailable` says why."""

    def __init__(self, cuda: Cuda) -> None:
        self.unavailable = ""
        self._nvml: Any = None
        self._readings: dict[str, list[float]] = defaultdict(list)
        self._reasons = 0
        self._others: list[int] = []
        try:
            nvml = import_module("pynvml")
        except ImportError:
            self.unavailable = f"nvidia-ml-py is not installed. {INSTALL_HINT}"
            return
        try:
            nvml.nvmlInit()
            self._nvml = nvml
            # By bus, because NVML numbers the GPUs in its own order and ignores CUDA_VISIBLE_DEVICES.
            self._device = nvml.nvmlDeviceGetHandleByPciBusId(cuda.device.pci_bus_id())
        except nvml.NVMLError as error:
            self.unavailable = f'NVML says "{error}"'

    def read(self) -> None:
        if self.unavailable:
            return
        nvml = self._nvml
        milliwatts = self._ask(["nvmlDeviceGetPowerUsage"])
        for name, value in {
            "sm_clock_mhz": self._ask(["nvmlDeviceGetClockInfo"], nvml.NVML_CLOCK_SM),
            "memory_clock_mhz": self._ask(["nvmlDeviceGetClockInfo"], nvml.NVML_CLOCK_MEM),
            "temperature_celsius": self._ask(
                ["nvmlDeviceGetTemperatureV", "nvmlDeviceGetTemperature"], nvml.NVML_TEMPERATURE_GPU
            ),
            "power_watts": None if milliwatts is None else milliwatts / 1000,
        }.items():
            if value is not None:
                self._readings[name].append(value)
        reasons = self._ask(["nvmlDeviceGetCurrentClocksEventReasons", "nvmlDeviceGetCurrentClocksThrottleReasons"])
        self._reasons |= reasons or 0
        computing = self._ask(["nvmlDeviceGetComputeRunningProcesses"])
        drawing = self._ask(["nvmlDeviceGetGraphicsRunningProcesses"]) or []
        # One of them is this process, though in a container not under the number that it knows itself by.
        if computing:
            self._others.append(max(len({process.pid for process in (*computing, *drawing)}), len(computing)) - 1)

    def summary(self) -> Telemetry | None:
        if self.unavailable:
            return None
        driver = None
        with suppress(self._nvml.NVMLError):
            driver = self._nvml.nvmlSystemGetDriverVersion()
        spans: dict[str, Any] = {
            name: Span(min=min(values), median=statistics.median(values), max=max(values))
            for name, values in self._readings.items()
        }
        throttling = [reason for bit, reason in _THROTTLING.items() if self._reasons & bit]
        return Telemetry(driver=driver, throttling=throttling, other_processes=max(self._others, default=None), **spans)

    def close(self) -> None:
        if self._nvml:
            with suppress(self._nvml.NVMLError):
                self._nvml.nvmlShutdown()

    def _ask(self, functions: list[str], *arguments: int) -> Any:
        """The answer of the first of `functions` that this package, driver and GPU have."""
        for name in functions:
            if function := getattr(self._nvml, name, None):
                with suppress(self._nvml.NVMLError):
                    return function(self._device, *arguments)
        return None
