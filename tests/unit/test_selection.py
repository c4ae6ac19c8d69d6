import pytest

from cdc_engine import ConfigurationError, urls
from cdc_engine.selection import Listing, Selection
from cdc_engine.tables import TableName

NAMES = ["public.orders", "old.orders", "billing.Invoices", "a.x", "b.x", "cdc_engine.offsets"]
LISTING = Listing([TableName(*name.split(".")) for name in NAMES], preferred="public")


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("orders", ["public.orders"]),
        (" old.orders ", ["old.orders"]),
        ('"billing"."Invoices"', ["billing.Invoices"]),
        ("billing.*", ["billing.Invoices"]),
        ("ord*", ["old.orders", "public.orders"]),
        ("*", sorted(NAMES[:-1])),
    ],
)
def test_patterns(pattern, expected):
    assert list(map(str, Selection.resolve([pattern], LISTING).among(LISTING))) == expected


@pytest.mark.parametrize(
    ("pattern", "hint"),
    [
        ("invoices", "Did you mean 'billing.Invoices'"),
        ("x", "'a.x' or 'b.x'"),
        ("orders,x", "separate strings"),
        ("biling.*", "No table matches"),
        ("cdc_engine.offsets", "No table matches"),
    ],
)
def test_a_pattern_that_matches_nothing_or_too_much_is_explained(pattern, hint):
    with pytest.raises(ConfigurationError, match=hint):
        Selection.resolve([pattern], LISTING)


@pytest.mark.parametrize(
    "url",
    [
        "db://user:SECRET@host/name",
        "db://user:S@E/C:R?E#T@host/name",
        "db://:SECRET@host",
        "db://user:SECRET&password=SECRET@host",
        "db://host/name?user=a&password=SECRET&sslpassword=S@CRET",
    ],
)
def test_passwords_are_hidden(url):
    shown = urls.redact(urls.escape_password(url))
    assert "host" in shown and not set("SECRT") & set(shown)
