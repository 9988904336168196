"""Dataset repositories on the Hugging Face Hub."""

from dataclasses import dataclass

from shardline.optional import extra
from shardline.storage import network
from shardline.storage.address import Stat, Store
from shardline.storage.network import PassingError
from shardline.storage.web import WebStore, asked_wait


@dataclass(frozen=True)
class HubStore(WebStore):
    """`origin` is `owner/name`. The endpoint and the token are those of the `hf` command."""

    revision: str | None = None

    def url(self, path: str) -> str:
        return f"hf://datasets/{self.origin}{f'@{self.revision}' if self.revision else ''}{path}"

    def parts(self, path: str) -> list[str]:
        return Store.parts(self, path)

    def child(self, folder: str, name: str) -> str:
        return Store.child(self, folder, name)

    def files(self, folder: str, deep: bool = False) -> dict[str, Stat]:
        hub, prefix = extra("huggingface_hub"), folder.strip("/")

        def attempt() -> dict[str, Stat]:
            try:
                tree = hub.HfApi(headers=dict(self.headers)).list_repo_tree(
                    self.origin, prefix or None, recursive=deep, revision=self.revision, repo_type="dataset"
                )
                paths = [entry.path for entry in tree if hasattr(entry, "size")]
            except hub.errors.EntryNotFoundError:
                return {}
            except hub.errors.HfHubHTTPError as error:
                reply = error.response
                raise network.refusal(reply.status_code, self.url(folder), wait=asked_wait(reply.headers)) from None
            except Exception as error:  # Its releases differ in their HTTP library.
                raise PassingError(f"the listing fails ({type(error).__name__})") from None
            return {path.removeprefix(prefix).lstrip("/"): Stat(None, None) for path in paths}

        return self.patience.run(attempt, self.url(folder))

    def _target(self, path: str) -> tuple[str, dict[str, str]]:
        hub = extra("huggingface_hub")
        url = hub.hf_hub_url(self.origin, path.lstrip("/"), repo_type="dataset", revision=self.revision)
        return url, {**hub.utils.build_hf_headers(), **dict(self.headers)}
