"""Time, peak memory and the hardware's ceilings."""

import ctypes
import gc
import platform
import re
import statistics
import time
from dataclasses import dataclass, field
from pathlib import Path

import torch

from .case import Call, Case

LONG_CALL = 0.1  # seconds
SAMPLES_A_TURN = 5


def _seconds(call: Call, repeats: int, device: str) -> float:
    """Wall-clock time a call, so the host's share counts on a GPU too."""
    synchronize = torch.get_device_module(device).synchronize
    synchronize()
    start = time.perf_counter()
    for _ in range(repeats):
        call()
    synchronize()
    return (time.perf_counter() - start) / repeats


def _take_turn(call: Call, usual: float, length: float, device: str) -> list[float]:
    """Several samples, as a virtual machine may pause for milliseconds soon after a peer has freed much memory."""
    if usual > LONG_CALL:
        return [_seconds(call, 1, device)]
    call()  # untimed: it pays for the sleeping threads and trimmed heap that the last turn left
    count = SAMPLES_A_TURN if usual < LONG_CALL / 20 else 1
    return [_seconds(call, max(1, int(length / count / usual)), device) for _ in range(count)]


def interleaved_times(calls: dict[str, Call], device: str, budget: float) -> dict[str, float]:
    """Each call's median over rounds in which all take turns, so that noise falls on all alike."""
    turn = budget / len(calls) / 12
    fastest = {name: _seconds(call, 1, device) for name, call in calls.items()}
    samples: dict[str, list[float]] = {name: [] for name in calls}
    deadline, rounds = time.perf_counter() + budget, 0
    # Another process can stall OpenMP for several turns, which the median must outvote.
    least_rounds = 5 if max(fastest.values()) > LONG_CALL / 10 else 9
    while rounds < least_rounds or time.perf_counter() < deadline:
        for name, call in calls.items():
            samples[name] += _take_turn(call, fastest[name], turn, device)
            fastest[name] = min(samples[name])
        rounds += 1
    return {name: statistics.median(times) for name, times in samples.items()}


def _resident_bytes(name: str) -> int:
    return 1024 * int(re.findall(rf"{name}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def peak_bytes(call: Call, device: str) -> int | None:
    """The most memory that one call adds. On the CPU this is resident memory, so kernels' own scratch counts."""
    if device == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        call()
        return torch.cuda.max_memory_allocated() - before
    if platform.libc_ver()[0] != "glibc":
        return None
    ctypes.CDLL(None).malloc_trim(0)
    try:
        Path("/proc/self/clear_refs").write_text("5")  # resets the high-water mark
    except OSError:
        return None
    before = _resident_bytes("VmRSS")
    call()
    return max(0, _resident_bytes("VmHWM") - before)


def _best_rate(call: Call, amount: float, device: str) -> float:
    return amount / min(_seconds(call, 3, device) for _ in range(5))


def copy_rate(total_bytes: float, device: str) -> float:
    """Bytes read and written a second, in a copy that moves `total_bytes` in all."""
    source = torch.rand(max(1, int(total_bytes) // 8), device=device)
    target = torch.empty_like(source)
    return _best_rate(lambda: target.copy_(source), 2 * source.nbytes, device)


@dataclass(frozen=True)
class Ceilings:
    device: str
    flops: float  # float32, a second
    bandwidth: float  # bytes a second

    @classmethod
    def measure(cls, device: str) -> "Ceilings":
        size = 8192 if device == "cuda" else 1024
        a, b = torch.randn(2, size, size, device=device)
        products: list[Call] = [lambda: a @ b]
        if device == "cpu":  # a 1×1 convolution reaches oneDNN, which is faster than MKL on some processors
            products.append(lambda: torch.conv2d(a[None, :, None].permute(0, 3, 1, 2), b[:, :, None, None]))
        flops = max(_best_rate(product, 2 * size**3, device) for product in products)
        return cls(device, flops, copy_rate(2**32 if device == "cuda" else 2**28, device))

    def floor(self, case: Case) -> float:
        """The least time that the case could take. Data that fits a cache is held to the cache's speed."""
        bandwidth = max(self.bandwidth, copy_rate(min(case.bytes, 2**26), self.device))
        return max(case.flops / self.flops, case.bytes / bandwidth)


@dataclass(frozen=True)
class Result:
    family: str
    work: str
    shape: str
    seconds: dict[str, float]  # "ours" first, then each peer
    peak_bytes: dict[str, int | None]
    ceiling_share: float
    condition: str = ""  # in the wide sweep
    floors: dict[str, float] = field(default_factory=dict)

    @property
    def best_peer(self) -> str:
        return min(list(self.seconds)[1:], key=self.seconds.__getitem__)

    @property
    def speedup(self) -> float:
        return self.seconds[self.best_peer] / self.seconds["ours"]

    def speedup_over(self, peer: str) -> float | None:
        return self.seconds[peer] / self.seconds["ours"] if peer in self.seconds else None


def _check(case: Case) -> None:
    ours = case.ours()
    for name, peer in case.peers.items():
        try:
            case.check(ours, peer())
        except AssertionError as error:
            raise AssertionError(f"{case.work}, {case.shape}: ours and {name} disagree: {error}") from error


def measure(family: str, case: Case, ceilings: Ceilings, budget: float) -> Result:
    calls = {"ours": case.ours, **case.peers}
    # Set once, as switching autograd for each call would take as long as a small call does.
    with torch.set_grad_enabled(case.with_gradient):
        _check(case)
        gc.disable()
        try:
            seconds = interleaved_times(calls | case.floors, ceilings.device, budget)
            peaks = {name: peak_bytes(call, ceilings.device) for name, call in calls.items()}
        finally:
            gc.enable()
    floors = {name: seconds.pop(name) for name in case.floors}
    return Result(family, case.work, case.shape, seconds, peaks, ceilings.floor(case) / seconds["ours"], floors=floors)
