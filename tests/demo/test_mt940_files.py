import json
from datetime import date
from decimal import Decimal

import pytest

from handrail._demo.statements import Entry, StatementError, read_entries

OPENING = ":20:DAY\n:25:12345\n:28C:1/1\n:60F:C261223USD100,00\n"
MOVEMENTS = (
    ":61:261224C250,00NTRFPAY-1//BANK-1\n:86:Order 1\nsecond line\n"
    ":61:261224RC40,00NTRFNONREF//BANK-2\n:86:Reversed credit\n"
    ":61:261224RD5,NTRFNONREF\n"
)
CLOSING = ":62F:C261224USD315,00\n-\n"
STATEMENT = OPENING + MOVEMENTS + CLOSING


@pytest.fixture
def read(tmp_path):
    def read(text, **options):
        path = tmp_path / "bank.sta"
        path.write_bytes(text.encode())
        return read_entries(path, **options)

    return read


def test_the_banks_samples_give_their_expected_amounts(shared_data):
    samples = shared_data / "bank-statements"
    cases = json.loads((samples / "expected.json").read_text())
    assert cases
    for case in cases:
        entries = read_entries(samples / case["file"])
        assert [entry.amount for entry in entries] == [Decimal(amount) for amount in case["amounts"]], case["file"]
        for currency, total in case["sums"].items():
            assert sum(entry.amount for entry in entries if entry.currency == currency) == Decimal(total)


@pytest.mark.parametrize(
    "text",
    [
        STATEMENT,
        "\ufeff" + STATEMENT,
        *(STATEMENT.replace("\n", end) for end in ("\r\n", "\r")),
        "{1:F01}{2:O940}{4:\n" + STATEMENT,
    ],
)
def test_movements_have_their_reference_text_and_sign_even_when_reversed(read, text):
    day = date(2026, 12, 24)
    assert read(text) == [
        Entry("PAY-1", Decimal(250), day, "Order 1 second line", "USD"),
        Entry("BANK-2", Decimal(-40), day, "Reversed credit", "USD"),
        Entry("", Decimal(5), day, "", "USD"),
    ]


def test_a_statement_with_no_movement_and_a_steady_balance_is_a_quiet_day(read):
    assert read(OPENING + ":62F:C261224USD100,00\n") == []


REFUSED = {
    "line 1: this MT940 statement has no opening balance": ":20:hello\nworld\n",
    "line 1: looks like MT940 but does not begin with a statement": MOVEMENTS,
    "line 13: this MT940 statement has no closing balance": STATEMENT + OPENING + MOVEMENTS,
    "line 1: this statement's balance changes, but it has no movement": OPENING + CLOSING,
    "line 8: the MT940 field :61: is malformed": STATEMENT.replace("261224RC", "yesterday"),
    "line 5: the MT940 field :61: is malformed": STATEMENT.replace("261224C250", "261324C250"),
    "line 1: only 1 of this statement's 2 movements": OPENING + ":61:261224C1,\n:61:261224C2,NTRFA\n" + CLOSING,
    "line 1: only 2 of this statement's 3 movements": STATEMENT.replace("RD5,", "RD5.50"),
}


@pytest.mark.parametrize(("cause", "text"), REFUSED.items(), ids=REFUSED)
def test_a_damaged_statement_is_refused_and_never_read_as_fewer_rows(read, cause, text):
    with pytest.raises(StatementError, match=rf"bank\.sta, {cause}"):
        read(text)


def test_an_unknown_encoding_is_named(read):
    with pytest.raises(StatementError, match="'nonsense' is not an encoding"):
        read(STATEMENT, encoding="nonsense")
