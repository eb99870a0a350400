"""The rules of a replay that need no runtime: fingerprints, text and streams."""

import random
from dataclasses import dataclass
from enum import Enum
from pathlib import Path

import pydantic
import pytest

from arcp.runtime.rules import fingerprints, transcript
from arcp.runtime.rules.streams import Streamed
from arcp.runtime.rules.transcript import Transcript


@dataclass
class Order:
    items: set
    client: object = None


class Model(pydantic.BaseModel):
    items: set[int]


class Colour(Enum):
    RED = 1


def cyclic():
    outer = []
    outer.append(outer)
    return outer


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ({8, 16, 24}, {24, 16, 8}),
        ({1, "a", None}, {None, "a", 1}),
        ({frozenset({1}), frozenset({9})}, {frozenset({9}), frozenset({1})}),
        ({"a": 1, "b": 2}, {"b": 2, "a": 1}),
        ({1: "a", (2, 3): "b"}, {(2, 3): "b", 1: "a"}),
        (Order({8, 16, 24}, object()), Order({24, 16, 8}, object())),
        (Model(items={8, 16, 24}), Model(items={24, 16, 8})),
        ([1, object()], [1, print]),
        (cyclic(), cyclic()),
    ],
)
def test_order_and_what_has_no_json_form_do_not_count(one, other):
    assert fingerprints.canonical(one) == fingerprints.canonical(other)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (5, 5000),
        ([1, 2], [2, 1]),
        ({1: "a"}, {2: "a"}),
        (Order({1}, object()), Order({2}, object())),
        (Model(items={1}), Model(items={2})),
        (Path("a"), Path("b")),
        ("\ud800a", "\ud800b"),
        ([object(), b"a", Colour.RED], [object(), b"b", Colour.RED]),
    ],
)
def test_any_other_difference_counts(one, other):
    assert fingerprints.canonical(one) != fingerprints.canonical(other)


def test_a_fingerprint_is_the_same_in_every_release():
    value = [{"b": {2, 1}, "a": 1.5}, {1: Path("p")}, Order({"x"}, object()), b"\0"]
    assert fingerprints.canonical(value) == (
        b'[{"a":1.5,"b":[1,2]},{"1":"p"},{"client":null,"items":["x"]},"AA=="]'
    )


def test_readers_end_with_what_the_last_attempt_and_the_finished_steps_said():
    for seed in range(3000):
        read, wanted = three_attempts(seed)
        assert read == wanted, seed


def three_attempts(seed):
    dice = random.Random(seed)
    scopes = [dice.choice(["", f"step{index}"]) for index in range(6)]
    log, finished = [], {}

    def correct(model):
        if model.needs_correcting:
            keep, pieces = model.correction()
            log.extend(([] if keep is None else [keep]) + pieces)

    for last in sorted([dice.randrange(6), dice.randrange(6), 6]):
        model, wanted = Transcript(transcript.standing(log), set(finished)), ""
        for index, scope in enumerate(scopes[: last + 1]):
            if scope in finished:
                model.passed(scope)
                wanted += finished[scope]
                continue
            # The letters of each place are its own, so that text cannot move unnoticed.
            text = "".join(dice.choices([chr(65 + index), chr(97 + index)], k=dice.randrange(4)))
            for letter in text:
                log += [(scope, new)] if (new := model.say(scope, letter)) else []
                if dice.random() < 0.3:
                    correct(model)
            wanted += text
            if scope and index < last:
                model.end_all()
                correct(model)
                finished[scope] = text
    model.end_all()
    correct(model)
    return "".join(text for _, text in transcript.standing(log)), wanted


def test_a_stream_is_owed_all_that_no_finished_step_wrote():
    stream = Streamed("res", is_text=False, by_finished_steps=[(2, 5), (3, 4), (7, 8)])
    for chunk in (b"abS", b"SSc", b"dSe"):
        stream.add_stored(chunk, more=True)
    assert stream.pass_over(b"abc") == [(0, 2), (5, 6)] and not stream.matches
    assert stream.pass_over(b"denew") == [(6, 7), (8, 9)] and stream.matches
