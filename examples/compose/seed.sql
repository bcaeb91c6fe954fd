-- The source of the example: a second database on the same server. For psql.
CREATE DATABASE shop;
\connect shop

CREATE TABLE customers (
    id integer PRIMARY KEY,
    name varchar(40) NOT NULL,
    updated_at timestamptz NOT NULL DEFAULT now()
);
CREATE TABLE invoices (
    id integer PRIMARY KEY,
    customer_id integer NOT NULL REFERENCES customers,
    total numeric(10, 2) NOT NULL,
    updated_at timestamptz NOT NULL DEFAULT now()
);

INSERT INTO customers SELECT n, 'Customer ' || n, now() - interval '1 day' FROM generate_series(1, 200) AS n;
INSERT INTO invoices SELECT n, n % 200 + 1, n * 0.07, now() - interval '1 day' FROM generate_series(1, 20000) AS n;
ANALYZE;
