import importlib
import math
import unittest

import numpy as np
import pytest
import torch


@pytest.fixture
def module(torch_npu):
    return lambda name: importlib.import_module(f"{torch_npu.__name__}.testing.{name}")


def off_by(error, count, dtype=torch.float32):
    ones = torch.ones(20_000, dtype=dtype)
    return ones, torch.cat([ones[:count] + error, ones[count:]])


@pytest.mark.parametrize(
    ("assertion", "arguments", "failure"),
    [
        ("assertRtolEqual", off_by(1, 2), None),
        ("assertRtolEqual", off_by(1, 3), "3 of 20000"),
        ("assertRtolEqual", off_by(1, 20, torch.float16), None),
        ("assertRtolEqual", off_by(1, 1, torch.bfloat16), "1 of 20000"),
        ("assertRtolEqual", off_by(math.nan, 1), "NaNs"),
        ("assertRtolEqual", (1e6, 1e6 + 50), None),
        ("assertRtolEqual", ([np.ones(2)], [np.ones(2, np.float32)]), "dtype error"),
        ("assertRtolEqual", (torch.ones(2), [[1, 1]]), "shape error"),
        ("assertEqual", off_by(5e-6, 9), None),
        ("assertEqual", off_by(5e-5, 1), "1 of 20000"),
        ("assertEqual", ({"a": [torch.ones(1), "text"]}, {"a": (1.05, "text")}, 0.1), None),
        ("assertEqual", ({"a": [1, "text"]}, {"a": [1, "test"]}, "why"), "why"),
        ("assertEqual", (math.inf, math.inf), "finite"),
        ("assertNotEqual", off_by(5e-5, 1), None),
        ("assertNotEqual", off_by(5e-6, 1), "not greater"),
    ],
)
def test_assertions_have_the_vendors_tolerances(module, assertion, arguments, failure):
    check = getattr(module("testcase").TestCase(), assertion)
    if failure is None:
        check(*arguments)
    else:
        with pytest.raises(AssertionError, match=failure):
            check(*arguments)


def test_a_suite_gets_its_cases_and_skips_those_of_other_chips(module):
    decorator, utils, seen = module("decorator"), module("common_utils"), []

    @decorator.instantiate_tests
    class Suite(module("testcase").TestCase):
        @decorator.Dtypes(torch.half, torch.int32)
        @decorator.Formats(2)
        @utils.SupportedDevices(["Ascend950"])
        def test_here(self, device, dtype, npu_format):
            on_host, on_device = utils.create_dtype_tensor((3,), dtype, npu_format)
            self.assertRtolEqual(on_host, on_device)
            seen.append((self._testMethodName, on_device.dtype, on_device.device.type == device))

        @utils.SupportedDevices(["Ascend910B"])
        def test_elsewhere(self):
            self.fail()

    result = unittest.defaultTestLoader.loadTestsFromTestCase(Suite).run(unittest.TestResult())
    assert result.wasSuccessful() and len(result.skipped) == 1
    assert seen == [("test_here_float16_2", torch.half, True), ("test_here_int32_2", torch.int32, True)]
