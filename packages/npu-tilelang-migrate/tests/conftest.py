import pytest
import torch


class Minifloat:
    """What the GPU makes of a float of 8 or 4 bits, worked out with torch and by search."""

    def __init__(self, name):
        self.name, self.is_packed = name, name == "float4_e2m1fn"
        self.dtype = torch.int8 if self.is_packed else getattr(torch, name)
        self.codes = (torch.arange(256) % (16 if self.is_packed else 256)).to(torch.uint8)
        sizes = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])
        self.values = torch.cat([sizes, -sizes]).repeat(16) if self.is_packed else self.codes.view(self.dtype).float()
        self._sizes = self.values[self.values.isfinite()].abs().unique()

    def hard_inputs(self, count):
        """Every value, every tie with its neighbours in float32, and what lies beyond both ends."""
        sizes = self._sizes
        ties = (sizes[1:] + sizes[:-1]) / 2
        ends = torch.tensor([1e-45, 1e-38, 1e-20, sizes[-1] * 1.04, sizes[-1] * 1.3, 3e38, torch.inf, torch.nan])
        found = torch.cat([sizes, ties, ties.nextafter(sizes[1:]), ties.nextafter(sizes[:-1]), ends])
        return torch.cat([found, -found, torch.randn(count - 2 * len(found)) * 4])

    def codes_of(self, x):
        """The nearest code, or the even one of two. Large numbers saturate, and NaN has all bits but the sign."""
        sizes, sign = self._sizes.double(), 8 if self.is_packed else 128
        distances = (x.double().abs().clamp(max=sizes[-1])[:, None] - sizes).abs()
        is_nearest = distances == distances.amin(1, True)
        nearest = (is_nearest * (2 - torch.arange(len(sizes)) % 2)).argmax(1)
        return torch.where(x.isnan(), sign - 1, nearest + sign * x.signbit()).to(torch.uint8)

    def as_bytes(self, codes):
        return codes[::2] | codes[1::2] << 4 if self.is_packed else codes

    def check(self, convert):
        """`convert` takes 2,048 floats and 256 codes. It gives the floats' codes, the codes' values, and the codes."""
        x, codes = self.hard_inputs(2048), self.as_bytes(self.codes)
        encoded, values, moved = (result.cpu() for result in convert(x.npu(), codes.view(self.dtype).npu()))
        assert torch.equal(encoded.view(torch.uint8), self.as_bytes(self.codes_of(x)))
        assert torch.equal(*(torch.where(v.isnan(), torch.nan, v).view(torch.int32) for v in (values, self.values)))
        assert torch.equal(moved.view(torch.uint8), codes)


@pytest.fixture(params=["float8_e4m3fn", "float8_e5m2", "float4_e2m1fn"])
def minifloat(request):
    return Minifloat(request.param)
