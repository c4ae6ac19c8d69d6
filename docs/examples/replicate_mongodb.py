"""Move a MongoDB database while it is in use: python replicate_mongodb.py OLD NEW"""

import sys

from cdc_engine.sinks.replication import Replication

old, new = sys.argv[1:]
migration = Replication(old, new, name="migration")

with migration:
    migration.wait_caught_up()
    input("The copy is live. Stop the application, then press Enter.\n")
    migration.wait_caught_up()

differences = [str(table) for table in migration.verify() if not table.equal]
if differences:
    sys.exit("\n".join(differences))
migration.drop()
print("Both are equal. Start the application on the new database.")
