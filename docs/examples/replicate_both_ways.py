"""A gradual migration, with writers on both sides: python replicate_both_ways.py OLD NEW"""

import sys

from cdc_engine.sinks.replication import Replication

old, new = sys.argv[1:]
forward = Replication(old, new, name="forward", two_way=True)
back = Replication(new, old, name="back", two_way=True, snapshot="never")

with forward:
    forward.wait_caught_up()  # The new database now has the tables that `back` reads.
    with back:
        back.wait_ready()
        input("Move the writers over one by one. Press Enter once none is left on the old one.\n")
        forward.wait_caught_up()
        back.wait_caught_up()

back.drop()
forward.drop()
