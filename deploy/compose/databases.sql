CREATE DATABASE shop;
CREATE DATABASE billing;
CREATE DATABASE ledger;

\connect shop
CREATE TABLE orders (id bigserial PRIMARY KEY, sku text NOT NULL, amount integer NOT NULL);

\connect billing
-- The table has no unique key, so that duplicate processing would be visible as a duplicate row.
CREATE TABLE invoices (order_id bigint NOT NULL, amount integer NOT NULL);
