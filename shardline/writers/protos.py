"""The protobuf messages of Caffe, Caffe2 and TensorFlow, as far as they are read, with no need for those programs."""

import functools
from typing import Any

from shardline.errors import SourceError
from shardline.optional import extra

# A field is "number name type", and a star makes it a list. Text in records is bytes, since it need not be UTF-8.
_MESSAGES = {
    "Datum": "1 channels int32, 2 height int32, 3 width int32, 4 data bytes, 5 label int32, 6 float_data float*, "
    "7 encoded bool, 8 labels float*",
    "AnnotatedDatum": "1 datum Datum, 3 groups AnnotationGroup*",
    "AnnotationGroup": "1 label int32, 2 annotations Annotation*",
    "Annotation": "2 box Box",
    "Box": "1 xmin float, 2 ymin float, 3 xmax float, 4 ymax float, 5 label int32, 6 difficult bool",
    "TensorProtos": "1 tensors Tensor*",
    "Tensor": "1 dims int64*, 3 floats float*, 4 ints int32*, 5 data bytes, 6 strings bytes*, 9 doubles double*, "
    "10 longs int64*",
    "Example": "1 features Features",
    "Features": "1 entries Entry*",
    "Entry": "1 name bytes, 2 feature Feature",
    "Feature": "1 strings Strings, 2 floats Floats, 3 ints Ints",
    "Strings": "1 values bytes*",
    "Floats": "1 values float*",
    "Ints": "1 values int64*",
    "LabelMap": "1 item LabelMapItem*",
    "LabelMapItem": "1 name string, 2 id int32, 3 display_name string, 4 label int32",
}


@functools.cache
def message(name: str) -> Any:
    descriptors = extra("google.protobuf.descriptor_pb2")
    file, kinds = descriptors.FileDescriptorProto(name="records.proto"), descriptors.FieldDescriptorProto
    for title, fields in _MESSAGES.items():
        described = file.message_type.add(name=title)
        for number, field, listed in map(str.split, fields.split(",")):
            kind = listed.rstrip("*")
            typed = (
                {"type_name": "." + kind} if kind in _MESSAGES else {"type": kinds.Type.Value(f"TYPE_{kind.upper()}")}
            )
            label = kinds.LABEL_OPTIONAL if kind == listed else kinds.LABEL_REPEATED
            described.field.add(name=field, number=int(number), label=label, **typed)
    pool = extra("google.protobuf.descriptor_pool").DescriptorPool()
    pool.Add(file)
    return extra("google.protobuf.message_factory").GetMessageClass(pool.FindMessageTypeByName(name))


def parse(name: str, data: bytes | memoryview, remedy: str) -> Any:
    try:
        return message(name).FromString(data)
    except extra("google.protobuf.message").DecodeError as cause:
        raise SourceError(f"it is no {name} message", remedy) from cause
