import json
import random
from decimal import Decimal

import pytest

from cdc_engine import testing
from cdc_engine.values import dump_json, load_json

PLACES = ["{}", "[{}]", "[1,{}]", '{{"a":{}}}', '{{"a":\n\t{} }}', '["12345678901234567890", {}]']


def exactly(text):
    return json.loads(text, parse_float=Decimal, parse_int=Decimal)


def test_no_digit_is_lost_wherever_a_number_stands():
    chance = random.Random(1)
    for _ in range(3000):
        whole, fraction = (chance.randrange(10 ** chance.randint(1, 24)) for _ in range(2))
        number = chance.choice(["", "-"]) + chance.choice([f"{whole}", f"{whole}.{fraction}"])
        text = chance.choice(PLACES).format(number).encode()
        assert exactly(dump_json(load_json(text))) == exactly(text), text


@pytest.mark.parametrize("digits", [640, 641, 5000])
def test_very_long_integers(digits):
    assert load_json(b"9" * digits) == 10**digits - 1


def test_editing_one_events_schema_leaves_the_next_alone():
    event = testing.event("orders", after={"id": 1})
    whole = event.to_json(schema=True)
    event.to_dict(schema=True)["schema"]["fields"].clear()
    assert event.to_json(schema=True) == whole
    assert event.to_dict(schema=True) == json.loads(whole)
