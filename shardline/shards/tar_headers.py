"""The kernel that walks the headers of a stretch of tar: v7, ustar, GNU and PAX."""

import numpy as np

from shardline.shards.native import Array, Bytes, Ints, kernel

BLOCK = 512
RECORD = 20 * BLOCK
LONGEST_EXTENDED_HEADER = 1 << 20

# The columns of `entries`.
START, SIZE, TYPE = range(3)
FILE, HARD_LINK, SYMBOLIC_LINK = range(3)

# The items of `gap`.
ZEROS, BEGIN = range(2)

# Why a walk stopped.
MORE, BAD_HEADER, ZEROED, SPARSE, HEADER_TOO_LONG = range(5)

_USTAR, _PATH, _LINK, _SIZE, _SPARSE = (
    np.frombuffer(text, np.uint8) for text in (b"ustar\0", b"path=", b"linkpath=", b"size=", b"GNU.sparse.")
)
_NUL, _SPACE, _DOT, _SLASH, _UNDERSCORE, _ZERO = b"\0 ./_0"
_PAX, _SOLARIS_PAX, _GLOBAL, _LONG_NAME, _LONG_LINK, _GNU_SPARSE, _CONTINUED = b"xXgLKSM"


@kernel
def walk(data: Bytes, gap: Ints, entries: Ints, text: Bytes, cuts: Array) -> tuple[int, int, int]:
    """List the files and links whose headers lie in `data`, which starts at a header or a zero block.

    Each gets a row of `entries` and three strings in `text`, delimited by `cuts`: the key, the member's name with
    its dot (empty for a file that belongs to no sample, whose key is then its whole name), and a link's target.
    A file that reaches past `data` is listed only if it comes first, so that it can be read from its start.

    `gap` holds the count of zero blocks just passed and where, counted from `data`, the current one of several
    joined tars begins. The walk updates it.

    Return why the walk stopped, where the next one starts, and the count of entries.
    """
    count = resume = at = 0
    name_at = name_end = link_at = link_end = 0
    override = -1
    cuts[0] = 0
    while at + BLOCK <= len(data):
        header = data[at : at + BLOCK]
        total = 0
        for i in range(BLOCK):
            total += header[i]
        if total == 0:
            if resume != at:
                return BAD_HEADER, at, count
            gap[ZEROS] += 1
            at = resume = at + BLOCK
            continue
        if gap[ZEROS]:
            # A tar ends in two zero blocks, and perhaps more that fill its last record. Other zeros replaced members.
            if gap[ZEROS] == 1 or (gap[ZEROS] > 2 and (at - gap[BEGIN]) % RECORD):
                return ZEROED, at - gap[ZEROS] * BLOCK, count
            gap[ZEROS], gap[BEGIN] = 0, at
        size, kind, start = _number(header[124:136]), header[156], at + BLOCK
        if size < 0 or not _sums_up(header, total):
            return BAD_HEADER, at, count
        if kind in (_GNU_SPARSE, _CONTINUED):
            return SPARSE, at, count
        if kind in (_PAX, _SOLARIS_PAX, _GLOBAL, _LONG_NAME, _LONG_LINK):
            end = start + size
            if end - resume > LONGEST_EXTENDED_HEADER:
                return HEADER_TOO_LONG, at, count
            if end > len(data):
                break
            if kind == _LONG_NAME:
                name_at, name_end = start, end
            elif kind == _LONG_LINK:
                link_at, link_end = start, end
            while kind in (_PAX, _SOLARIS_PAX) and start < end and data[start] != _NUL:
                body = start
                while body < end and data[body] != _SPACE:
                    body += 1
                stop = start + _digits(data[start:body], 10)
                if not body + 1 < stop <= end:
                    return BAD_HEADER, at, count
                record = data[body + 1 : stop - 1]
                if _begins(record, _SPARSE):
                    return SPARSE, at, count
                if _begins(record, _PATH):
                    name_at, name_end = body + 1 + len(_PATH), stop - 1
                elif _begins(record, _LINK):
                    link_at, link_end = body + 1 + len(_LINK), stop - 1
                elif _begins(record, _SIZE):
                    override = _digits(record[len(_SIZE) :], 10)
                    if override < 0:
                        return BAD_HEADER, at, count
                start = stop
            pending = resume != at
            at += BLOCK + -(-size // BLOCK) * BLOCK
            if kind == _GLOBAL and not pending:
                resume = at
            continue

        is_file = kind in (_NUL, _ZERO, _ZERO + 7)
        size = 0 if _ZERO < kind < _ZERO + 7 else override if override >= 0 else size
        after = start + -(-size // BLOCK) * BLOCK
        if after > len(data) and resume > 0:
            break
        first = end = cuts[3 * count]
        if name_end > name_at:
            end = _append(text, end, data[name_at:name_end])
        else:
            if _begins(header[257:263], _USTAR) and header[345] != _NUL:
                end = _append(text, end, header[345:500]) + 1
                text[end - 1] = _SLASH
            end = _append(text, end, header[:100])
        if (is_file or kind in (_ZERO + 1, _ZERO + 2)) and end > first and text[end - 1] != _SLASH:
            cuts[3 * count + 1], cuts[3 * count + 2] = first + _key_length(text[first:end]), end
            if not is_file:
                end = _append(text, end, data[link_at:link_end] if link_end > link_at else header[157:257])
            cuts[3 * count + 3] = end
            entries[count, START], entries[count, SIZE] = start, size
            entries[count, TYPE] = FILE if is_file else kind - _ZERO
            count += 1
        at = resume = after
        name_at = name_end = link_at = link_end = 0
        override = -1
    return MORE, resume, count


@kernel
def first_header(data: Bytes) -> int:
    """Return where the first block lies that has the checksum of a header, or -1."""
    for at in range(0, len(data) - BLOCK + 1, BLOCK):
        header, total = data[at : at + BLOCK], 0
        for i in range(BLOCK):
            total += header[i]
        if total and _sums_up(header, total):
            return at
    return -1


@kernel
def _key_length(name: Bytes) -> int:
    """Return where the first dot of the last component is, or the whole length if `name` is no sample's member."""
    base = top = len(name)
    while base > 0 and name[base - 1] != _SLASH:
        base -= 1
    for i in range(base - 1, -1, -1):
        if name[i] == _SLASH:
            top = i
    fenced = top >= 4 and name[0] == name[1] == name[top - 2] == name[top - 1] == _UNDERSCORE
    if not fenced and name[base] != _DOT:
        for i in range(base, len(name)):
            if name[i] == _DOT:
                return i
    return len(name)


@kernel
def _append(text: Bytes, end: int, field: Bytes) -> int:
    for byte in field:
        if byte == _NUL:
            break
        text[end] = byte
        end += 1
    return end


@kernel
def _begins(field: Bytes, prefix: Bytes) -> bool:
    if len(field) < len(prefix):
        return False
    for i in range(len(prefix)):  # noqa: SIM110
        if field[i] != prefix[i]:
            return False
    return True


@kernel
def _digits(field: Bytes, base: int) -> int:
    """Read a number that spaces may precede and a NUL or a space may end. Return -1 if it is none."""
    value, begun = 0, False
    for byte in field:
        if byte == _NUL or (byte == _SPACE and begun):
            break
        if byte != _SPACE:
            if not 0 <= byte - _ZERO < base or value >> 56:
                return -1
            value, begun = value * base + (byte - _ZERO), True
    return value


@kernel
def _number(field: Bytes) -> int:
    if field[0] != 0x80:
        return _digits(field, 8)
    value = 0
    for byte in field[1:]:
        if value >> 52:
            return -1
        value = value << 8 | byte
    return value


@kernel
def _sums_up(header: Bytes, total: int) -> bool:
    for byte in header[148:156]:
        total += _SPACE - byte
    stored = _digits(header[148:156], 8)
    if stored == total:
        return True
    # Old writers summed the bytes as signed.
    for byte in header:
        total -= 256 * (byte >> 7)
    return stored == total and stored >= 0
