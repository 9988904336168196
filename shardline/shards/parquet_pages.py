"""What a Parquet file would take in memory, told from its page headers. Its footer may say less than is true."""

from typing import Any

import pyarrow.parquet as pq

_PLAIN, _RLE, _DICTIONARIES = 0, 3, (2, 8)
# The fields of a PageHeader, and of the header of its own kind inside it.
_KIND, _UNPACKED, _PACKED, _VALUES = 1, 2, 3, 1
_DICTIONARY_PAGE = 2
# For each kind of page, the field of its own header, and the field of the encoding in that.
_KINDS = {0: (5, 2), _DICTIONARY_PAGE: (7, 2), 3: (8, 4)}
# The types of Thrift's compact protocol.
_FLAGS, _INT32, _INT64, _BINARY, _STRUCT = (1, 2), 5, 6, 8, 12
_BYTES_PER_VALUE = 8


def weight(data: bytes, metadata: pq.FileMetaData) -> int:
    """Return a bound on the bytes of all values. Raise ValueError for pages of a kind that no index has."""
    total = left = 0
    for group in map(metadata.row_group, range(metadata.num_row_groups)):
        if group.num_columns != metadata.num_columns:
            raise ValueError("its row groups have different columns")
        for chunk in map(group.column, range(group.num_columns)):
            at, size, values = chunk.data_page_offset, chunk.total_compressed_size, chunk.num_values
            if chunk.has_dictionary_page and 0 < chunk.dictionary_page_offset < at:
                at = chunk.dictionary_page_offset
            # Chunks that overlapped could make this walk take quadratic time.
            if min(at, size) < 0 or max(at + size, left := left + size) > len(data):
                raise ValueError("a column lies outside the file")
            total += _chunk_weight(data[at : at + size], values) if values else 0
    return total


def _chunk_weight(chunk: bytes, values: int) -> int:
    at = total = dictionary = 0
    try:
        while values > 0:
            page, at = _struct(chunk, at, 3)
            field, encoding = _KINDS[page[_KIND]]
            own = page[field]
            at, total = at + page[_PACKED], total + page[_UNPACKED] + own[_VALUES] * _BYTES_PER_VALUE
            if page[_KIND] == _DICTIONARY_PAGE:
                dictionary += page[_UNPACKED]
                continue
            if own[encoding] not in (_PLAIN, _RLE, *_DICTIONARIES):
                raise ValueError("a page has an encoding that indexes do not use")
            total, values = total + own[_VALUES] * dictionary, values - own[_VALUES]
    except (LookupError, TypeError) as cause:
        raise ValueError("a page header is cut, or of a kind that indexes do not use") from cause
    return total


def _struct(data: bytes, at: int, depth: int) -> tuple[dict[int, Any], int]:
    """Return a struct's 32-bit numbers and structs by field, and where it ends."""
    fields: dict[int, Any] = {}
    field = 0
    while head := data[at]:
        field, kind, at = field + (head >> 4), head & 15, at + 1
        if head < 16 or not depth or kind not in (*_FLAGS, _INT32, _INT64, _BINARY, _STRUCT):
            raise TypeError(kind)
        if kind == _STRUCT:
            fields[field], at = _struct(data, at, depth - 1)
        elif kind not in _FLAGS:
            number, at = _varint(data, at)
            if kind == _BINARY:
                at += number
            # The lowest bit is the sign.
            elif kind == _INT32 and not number & 1 and not number >> 32:
                fields[field] = number >> 1
    return fields, at + 1


def _varint(data: bytes, at: int) -> tuple[int, int]:
    number = 0
    for count in range(10):
        number |= (data[at + count] & 127) << 7 * count
        if data[at + count] < 128:
            return number, at + count + 1
    raise IndexError(at)
