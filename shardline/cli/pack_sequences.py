"""`shardline pack segmentation` and `text`."""
