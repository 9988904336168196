"""Tar shards, their index and the manifest."""
