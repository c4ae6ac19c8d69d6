"""Concurrent, seeded writers to the table `items`."""

import itertools
import random
import threading
from contextlib import contextmanager, suppress


@contextmanager
def writing(db, keys, seed=1, threads=2, pause=0.004, survive_outages=False):
    """Inserts, updates, deletes and key changes among `keys`, each writer on its own share."""
    done, errors = threading.Event(), []

    def write(number):
        chance, own = random.Random(seed * 100 + number), list(keys[number::threads])
        # New keys fall between the existing ones while there is room, and then above them.
        room = [key + 1 for key in own] if keys.step > 1 else []
        chance.shuffle(room)
        fresh = itertools.chain(room, itertools.count(keys.stop + 1 + number, threads))
        connection = None
        while not done.wait(pause):
            try:
                connection = connection or db.another_connection()
                with connection.transaction():
                    for _ in range(chance.randint(1, 4)):
                        _change(connection, chance, own, fresh)
            except Exception as error:
                with suppress(Exception):
                    connection.close()
                connection = None
                if not survive_outages:
                    errors.append(error)
                    return
                done.wait(0.1)
        if connection:
            connection.close()

    workers = [threading.Thread(target=write, args=[n]) for n in range(threads)]
    for worker in workers:
        worker.start()
    try:
        yield
    finally:
        done.set()
        for worker in workers:
            worker.join()
    assert not errors


def _change(db, chance, own, fresh):
    roll, index = chance.random(), chance.randrange(len(own))
    if roll < 0.25 or len(own) < 10:
        own.append(next(fresh))
        db.insert("items", own[-1:], n=chance.randrange(1000))
    elif roll < 0.45:
        db.delete("items", own.pop(index))
    elif roll < 0.55 and db.has_key_updates:
        old, own[index] = own[index], next(fresh)
        db.update("items", old, **{db.key: own[index]})
    else:
        db.update("items", own[index], n=chance.randrange(1000))
