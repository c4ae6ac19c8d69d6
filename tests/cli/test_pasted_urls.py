"""A password that was pasted into a URL as it is reaches the driver, and no message."""

import random
from urllib.parse import quote, quote_plus

import pytest
from pymongo.uri_parser import parse_uri

from cdc_engine import ConfigurationError, urls
from cdc_engine.sources import source_from_url
from cdc_engine.sources.mysql.address import Address
from cdc_engine.sources.postgres.connection import Server

PASSWORD_OF = {
    "postgresql": lambda url: Server(url)._options["password"],
    "mysql": lambda url: Address(url)._password,
    "mongodb": lambda url: parse_uri(urls.escape_password(url))["password"],
}
RAW = ["p@ss/w?rd=1#[x]:%41+&$ é%", "12?a=b", "a@b?c=d", "x%ffy", "a%00b", "a\tb", "a℀b", "a+b/c="]
schemes = pytest.mark.parametrize("scheme", PASSWORD_OF)


def assert_understood(scheme, typed, meant):
    url = f"{scheme}://app:{typed}@db:1/shop"
    assert PASSWORD_OF[scheme](url) == meant
    assert repr(source_from_url(url)).endswith(f"('{scheme}://app:***@db:1/shop')")


@schemes
@pytest.mark.parametrize("password", RAW)
def test_raw_or_escaped(scheme, password):
    assert_understood(scheme, password, password)
    assert_understood(scheme, quote(password, safe=""), password)


@schemes
def test_any_punctuation(scheme):
    chance = random.Random(1)
    for _ in range(500):
        password = "".join(chance.choices("@/?#[]:&=;,$ '\\x1", k=chance.randint(1, 12)))
        assert_understood(scheme, password, password)


def test_escaped_as_the_drivers_ask():
    assert_understood("postgresql", "p%40ss/w#rd", "p@ss/w#rd")
    assert_understood("mongodb", quote_plus("a b+c"), "a b+c")


@pytest.mark.parametrize("address", ["db", "app:pw@db", "[::1]:1", "app:pw@a:1,b:2", "a:1,b:2"])
def test_an_at_sign_in_an_option_ends_no_password(address):
    url = f"postgresql://{address}/shop?connect_timeout=1&application_name=me@example"
    assert urls.escape_password(url) == url


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("postgresql://app:p@hunter?two=2@db", "%40"),
        ("postgresql://app:hunter@db/shop?colour=two@example", "%40"),
        ("postgresql://db/shop?password=hunter&two=2", "malformed"),
        ("postgresql://db/shop?password=hunter%fftwo", "malformed"),
    ],
)
def test_what_cannot_be_told_apart_is_refused_and_not_shown(url, cause):
    with pytest.raises(ConfigurationError, match=cause) as refusal:
        source_from_url(url)
    assert "hunter" not in str(refusal.value) and "two" not in str(refusal.value)
