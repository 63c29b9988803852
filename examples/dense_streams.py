"""A small dense network with a kernel of its own, whose pieces pysdnn spreads over streams."""

import ctypes
from pathlib import Path
from typing import Any

import numpy as np
from cuda.bindings import driver, nvrtc

import pysdnn

WIDTH, LAYERS, PIECES, SAMPLES_A_PIECE = 64, 3, 16, 4


def check(result: tuple[Any, ...]) -> Any:
    """Return a CUDA call's value, or raise its error."""
    if result[0] != 0:
        raise RuntimeError(result[0].name)
    return result[-1]


def load_kernel(device: Any) -> Any:
    """Compile dense_layer.cu for the device."""
    kinds = driver.CUdevice_attribute
    major = check(
        driver.cuDeviceGetAttribute(kinds.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device)
    )
    minor = check(
        driver.cuDeviceGetAttribute(kinds.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device)
    )
    source = Path(__file__).with_name("dense_layer.cu").read_bytes()
    program = check(nvrtc.nvrtcCreateProgram(source, b"dense_layer.cu", 0, [], []))
    check(nvrtc.nvrtcCompileProgram(program, 1, [b"-arch=sm_%d%d" % (major, minor)]))
    cubin = bytearray(check(nvrtc.nvrtcGetCUBINSize(program)))
    check(nvrtc.nvrtcGetCUBIN(program, cubin))
    return check(
        driver.cuModuleGetFunction(check(driver.cuModuleLoadData(bytes(cubin))), b"dense_layer")
    )


def main() -> None:
    """Run the network, check it against NumPy, and print the plan."""
    check(driver.cuInit(0))
    device = check(driver.cuDeviceGet(0))
    check(driver.cuCtxPushCurrent(check(driver.cuDevicePrimaryCtxRetain(device))))
    kernel, rng = load_kernel(device), np.random.default_rng(0)
    weights = np.float32(rng.standard_normal((LAYERS, WIDTH, WIDTH)) / 6)
    values = np.float32(rng.random((LAYERS + 1, PIECES, SAMPLES_A_PIECE, WIDTH)))
    weights_at, values_at = (int(check(driver.cuMemAlloc(a.nbytes))) for a in (weights, values))
    for array, address in ((weights, weights_at), (values, values_at)):
        check(driver.cuMemcpyHtoDAsync(address, array.ctypes.data, array.nbytes, 0))

    def launch(piece: int, stream: int) -> None:
        for layer in range(LAYERS):
            x = values_at + layer * values[0].nbytes + piece * values[0, 0].nbytes
            arguments = x, weights_at + layer * weights[0].nbytes, x + values[0].nbytes, WIDTH
            types = (*[ctypes.c_void_p] * 3, ctypes.c_int)
            shape = SAMPLES_A_PIECE, 1, 1, WIDTH, 1, 1, 0
            check(driver.cuLaunchKernel(kernel, *shape, stream, (arguments, types), 0))

    plan = pysdnn.streams.run(launch, PIECES)

    check(driver.cuMemcpyDtoHAsync(values.ctypes.data, values_at, values.nbytes, 0))
    check(driver.cuStreamSynchronize(0))
    expected = values[0]
    for weight in weights:
        expected = np.maximum(expected @ weight, 0)
    np.testing.assert_allclose(values[-1], expected, atol=1e-4)
    print(f"{len(plan.kernels)} kernels a piece, on {plan.streams} streams; limit: {plan.limit}")


if __name__ == "__main__":
    main()
