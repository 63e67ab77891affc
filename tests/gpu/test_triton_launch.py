"""How a compiled kernel is loaded and launched, with a stand-in for the GPU's driver."""

import importlib
import inspect
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
import torch

compiler = pytest.importorskip("triton.compiler.compiler")
REAL_SIGNATURE = inspect.signature(pytest.importorskip("triton.backends.nvidia.driver").CudaLauncher.__call__)
METADATA = "packed metadata"


class Driver:
    """Serves Triton's own CompiledKernel. A load takes time and releases the GIL, as a real one does."""

    def __init__(self):
        self.device, self.failures, self.loads, self.launches = 0, 0, [], []
        self.utils, self.has_known_signature = self, True

    def get_current_device(self):
        return self.device

    def get_current_target(self):
        return SimpleNamespace(warp_size=32)

    def launcher_cls(self, source, metadata):
        launches = self.launches

        class Run:
            def __call__(self, *args):
                _, x, y, z, stream, function, metadata, *rest = REAL_SIGNATURE.bind(self, *args).args
                assert metadata == METADATA
                launches.append(((x, y, z), stream, function, tuple(rest[3:])))  # after three for hooks

        if self.has_known_signature:
            Run.__call__.__signature__ = REAL_SIGNATURE
        return Run()

    def load_binary(self, name, binary, shared, device):
        time.sleep(0.02)
        if self.failures:
            self.failures -= 1
            raise RuntimeError("out of memory")
        self.loads.append(device)
        return None, f"function on {device}", 0, 0, 1024


def unloaded_kernel(variant):
    kernel = object.__new__(compiler.CompiledKernel)
    vars(kernel).update(
        dict.fromkeys(["module", "function", "_run", "src", "kernel", "name"]), packed_metadata=METADATA
    )
    kernel.launch_metadata = lambda *args: None
    vars(kernel).update(metadata=SimpleNamespace(shared=0, num_warps=1, warp_size=32), metadata_group={}, hash="")
    return kernel


@pytest.fixture
def driver(monkeypatch):
    driver = Driver()
    monkeypatch.setattr(compiler, "driver", SimpleNamespace(active=driver))
    monkeypatch.setattr(compiler, "max_shared_mem", lambda device: 0)
    monkeypatch.setattr("pygraphnlp.kernels._launch.current_device", driver.get_current_device)
    monkeypatch.setattr("pygraphnlp.kernels._launch.current_stream", lambda device: f"stream of {device}")
    return driver


@pytest.fixture
def launch(monkeypatch):
    launcher = importlib.import_module("pygraphnlp.kernels.topk")._keep_marked
    monkeypatch.setattr(launcher, "_loaded", {}, raising=False)
    monkeypatch.setattr(launcher, "compile", unloaded_kernel)
    return lambda: launcher.launch((), 7, 3, (1024, None, 5))


def expected(device):
    return (7, 1, 1), f"stream of {device}", f"function on {device}", (3, 1024, None, 5)


@pytest.mark.parametrize("has_known_signature", [True, False])
def test_the_grid_and_the_arguments_reach_tritons_launcher(driver, launch, monkeypatch, has_known_signature):
    """With a private launcher that it does not know, it goes by way of `kernel[grid](...)`."""
    driver.has_known_signature = has_known_signature
    launch()
    public_calls, public = [], compiler.CompiledKernel.__getitem__
    monkeypatch.setattr(compiler.CompiledKernel, "__getitem__", lambda *args: public_calls.append(1) or public(*args))
    launch()
    assert driver.launches == [expected(0)] * 2
    assert len(public_calls) == (not has_known_signature)


def test_a_grid_too_long_for_one_launch_is_cut(driver, monkeypatch):
    module = importlib.import_module("pygraphnlp.kernels._launch")
    launcher = importlib.import_module("pygraphnlp.kernels._tiles")._sum_rows
    monkeypatch.setattr(module, "MAX_PROGRAMS", 4)
    monkeypatch.setattr(launcher, "_loaded", {})
    monkeypatch.setattr(launcher, "compile", unloaded_kernel)
    arguments = torch.empty(1), None, 2, 3, 4
    launcher(9, *arguments)
    assert [(grid[0], given) for grid, _, _, given in driver.launches] == [
        (programs, (first, *arguments)) for programs, first in ((4, 0), (4, 4), (1, 8))
    ]


def test_threads_that_meet_a_new_kernel_wait_for_one_load(driver, launch):
    with ThreadPoolExecutor(4) as pool:
        for call in [pool.submit(launch) for _ in range(4)]:
            call.result()
    assert driver.launches == [expected(0)] * 4
    assert driver.loads == [0]


def test_a_failed_load_is_tried_again(driver, launch):
    driver.failures = 1
    with pytest.raises(RuntimeError, match="out of memory"):
        launch()
    launch()
    assert driver.launches == [expected(0)]


def test_each_device_has_its_own_load_and_stream(driver, launch):
    for driver.device in (0, 1, 0):
        launch()
    assert driver.launches == [expected(device) for device in (0, 1, 0)]
    assert driver.loads == [0, 1]
