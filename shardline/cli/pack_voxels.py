"""`shardline pack voxels`."""
