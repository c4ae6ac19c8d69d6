import pytest

from cdc_engine import CDCError, HandlerError
from cdc_engine.transforms import drop, keyed_hash, mask, rename, truncate, where
from tests.replication.conftest import assert_verified, into, replicate, rows


def test_a_copy_holds_only_what_the_transforms_leave(source, target):
    source.sql("CREATE TABLE users (id int PRIMARY KEY, phone bigint, doc jsonb, active bool)")
    source.sql("CREATE TABLE empty (LIKE users INCLUDING ALL)")
    source.sql("""INSERT INTO users VALUES (1, NULL, '{"pin": 1}', true), (2, 555, '{}', true)""")
    transforms = [
        where(lambda row: row["active"]),
        keyed_hash("id", key="secret"),
        rename({"id": "user_id"}),
        mask("phone", "doc.pin"),
        drop("active"),
    ]
    replicate(source, target, transforms=transforms)
    source.sql("UPDATE users SET active = id = 1, phone = 556")
    copy = replicate(source, target, transforms=transforms)
    [(key, phone, document)] = rows(target, "users")
    assert (len(key), phone, "****" in str(document)) == (64, "****", True)
    assert rows(target, "empty", "user_id") == []
    target.sql("INSERT INTO users (user_id) VALUES ('stray')")
    copy.snapshot()
    assert_verified(replicate(source, target, transforms=transforms))


@into("postgres")
def test_a_function_can_add_columns_and_edit_exact_values(source, target):
    def edit(event):
        event.after["doc"]["seen"] = True
        event.after["tags"].append("new")
        event.after["size"] = len(event.after["tags"])
        return event

    source.sql("CREATE TABLE items (id int PRIMARY KEY, doc json, tags text[], kept json)")
    source.sql("INSERT INTO items VALUES (1, '{}', '{a}', '[1.10,  2]')")
    replicate(source, target, transforms=edit)
    assert rows(target, "items", "doc, tags, kept::text, size") == [
        ({"seen": True}, ["a", "new"], "[1.10,  2]", 2)
    ]


@into("sqlite")
@pytest.mark.parametrize("transform", [mask("id"), truncate("id", length=1)])
def test_a_key_that_would_merge_rows_is_refused(source, target, transform):
    source.create("items")
    source.insert("items", [10, 11])
    with pytest.raises(CDCError, match="would merge its rows"):
        replicate(source, target, transforms=transform)


@into("sqlite")
def test_an_update_without_its_key_is_refused(source, target):
    source.create("items")
    source.insert("items", [1])
    replicate(source, target, transforms=drop("id"))
    source.update("items", 1, n=1)
    with pytest.raises(HandlerError, match="neither a key nor the old row"):
        replicate(source, target, transforms=drop("id"))
    assert rows(target, "items") == [(0, "text")]
