"""How a compiled kernel is loaded and launched, with a stand-in for the GPU's driver."""

import importlib
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
import torch

compiler = pytest.importorskip("triton.compiler.compiler")


class Driver:
    """Serves Triton's own CompiledKernel. A load takes time and releases the GIL, as a real one does."""

    def __init__(self):
        self.device, self.failures, self.loads, self.launches = 0, 0, [], []
        self.utils = self

    def get_current_device(self):
        return self.device

    def get_current_target(self):
        return SimpleNamespace(warp_size=32)

    def launcher_cls(self, source, metadata):
        return lambda x, y, z, stream, function, *rest: self.launches.append((stream, function))

    def load_binary(self, name, binary, shared, device):
        time.sleep(0.02)
        if self.failures:
            self.failures -= 1
            raise RuntimeError("out of memory")
        self.loads.append(device)
        return None, f"function on {device}", 0, 0, 1024


def unloaded_kernel(variant):
    kernel = object.__new__(compiler.CompiledKernel)
    vars(kernel).update(dict.fromkeys(["module", "function", "_run", "src", "kernel", "name", "packed_metadata"]))
    vars(kernel).update(metadata=SimpleNamespace(shared=0, num_warps=1, warp_size=32), metadata_group={}, hash="")
    return kernel


@pytest.fixture
def driver(monkeypatch):
    driver = Driver()
    monkeypatch.setattr(compiler, "driver", SimpleNamespace(active=driver))
    monkeypatch.setattr(compiler, "max_shared_mem", lambda device: 0)
    monkeypatch.setattr(torch._C, "_cuda_getDevice", driver.get_current_device, raising=False)
    monkeypatch.setattr(torch._C, "_cuda_getCurrentRawStream", lambda device: f"stream of {device}", raising=False)
    return driver


@pytest.fixture
def launch(monkeypatch):
    launcher = importlib.import_module("pygraphnlp.kernels.topk")._keep_marked
    monkeypatch.setattr(launcher, "_loaded", {}, raising=False)
    monkeypatch.setattr(launcher, "compile", unloaded_kernel)
    return lambda: type(launcher).launch(launcher, (), 1, 0, ())


def test_threads_that_meet_a_new_kernel_wait_for_one_load(driver, launch):
    with ThreadPoolExecutor(4) as pool:
        for call in [pool.submit(launch) for _ in range(4)]:
            call.result()
    assert driver.launches == [("stream of 0", "function on 0")] * 4
    assert driver.loads == [0]


def test_a_failed_load_is_tried_again(driver, launch):
    driver.failures = 1
    with pytest.raises(RuntimeError, match="out of memory"):
        launch()
    launch()
    assert driver.launches == [("stream of 0", "function on 0")]


def test_each_device_has_its_own_load_and_stream(driver, launch):
    for driver.device in (0, 1, 0):
        launch()
    assert driver.launches == [(f"stream of {device}", f"function on {device}") for device in (0, 1, 0)]
    assert driver.loads == [0, 1]
