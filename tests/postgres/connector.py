"""The settings with which Debezium reads a test database."""

from urllib.parse import urlsplit


def connector(db):
    address = urlsplit(db.url)
    return {
        "connector.class": "io.debezium.connector.postgresql.PostgresConnector",
        "database.hostname": address.hostname,
        "database.port": address.port,
        "database.user": address.username,
        "database.password": address.password,
        "database.dbname": db.name,
        "plugin.name": "pgoutput",
        "topic.prefix": "peer",
    }
