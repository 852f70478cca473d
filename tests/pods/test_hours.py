"""The arithmetic of hours, against cases worked by hand."""

import dataclasses

import pytest

from crossvqa.pods import hours
from crossvqa.pods.chat_lowering import ChatCosts
from crossvqa.pods.hours import Requests, Timing
from crossvqa.training.hardware import Chip, Slice

# At the stated shares, a chip does 1e14 FLOPs and reads 7e11 bytes a second.
CHIP = Chip((), 2**35, 2.5e14, 1e12, cores=1, devices=1, runtime=None, machine=None)
POD = Slice("test-8", CHIP, num_chips=8, topology="2x4", host_chips=4)


@pytest.mark.parametrize(
    ("flops", "read", "dtype", "expected"),
    [
        (1e12, 7e8, "bfloat16", {"FLOPs": 10}),
        (1e12, 7e8, "float32", {"FLOPs": 60}),
        (1e12, 1.4e10, "bfloat16", {"bandwidth": 20}),
        (1e9, 7e6, "bfloat16", {"latency": 1}),
    ],
)
def test_a_thousand_steps_take_the_longest_of_three_times(flops, read, dtype, expected):
    assert hours.time_steps(1000, flops, read, CHIP, dtype) == pytest.approx(expected)


def test_a_chip_of_two_devices_gives_each_half():
    halved = dataclasses.replace(CHIP, devices=2)
    assert hours.time_steps(1000, 1e12, 0, halved) == pytest.approx({"FLOPs": 20})
    assert hours.time_steps(1000, 0, 7e9, halved) == pytest.approx({"bandwidth": 20})


def test_a_small_tower_waits_for_the_hosts():
    count = 2 * 16 * 74 * 100
    assert hours.time_images(count, 1e11, POD) == pytest.approx({"hosts": 100})
    assert hours.time_images(count, 1e12, POD) == pytest.approx({"FLOPs": 296})


def test_a_large_model_writes_at_the_speed_of_its_memory():
    # 14 billion weights of two bytes, on two chips. A token takes two FLOPs a weight.
    costs = ChatCosts(
        parameters=14 * 10**9,
        weight_bytes=14 * 10**9,
        pool_bytes=10**9,
        slots=10_000,
        tile_side=896,
        tile_flops=4 * 10**12,
        head_tokens=250,
        reading_tokens=500,
        reading_flops=500 * 28 * 10**9,
        writing_replies=50,
        writing_flops=50 * 28 * 10**9,
        writing_bytes=14 * 10**9,
    )
    requests = Requests(images=8000, read=2_000_000, written=36_000_000)
    seconds = hours.time_requests(requests, costs, 2, POD)
    # The images take 8,000 x 4e12 / 8e14 = 40 s. Each of four copies reads a million tokens, in
    # 2,000 calls of 70 ms. It writes nine million in 180,000 steps, whose products would take 7 ms
    # and whose reads take 20.
    assert seconds == pytest.approx({"FLOPs": 40 + 140, "bandwidth": 3600})
    summary = hours.summarize([Timing("writing", "some pairs", seconds, ["So it is."])], POD)
    stage = {"work": "some pairs", "hours": 1.05, "chip_hours": 8.4, "bound": "bandwidth"}
    assert summary["stages"]["writing"] == pytest.approx(stage)
    assert "So it is." in summary["assumptions"]
