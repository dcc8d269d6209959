"""The functions that the target `ascend` works out by itself, run on the host against float64."""

import ctypes
import math
import subprocess

import numpy as np
import pytest

from npu_core.targets.ascend.building import INCLUDE_DIR

# A float stands for a tile. Each instruction rounds once, and TAXPY twice, as a chip may.
SOURCE = """
#include <cstdint>
#include <type_traits>
#define NPU_FUNCTION inline
#define NPU_FAULT() __builtin_trap()
#include "npu_scalar.h"
#include "npu_functions.h"
enum class RoundMode { CAST_RINT };
enum class SaturationMode { OFF };
void vector_barrier() {}
void TEXPANDS(float& dst, float a) { dst = a; }
void TMINS(float& dst, float a, float b) { dst = a < b ? a : b; }
void TMAXS(float& dst, float a, float b) { dst = a > b ? a : b; }
void TADDS(float& dst, float a, float b) { dst = a + b; }
void TMUL(float& dst, float a, float b) { dst = a * b; }
void TMULS(float& dst, float a, float b) { dst = a * b; }
void TAXPY(float& dst, float a, float b) { dst += a * b; }
void TCVT(float& dst, float a, RoundMode, SaturationMode) { dst = __builtin_rintf(a); }
#include "npu_sine_series.h"

template <int Quarters>
float on_vectors(float x) {
  float work[4];
  npu::sine_of_piece<Quarters>(x, x, work[0], work[1], work[2], work[3]);
  return x;
}
#define EACH(name, value) \\
  extern "C" void each_##name(float* out, const float* a, const float* b, int count) { \\
    for (int i = 0; i < count; ++i) out[i] = value; \\
  }
EACH(exp, npu::exponential(a[i]))
EACH(log, npu::logarithm(a[i]))
EACH(sqrt, npu::square_root(a[i]))
EACH(power, npu::raised(a[i], b[i]))
EACH(sin, npu::shifted_sine(a[i], 0))
EACH(cos, npu::shifted_sine(a[i], 1))
EACH(vector_sin, on_vectors<0>(a[i]))
EACH(vector_cos, on_vectors<1>(a[i]))
"""
SPECIAL = np.float32([0.0, -0.0, 1, -1, 2, -2, 3, -3, 0.5, -0.5, 10, 1e-45, 3e38, -3e38, np.inf, -np.inf, np.nan])
RANDOM = np.random.default_rng(0)
ANY = np.concatenate([SPECIAL, RANDOM.integers(0, 2**32, 20000, np.uint32).view(np.float32)])
MODERATE = RANDOM.uniform(-110, 110, 20000).astype(np.float32)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    library = tmp_path_factory.mktemp("functions") / "functions.so"
    flags = ["-O1", "-ffp-contract=off", "-fno-strict-aliasing", "-shared", "-fPIC", f"-I{INCLUDE_DIR}"]
    subprocess.run(["g++", *flags, "-xc++", "-", "-o", library], input=SOURCE, text=True, check=True)

    def call(name, a, b=None):
        arrays = np.empty_like(a), a, a if b is None else b
        ctypes.CDLL(library)[f"each_{name}"](*(ctypes.c_void_p(array.ctypes.data) for array in arrays), len(a))
        return arrays[0]

    with np.errstate(all="ignore"):
        yield call


def assert_within(got, exact, units):
    expected = exact.astype(np.float32)
    finite = np.isfinite(expected) & (expected != 0)
    np.testing.assert_array_equal(got[~finite], expected[~finite])
    assert (np.abs(got[finite] - exact[finite]) <= units * np.spacing(np.abs(expected[finite])).astype(float)).all()


@pytest.mark.parametrize(("name", "units"), [("exp", 1), ("log", 0.51), ("sqrt", 0.5), ("sin", 2), ("cos", 2)])
def test_a_scalar_function_is_right_to_its_last_digits_for_any_float(run, name, units):
    x = np.concatenate([ANY, MODERATE, np.float32(np.arange(1, 2000) * math.pi / 2)])
    assert_within(run(name, x), getattr(np, name)(x.astype(float)), units)


def test_a_scalar_power_keeps_the_special_cases_and_whole_results(run):
    near_one = 1 + MODERATE * np.float32(1e-6)
    a = np.concatenate([SPECIAL.repeat(len(SPECIAL)), np.abs(MODERATE), near_one])
    b = np.concatenate([np.tile(SPECIAL, len(SPECIAL)), MODERATE[::-1] / 5, MODERATE[::-1] * 5000])
    assert_within(run("power", a, b), np.power(a.astype(float), b.astype(float)), 1)
    assert run("power", np.float32([10, -3, 49]), np.float32([7, 15, 0.5])).tolist() == [10**7, -(3**15), 7]


@pytest.mark.parametrize("name", ["sin", "cos"])
def test_the_vector_units_sine_holds_for_the_angles_of_long_sequences(run, name):
    x = np.concatenate([ANY[np.abs(ANY) <= 2**22], MODERATE, MODERATE * 100, MODERATE * np.float32(2**22 / 110)])
    assert np.abs(run(f"vector_{name}", x) - getattr(np, name)(x.astype(float))).max() < 3e-7
    assert run(f"vector_{name}", np.float32([0]))[0] == getattr(np, name)(0)
