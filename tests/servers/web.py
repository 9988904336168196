"""A web server for a folder, which can also play the Hugging Face Hub."""

import json
import re
from urllib.parse import unquote, urlsplit

from tests.servers.proxy import Handler, Server


class Web(Server):
    """`guard(handler)` may answer a request itself, and then returns True. `seen` lists paths and headers."""

    def __init__(self, root, ranges=True, versions=True, guard=None):
        super().__init__(_Files)
        self.root, self.ranges, self.versions, self.guard, self.seen = root, ranges, versions, guard, []


class _Files(Handler):
    def do_GET(self):
        web = self.server
        web.seen.append((self.path, self.headers))
        if web.guard and web.guard(self):
            return None
        path = web.root / unquote(urlsplit(self.path).path).lstrip("/")
        if not path.is_file():
            return self.answer(404)
        data, status = path.read_bytes(), path.stat()
        headers = {"ETag": f'"{status.st_mtime_ns}-{status.st_size}"'} if web.versions else {}
        if web.ranges and (asked := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))):
            first, last = int(asked[1]), min(int(asked[2]), len(data) - 1)
            if first > last:
                return self.answer(416)
            return self.answer(
                206, data[first : last + 1], Content_Range=f"bytes {first}-{last}/{len(data)}", **headers
            )
        return self.answer(200, data, **headers)


def hub(root, files_url, token):
    """Return a guard that answers as the Hub does for `owner/name`: listings by page, and files by redirect."""

    def guard(handler):
        parts = urlsplit(handler.path)
        if handler.headers.get("Authorization") != f"Bearer {token}":
            handler.answer(401)
        elif found := re.fullmatch(r"/datasets/owner/name/resolve/[^/]+/(.+)", parts.path):
            handler.answer(302, Location=f"{files_url}/{found[1]}?signature=secret")
        elif found := re.fullmatch(r"/api/datasets/owner/name/tree/[^/]+/?(.*)", parts.path):
            folder, deep = root / unquote(found[1]), "recursive=true" in parts.query.lower()
            if not folder.is_dir():
                handler.answer(404, X_Error_Code="EntryNotFound")
                return True
            paths = sorted(path for path in folder.glob("**/*" if deep else "*") if path.is_file())
            first = int(page[1]) if (page := re.search(r"cursor=(\d+)", parts.query)) else 0
            entries = [
                {"type": "file", "path": str(path.relative_to(root)), "size": path.stat().st_size, "oid": "0"}
                for path in paths[first : first + 2]
            ]
            link = f'<{handler.server.url}{parts.path}?recursive={deep}&cursor={first + 2}>; rel="next"'
            handler.answer(200, json.dumps(entries).encode(), **({"Link": link} if first + 2 < len(paths) else {}))
        else:
            handler.answer(404)
        return True

    return guard
