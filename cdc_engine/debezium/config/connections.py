"""The source that a connector's keys describe. Each driver is imported only for its own."""

from __future__ import annotations

from typing import Final
from urllib.parse import quote, urlencode

from cdc_engine.debezium.config.keys import Keys
from cdc_engine.errors import ConfigurationError
from cdc_engine.sources.base import Source

_CAPTURE_MODES: Final = {
    "change_streams_update_full": False,
    "change_streams_update_full_with_pre_image": True,
}
_MYSQL_TLS: Final = {
    **{
        mode: mode for mode in ("disabled", "preferred", "required", "verify_ca", "verify_identity")
    },
    "disable": "disabled",
    "trust": "required",
    "verify-ca": "verify_ca",
    "verify-full": "verify_identity",
}


def postgres(keys: Keys, takes_over: bool) -> Source:
    """Debezium's slot and publication are used for a takeover, and where they are the user's."""
    from cdc_engine.debezium.config.slots import Successor

    slot = keys.get("slot.name", default="debezium")
    publication = keys.get("publication.name", default="dbz_publication")
    modes = {"all_tables": False, "filtered": False, "no_tables": True, "disabled": True}
    is_given = keys.choice("publication.autocreate.mode", modes, "all_tables")
    tls = ("sslmode", "sslcert", "sslkey", "sslpassword", "sslrootcert")
    options = {name: value for name in tls if (value := keys.get(f"database.{name}"))}
    database = quote(keys.require("database.dbname"), safe="")
    keys.ignore("database.include.list", "database.whitelist")  # As this connector does.
    return Successor(
        f"{_address(keys, 'postgresql', 5432)}/{database}?{urlencode(options, quote_via=quote)}",
        password=keys.get("database.password") or None,
        theirs=(slot, publication),
        slot=slot if takes_over else None,
        publication=publication if takes_over or is_given else None,
        failover=keys.flag("slot.failover", True),
    )


def mysql(keys: Keys, takes_over: bool) -> Source:
    from cdc_engine.sources.mysql import MySQLSource

    keys.ignore("database.dbname")  # As this connector does.
    mode = keys.choice("database.ssl.mode", _MYSQL_TLS, "preferred")
    url = f"{_address(keys, 'mysql', 3306)}/?ssl_mode={mode}"
    return MySQLSource(url, password=keys.get("database.password") or None)


def mongodb(keys: Keys, takes_over: bool) -> Source:
    from cdc_engine.sources.mongodb import MongoDBSource

    if hosts := keys.get("mongodb.hosts"):
        replica_set, _, hosts = hosts.rpartition("/")
        url = f"mongodb://{hosts}/" + (f"?replicaSet={replica_set}" if replica_set else "")
    else:
        url = keys.require("mongodb.connection.string")
    options = {
        "username": keys.get("mongodb.user"),
        "authSource": keys.get("mongodb.authsource", default=keys.get("mongodb.user") and "admin"),
        "tls": keys.flag("mongodb.ssl.enabled", False),
        "tlsAllowInvalidHostnames": keys.flag("mongodb.ssl.invalid.hostname.allowed", False),
    }
    return MongoDBSource(
        url,
        password=keys.get("mongodb.password") or None,
        pre_images=keys.choice("capture.mode", _CAPTURE_MODES, "change_streams_update_full"),
        client_options={name: value for name, value in options.items() if value},
    )


def _address(keys: Keys, scheme: str, default_port: int) -> str:
    host, port = keys.require("database.hostname"), keys.get("database.port") or str(default_port)
    if not port.isascii() or not port.isdecimal() or not 0 < int(port) < 65536:
        raise ConfigurationError(f"database.port={port} is no port. Write a number such as 5432.")
    if host.count(":") == 1 or not all(c.isalnum() or c in "._-:[]" for c in host):
        raise ConfigurationError("database.hostname is one host's name, with no port or quotes.")
    host = f"[{host.strip('[]')}]" if ":" in host else host
    return f"{scheme}://{quote(keys.require('database.user'), safe='')}@{host}:{port}"
