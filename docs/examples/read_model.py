"""CQRS: a read model in another database, which never holds a whole phone number."""

import os

from cdc_engine.sinks.replication import Replication
from cdc_engine.transforms import keep, mask, rename

engine = Replication(
    os.environ["DATABASE_URL"],
    os.environ["READ_MODEL_URL"],
    name="read_model",
    tables=["orders"],
    transforms=[
        keep("id", "customer", "phone", "status"),
        mask("phone", keep_last=4),
        rename({"customer": "buyer"}),
    ],
)

if __name__ == "__main__":
    engine.run()
