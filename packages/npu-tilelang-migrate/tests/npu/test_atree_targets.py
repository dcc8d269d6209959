"""The operands that the A tree's instructions overwrite, and the results in which its two targets differ."""

import torch


def test_pto_overwrites_sources(check_each):
    x, places = torch.linspace(-3, 4, 32), torch.randint(0, 32, (32,), dtype=torch.int32)
    fresh = "T.copy(x, s); "
    cases = {
        fresh + "T.tile.sigmoid(c, s)": x.sigmoid(),
        "T.copy(s, c)  # after sigmoid": 1 + (-x).exp(),
        fresh + "T.tile.silu(c, s)": x * x.sigmoid(),
        "T.copy(s, c)  # after silu": 1 + (-x).exp(),
        fresh + "T.tile.fill(c, 2.0); T.tile.pow(c, s, c)": (x * x).where(x > 0, torch.nan),
        "T.copy(s, c)  # after pow": x.log(),
        "T.tile.gather(c, x, offsets, 0)": x[places],
        "T.copy(offsets, c)": places,
    }
    check_each("atree", cases, tolerance=1e-5, target="pto", x=x, s=x, offsets=places * 4)


def test_pto_casts_wrap_and_truncate(check_each):
    wide, ties = torch.arange(32, dtype=torch.int32) * 5000 - 80000, torch.arange(32) * 21 - 300.5
    cases = {
        "T.tile.cast(c, wide, 'CAST_NONE', 32)": wide.short(),
        "T.copy(wide, c)": wide.short(),
        "T.tile.cast(c, half, 'CAST_FLOOR', 32)": ties.floor().int().to(torch.int8),
        "T.tile.cast(c, ties, 'CAST_NONE', 32)": ties.int(),
        "T.tile.round(c, ties, 32)": ties + ties.sign() / 2,
    }
    check_each("atree", cases, target="pto", wide=wide, ties=ties, half=ties.half())


def test_ascendc_keeps_sources_but_pads_what_it_sorts(check_each):
    x = torch.arange(64.0)
    cases = {
        "T.tile.sigmoid(s, x); T.tile.gather(c, x, offsets, 8)": x[2:34],
        "T.copy(offsets, c)": torch.arange(0, 128, 4, dtype=torch.int32),
        "T.copy(x, c); T.tile.sort(s, c, 21)": x.where((x < 21) | (x >= 32), -torch.inf),
        "T.copy(x, c); T.tile.topk(s, c, 4, offsets[5] + 1)": x.where(x < 21, -torch.inf),
    }
    check_each("atree", cases, x=x, s=x, offsets=cases["T.copy(offsets, c)"])


def test_an_offset_inside_an_element_is_a_fault(failure):
    body = """
        x = T.alloc_ub((8,), "int32"); y = T.alloc_ub((8,), "int32")
        T.copy(X, x)
        T.tile.gather(y, x, x, 0)
        T.copy(y, X)
    """
    kind, line, message = failure("atree", body, X=torch.tensor([0, 4, 8, 13] * 2, dtype=torch.int32))
    assert (kind, line) == ("MISALIGNED_ACCESS", "T.tile.gather(y, x, x, 0)")
    assert "13 is no multiple" in message
