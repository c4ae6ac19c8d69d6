"""One PostgreSQL into two others: python replicate_postgres.py SOURCE REPORTS SEARCH"""

import sys

from cdc_engine.sinks.replication import Replication

source, reports_url, search_url = sys.argv[1:]

# Each copy has its own name and position, so a slow one does not hold up the other.
reports = Replication(source, reports_url, name="reports")
search = Replication(source, search_url, name="search", tables=["products"])

with reports, search:
    reports.wait_caught_up()
    search.wait_caught_up()
    input("Both copies are live. Press Enter to stop.\n")
    reports.wait_caught_up()
    search.wait_caught_up()
