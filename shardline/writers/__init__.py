"""Writers of shards and indexes."""
