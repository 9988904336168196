"""`shardline pack reid`."""
