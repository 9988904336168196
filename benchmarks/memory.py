"""A process's resident memory, as Linux reports it."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True, slots=True)
class Memory:
    """Bytes. `resident` includes pages of mapped files, which belong to the page cache; `private` leaves them out."""

    resident: int = 0
    private: int = 0

    def __sub__(self, other: "Memory") -> "Memory":
        return Memory(self.resident - other.resident, self.private - other.private)

    def highest(self, other: "Memory") -> "Memory":
        return Memory(max(self.resident, other.resident), max(self.private, other.private))


def read(pid: int) -> Memory:
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    sizes = {name: int(size) * 1024 for name, size, _ in (line.split() for line in lines if line.startswith("Rss"))}
    return Memory(sum(sizes.values()), sum(sizes.values()) - sizes.get("RssFile:", 0))
