CREATE SCHEMA cdc_engine;
CREATE FUNCTION cdc_engine.capture() RETURNS trigger
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET "DateStyle" TO 'iso'
    SET "TimeZone" TO 'utc'
    SET "IntervalStyle" TO 'iso_8601'
    SET extra_float_digits TO '3'
    SET bytea_output TO 'hex'
    AS $$ BEGIN
    INSERT INTO cdc_engine.changes (relation, op, columns, old, new)
    SELECT coalesce(pg_partition_root(TG_RELID)::oid, TG_RELID), left(TG_OP, 1),
           array_to_json(ARRAY(
               SELECT ARRAY[attname::text, atttypid::text, atttypmod::text] FROM pg_attribute
                WHERE attrelid = TG_RELID AND attnum > 0 AND NOT attisdropped ORDER BY attnum)),
           OLD::text, NEW::text;
    IF current_setting('max_prepared_transactions') = '0' THEN NOTIFY cdc_engine_changes; END IF;
    RETURN NULL;
END $$;
CREATE TABLE cdc_engine.changes (
    xid xid8 DEFAULT pg_current_xact_id() NOT NULL,
    id bigint NOT NULL,
    at timestamp with time zone DEFAULT clock_timestamp() NOT NULL,
    relation oid NOT NULL,
    op "char" NOT NULL,
    columns json,
    old text,
    new text
);
ALTER TABLE cdc_engine.changes ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME cdc_engine.changes_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE cdc_engine.readers (
    name text NOT NULL,
    token text NOT NULL,
    tables oid[] NOT NULL,
    handled pg_snapshot NOT NULL,
    expires timestamp with time zone,
    format integer NOT NULL
);
CREATE TABLE public.items (
    id integer NOT NULL,
    n integer,
    body text
);
INSERT INTO cdc_engine.changes (xid, id, at, relation, op, columns, old, new) OVERRIDING SYSTEM VALUE VALUES ('764', 4, '2027-01-05 07:49:56.70899+00', 16441, 'I', '[["id","23","-1"],["n","23","-1"],["body","25","-1"]]', NULL, '(7,0,text)');
INSERT INTO cdc_engine.changes (xid, id, at, relation, op, columns, old, new) OVERRIDING SYSTEM VALUE VALUES ('764', 5, '2027-01-05 07:49:56.709101+00', 16441, 'I', '[["id","23","-1"],["n","23","-1"],["body","25","-1"]]', NULL, '(8,0,text)');
INSERT INTO cdc_engine.changes (xid, id, at, relation, op, columns, old, new) OVERRIDING SYSTEM VALUE VALUES ('764', 6, '2027-01-05 07:49:56.709166+00', 16441, 'I', '[["id","23","-1"],["n","23","-1"],["body","25","-1"]]', NULL, '(9,0,text)');
INSERT INTO cdc_engine.changes (xid, id, at, relation, op, columns, old, new) OVERRIDING SYSTEM VALUE VALUES ('765', 7, '2027-01-05 07:49:57.166108+00', 16441, 'U', '[["id","23","-1"],["n","23","-1"],["body","25","-1"]]', '(1,0,text)', '(1,1,ü)');
INSERT INTO cdc_engine.changes (xid, id, at, relation, op, columns, old, new) OVERRIDING SYSTEM VALUE VALUES ('766', 8, '2027-01-05 07:49:57.182797+00', 16441, 'U', '[["id","23","-1"],["n","23","-1"],["body","25","-1"]]', '(2,0,text)', '(20,0,text)');
INSERT INTO cdc_engine.changes (xid, id, at, relation, op, columns, old, new) OVERRIDING SYSTEM VALUE VALUES ('767', 9, '2027-01-05 07:49:57.188942+00', 16441, 'D', '[["id","23","-1"],["n","23","-1"],["body","25","-1"]]', '(3,0,text)', NULL);
INSERT INTO cdc_engine.readers (name, token, tables, handled, expires, format) VALUES ('sample', 'c172fc31c8a00f77', '{16441}', '763:763:', NULL, 1);
INSERT INTO public.items (id, n, body) VALUES (4, 0, 'text');
INSERT INTO public.items (id, n, body) VALUES (5, 0, 'text');
INSERT INTO public.items (id, n, body) VALUES (6, 0, 'text');
INSERT INTO public.items (id, n, body) VALUES (7, 0, 'text');
INSERT INTO public.items (id, n, body) VALUES (8, 0, 'text');
INSERT INTO public.items (id, n, body) VALUES (9, 0, 'text');
INSERT INTO public.items (id, n, body) VALUES (1, 1, 'ü');
INSERT INTO public.items (id, n, body) VALUES (20, 0, 'text');
SELECT pg_catalog.setval('cdc_engine.changes_id_seq', 9, true);
ALTER TABLE ONLY cdc_engine.changes
    ADD CONSTRAINT changes_pkey PRIMARY KEY (xid, id);
ALTER TABLE ONLY cdc_engine.readers
    ADD CONSTRAINT readers_pkey PRIMARY KEY (name);
ALTER TABLE ONLY public.items
    ADD CONSTRAINT items_pkey PRIMARY KEY (id);
CREATE TRIGGER "0_cdc_engine" AFTER INSERT OR DELETE OR UPDATE ON public.items FOR EACH ROW EXECUTE FUNCTION cdc_engine.capture();
ALTER TABLE public.items ENABLE ALWAYS TRIGGER "0_cdc_engine";
CREATE TRIGGER "0_cdc_engine_truncate" AFTER TRUNCATE ON public.items FOR EACH STATEMENT EXECUTE FUNCTION cdc_engine.capture();
ALTER TABLE public.items ENABLE ALWAYS TRIGGER "0_cdc_engine_truncate";
REVOKE ALL ON FUNCTION cdc_engine.capture() FROM PUBLIC;
