import copy
import secrets
from contextlib import contextmanager
from urllib.parse import urlsplit

from pymongo import MongoClient

from tests.mongodb.server import restartable_server
from tests.support.database import Database


class MongoDatabase(Database):
    key = "_id"
    has_truncate = False
    has_key_updates = False
    has_store_connection = False
    session = None

    def __enter__(self):
        self.connect()
        self._earlier_offsets = self.client.cdc_engine.offsets.distinct("_id")
        return self

    def __exit__(self, *exception):
        self.database.command("dropAllUsersFromDatabase")
        self.client.drop_database(self.name)
        self.client.cdc_engine.offsets.delete_many({"_id": {"$nin": self._earlier_offsets}})
        self.close()

    def __getitem__(self, collection):
        return self.database[collection]

    def connect(self):
        self.client = MongoClient(
            self.url, tz_aware=True, uuidRepresentation="standard", heartbeatFrequencyMS=500
        )
        self.database = self.client[self.name]

    def close(self):
        self.client.close()

    def another_connection(self):
        twin = copy.copy(self)
        twin.session = None
        twin.connect()
        return twin

    def url_of_user(self, *roles):
        """The URL of a new user, who has only these roles."""
        user, password = f"user_{secrets.token_hex(3)}", "p@ss:w/rd#" + secrets.token_hex(4)
        options = {"roles": list(roles), "mechanisms": ["SCRAM-SHA-1"]}
        self.database.command("createUser", user, pwd=password, **options)
        hosts = urlsplit(self.url).netloc.rpartition("@")[2]
        return f"mongodb://{user}:{password}@{hosts}/{self.name}"

    def create(self, table, whole_old_rows=False):
        images = {"changeStreamPreAndPostImages": {"enabled": True}} if whole_old_rows else {}
        return self.database.create_collection(table, **images)

    def insert(self, table, keys, n=0, body="text"):
        documents = [{"_id": key, "n": n, "body": body} for key in keys]
        if self.session or len(documents) == 1:
            self[table].insert_many(documents, session=self.session)
        elif documents:
            with self.transaction():
                self[table].insert_many(documents, session=self.session)

    def update(self, table, key, /, **values):
        self[table].update_one({"_id": key}, {"$set": values}, session=self.session)

    def delete(self, table, key):
        self[table].delete_one({"_id": key}, session=self.session)

    @contextmanager
    def transaction(self):
        with self.client.start_session() as session, session.start_transaction():
            self.session = session
            try:
                yield
            finally:
                self.session = None

    def rows(self, table):
        return {document["_id"]: document for document in self[table].find()}

    def restart_server(self):
        self.close()
        self.server.restart()
        self.connect()

    def lose_history(self):
        self.server.roll_oplog()

    def current_position(self):
        with self.database.watch() as stream:
            return dict(stream.resume_token)


KINDS = {"mongodb": lambda: MongoDatabase(restartable_server())}
