from urllib.parse import urlsplit


def connector(db):
    """Debezium's properties for reading that database from the start of the server's log."""
    address = urlsplit(db.url)
    return {
        "connector.class": "io.debezium.connector.mysql.MySqlConnector",
        "database.hostname": address.hostname,
        "database.port": address.port,
        "database.user": address.username,
        "database.password": address.password or "",
        "database.server.id": 184054,
        "database.ssl.mode": "disabled",
        "database.connectionTimeZone": "UTC",
        "database.include.list": db.name,
        "topic.prefix": "peer",
        "include.schema.changes": "false",
        "schema.history.internal": "io.debezium.relational.history.MemorySchemaHistory",
        "snapshot.mode": "configuration_based",
        "snapshot.mode.configuration.based.start.stream": "true",
    }
