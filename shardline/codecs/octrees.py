from shardline.codecs.codec import Codec

CODEC = Codec()
