"""Queries for what people look at: filtered, ordered and a page at a time. No shard uses them."""
