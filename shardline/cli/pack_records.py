"""`shardline pack caffe`, `caffe2`, `tfrecord`, `coco`, `voc` and `table`."""
