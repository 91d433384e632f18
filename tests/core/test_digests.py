import json
import struct
from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal

import pytest
import rfc8785
from hypothesis import given
from hypothesis import strategies as st

from handrail._core.digests import canonical, digest
from handrail._core.errors import Invalid
from handrail._core.values import codec_for, parse_json

TEXT = st.text(st.characters(exclude_categories=["Cs"]))
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | TEXT,
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(TEXT, inner, max_size=4),
    max_leaves=12,
)
DECIMALS = st.decimals(allow_nan=False, allow_infinity=False)
TYPED = [
    (object, JSON),
    (Decimal, DECIMALS),
    (dict[str, bytes], st.dictionaries(TEXT, st.binary(), max_size=3)),
    (set[int], st.sets(st.integers())),
    (
        tuple[datetime, timedelta],
        st.tuples(st.datetimes(timezones=st.just(UTC)), st.timedeltas(timedelta(0), timedelta(9999))),
    ),
]


def test_the_rfc_8785_vectors_give_their_exact_bytes(shared_data):
    folder = shared_data / "rfc8785"
    inputs = sorted((folder / "input").iterdir())
    assert len(inputs) == 6
    for path in inputs:
        assert canonical(json.loads(path.read_bytes())) == (folder / "output" / path.name).read_bytes()
    for line in (folder / "numbers.csv").read_text().split():
        bits, expected = line.split(",")
        assert canonical(struct.unpack(">d", bytes.fromhex(bits.zfill(16)))[0]) == expected.encode()


def test_a_stored_digest_never_changes():
    value = {"amount": Decimal("250.00"), "tags": {"b", "a"}, "at": datetime(2026, 1, 1, tzinfo=UTC), "n": 2**70}
    assert canonical(value) == (
        b'{"amount":"25e1","at":"2026-01-01T00:00:00+00:00","n":{"$integer":"1180591620717411303424"},"tags":["a","b"]}'
    )
    assert digest(None) == "1:74234e98afe7498fb5daf1f36ac2d78acc339464f950703b8c019892f982b90b"


@pytest.mark.parametrize(("kind", "values"), TYPED)
@given(data=st.data())
def test_a_value_comes_back_equal_with_the_same_digest(kind, values, data):
    value = data.draw(values)
    text, first = codec_for(kind).freeze(value, "It")
    replayed = codec_for(kind).decode(text, "It")
    assert value == first == replayed
    assert digest(value) == digest(replayed)


@given(DECIMALS, DECIMALS)
def test_decimals_share_a_digest_exactly_when_they_are_equal(one, other):
    sign, digits, exponent = one.as_tuple()
    assert digest(one) == digest(Decimal((sign, (*digits, 0, 0), exponent - 2)))
    assert (digest(one) == digest(other)) == (one == other)


@given(st.datetimes(datetime(1900, 1, 1), datetime(2200, 1, 1), timezones=st.just(UTC)), st.integers(-12, 12))
def test_an_instant_has_one_digest_in_every_zone(instant, hours):
    assert digest(instant) == digest(instant.astimezone(timezone(timedelta(hours=hours))))
    assert digest(instant) != digest(instant + timedelta(microseconds=1))


@given(st.text(st.sampled_from('[]{}",:0e-.NaInfity \\u\ud800'), max_size=30) | st.text())
def test_json_from_outside_is_parsed_as_the_standard_says_or_refused(text):
    try:
        value = parse_json(text, "It")
    except Invalid:
        return
    assert value == json.loads(text) and json.dumps(value, allow_nan=False)


@given(
    st.dictionaries(TEXT | st.text('aAb_"\n'), st.none() | st.booleans() | st.integers(-(2**53) + 1, 2**53 - 1) | TEXT)
)
def test_flat_arguments_get_the_bytes_that_the_rfc_8785_library_gives(arguments):
    assert canonical(arguments) == rfc8785.dumps(arguments)
