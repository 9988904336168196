"""What a Parquet file would take in memory, told from its page headers. Its footer may say less than is true.

The footer is parsed here too, since pyarrow aborts the process when it is asked about a column whose entry is corrupt.
"""

from typing import Any

# Fields of FileMetaData, RowGroup, ColumnChunk and ColumnMetaData.
_ROW_GROUPS, _COLUMNS, _METADATA = 4, 1, 3
_ALL_VALUES, _SIZE, _DATA_AT, _DICTIONARY_AT = 5, 7, 9, 11
# Fields of a PageHeader, and of the header of its own kind inside it.
_KIND, _UNPACKED, _PACKED, _VALUES = 1, 2, 3, 1
_DICTIONARY_PAGE = 2
# For each kind of page, the field of its own header, and the field of the encoding in that.
_KINDS = {0: (5, 2), _DICTIONARY_PAGE: (7, 2), 3: (8, 4)}
_ENCODINGS = {0: "PLAIN", 2: "PLAIN_DICTIONARY", 3: "RLE", 8: "RLE_DICTIONARY"}
# The types of Thrift's compact protocol.
_FALSE, _BYTE, _INT16, _INT32, _INT64, _BINARY, _LIST, _STRUCT = 2, 3, 4, 5, 6, 8, 9, 12
_DEEPEST = 12
_BYTES_PER_VALUE = 8


def weight(data: bytes) -> int:
    """Return a bound on the bytes of all values. Raise ValueError for what no index holds."""
    total = walked = 0
    try:
        footer, _ = _value(data[-8 - int.from_bytes(data[-8:-4], "little") : -8], 0, _STRUCT, _DEEPEST)
        for chunk in (column[_METADATA] for group in footer[_ROW_GROUPS] for column in group[_COLUMNS]):
            at, size = chunk[_DATA_AT], chunk[_SIZE]
            at = min(at, chunk.get(_DICTIONARY_AT) or at)
            # Chunks that overlapped could make this walk take quadratic time.
            if max(at + size, walked := walked + size) > len(data):
                raise ValueError("a column lies outside the file")
            total += _chunk_weight(data[at : at + size], chunk[_ALL_VALUES])
    except (LookupError, TypeError, AttributeError) as cause:
        raise ValueError("a header is cut, or of a kind that indexes do not use") from cause
    return total


def _chunk_weight(chunk: bytes, values: int) -> int:
    at = total = dictionary = 0
    while values > 0:
        page, at = _value(chunk, at, _STRUCT, _DEEPEST)
        field, encoding = _KINDS[page[_KIND]]
        own = page[field]
        at, total = at + page[_PACKED], total + page[_UNPACKED] + own[_VALUES] * _BYTES_PER_VALUE
        if page[_KIND] == _DICTIONARY_PAGE:
            dictionary += page[_UNPACKED]
        elif own[encoding] in _ENCODINGS:
            total, values = total + own[_VALUES] * dictionary, values - own[_VALUES]
        else:
            raise ValueError("a page has an encoding that indexes do not use")
    return total


def _value(data: bytes, at: int, kind: int, depth: int) -> tuple[Any, int]:
    """Return a number that is not negative, a list, a struct's fields by number, or else None; and where it ends."""
    if _INT16 <= kind <= _INT64 or kind == _BINARY:
        number, at = (data[at], at + 1) if data[at] < 128 else _varint(data, at)
        if kind == _BINARY:
            return None, at + number
        # The lowest bit is the sign.
        return None if number & 1 or number >> (64 if kind == _INT64 else 32) else number >> 1, at
    if kind == _STRUCT and depth:
        fields: dict[int, Any] = {}
        field = 0
        while (head := data[at]) > 15:
            field, kind = field + (head >> 4), head & 15
            fields[field], at = (None, at + 1) if kind <= _FALSE else _value(data, at + 1, kind, depth - 1)
        if not head:
            return fields, at + 1
    elif kind == _LIST and depth:
        items, kind = [], data[at] & 15
        count, at = (data[at] >> 4, at + 1) if data[at] < 240 else _varint(data, at + 1)
        for _ in range(min(count, len(data))):
            item, at = _value(data, at, kind, depth - 1)
            items.append(item)
        return items, at
    elif kind == _BYTE:
        return data[at], at + 1
    raise TypeError(kind)


def _varint(data: bytes, at: int) -> tuple[int, int]:
    number = 0
    for count in range(10):
        number |= (data[at + count] & 127) << 7 * count
        if data[at + count] < 128:
            return number, at + count + 1
    raise IndexError(at)
