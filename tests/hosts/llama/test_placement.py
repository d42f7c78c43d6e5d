"""Where weights go. The host and its ggml's extra buffer type are STAND-INS; see loads.py."""

import json

import pytest

OURS, PLAIN = "QUANTJIT", "CPU"
# In i8 the plug-in has no tiles to offer, on any CPU.
AMX = {"RIVAL_TYPE": "AMX", "QUANTJIT_ACT": "i8"}


@pytest.mark.parametrize(
    ("variables", "places", "words"),
    [
        ({}, [OURS, OURS, PLAIN, PLAIN], "31% prepacked, 69% served in place, 0% left; in place"),
        (
            {"QUANTJIT_FUSE": 0},
            [OURS, OURS, PLAIN, PLAIN],
            "31% prepacked, 10% served in place, 59% left; in place because a",
        ),
        ({"QUANTJIT_PREPACK": 1}, [OURS] * 4, "100% prepacked, 0% served in place, 0% left"),
        (
            {"QUANTJIT_PREPACK": 1, "QUANTJIT_FUSE": 0},
            [OURS, OURS, OURS, PLAIN],
            "41% prepacked, 0% served in place, 59% left; left",
        ),
        ({"QUANTJIT_PREPACK": "early"}, [OURS] * 4, "100% prepacked"),
        ({"QUANTJIT_PREPACK": 0}, [PLAIN] * 4, "0% left; in place because QUANTJIT_PREPACK is 0"),
        ({"QUANTJIT_PREPACK": "2mib"}, [OURS, PLAIN, OURS, PLAIN], "QUANTJIT_PREPACK is 2mib"),
        (AMX, ["AMX", "AMX", PLAIN, PLAIN], "69% served in place, 31% left"),
        (
            {**AMX, "QUANTJIT_PREPACK": 1, "QUANTJIT_FUSE": 0},
            ["AMX", "AMX", OURS, PLAIN],
            "left mainly because",
        ),
        ({**AMX, "QUANTJIT_AMX": 0}, [OURS, OURS, PLAIN, PLAIN], "31% prepacked"),
    ],
)
def test_it_copies_what_ggml_would_or_the_user_asks(stand_in, variables, places, words):
    result = stand_in("mixed_model", **variables)
    assert json.loads(result.stdout) == places
    assert words in result.stderr


@pytest.mark.parametrize(("size", "taken"), [("8G", 50), ("0.5 gb", 30), ("174080Ki", 10)])
def test_a_size_has_many_spellings(stand_in, size, taken):
    assert json.loads(stand_in("one_model", QUANTJIT_PREPACK=size).stdout) == taken


def test_it_says_what_it_leaves_to_amx(stand_in):
    said = stand_in("mixed_model", **AMX).stderr
    assert "blk.0 and 1 more: ggml's AMX kernels take them; QUANTJIT_AMX=0 overrides" in said


def test_ggml_does_not_copy_what_exceeds_the_memory(stand_in):
    assert json.loads(stand_in("huge_tensor").stdout) == PLAIN


@pytest.mark.parametrize(
    ("name", "value"),
    [("PREPACK", value) for value in ("4X", "-1MiB", "nanG", "G", "512", "9" * 30 + "MiB", "yes")]
    + [("AMX", "off"), ("FUSE", "off")],
)
def test_a_bad_setting_is_refused(stand_in, name, value):
    said = stand_in("stock", **{f"QUANTJIT_{name}": value}).stderr
    assert f"not attached, because QUANTJIT_{name} is '{value}'; set it to 0" in said
