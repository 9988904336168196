"""Real storage servers on loopback, for tests and benchmarks."""

import base64
import contextlib
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import botocore.config
import botocore.session

# With no keys in sight, cloud clients ask a metadata address for some.
OFFLINE = {
    "AWS_ACCESS_KEY_ID": "dummy",
    "AWS_SECRET_ACCESS_KEY": "dummy",
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_ENDPOINT_URL": "http://127.0.0.1:9",
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_METADATA_ENDPOINT": "http://127.0.0.1:9",
    "AZURE_MSI_ENDPOINT": "http://127.0.0.1:9",
    "AZURE_POD_IDENTITY_AUTHORITY_HOST": "http://127.0.0.1:9",
    "GCE_METADATA_HOST": "127.0.0.1:9",
    "GCE_METADATA_IP": "127.0.0.1:9",
    "NO_ALBUMENTATIONS_UPDATE": "1",
}
KEYS = {"access_key_id": "dummy", "secret_access_key": "dummy"}
AZURE_ACCOUNT, AZURE_KEY = "tests", base64.b64encode(b"dummy").decode()
PUBLIC = "public"
"""A bucket that anyone may read and write."""

_TOOLS = Path(__file__).parents[2] / ".tools"
_START_SECONDS = 120


def find(program):
    """Look where `make servers` installs programs, then on the PATH."""
    folders = [_TOOLS / "seaweedfs/bin", _TOOLS / "node_modules/.bin", Path(sys.executable).parent]
    return shutil.which(program, path=os.pathsep.join([*map(str, folders), os.environ["PATH"]]))


def free_ports(count):
    with contextlib.ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


@contextlib.contextmanager
def running(arguments, folder, ready, env=None):
    """Run a server until the block ends. It is up once `ready` stops raising."""
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "log").open("w") as log:
        options = {"cwd": folder, "stdout": log, "stderr": log, "start_new_session": True}
        server = subprocess.Popen(list(map(str, arguments)), env={**os.environ, **(env or {})}, **options)
    try:
        deadline = time.monotonic() + _START_SECONDS
        while True:
            try:
                ready()
                break
            except Exception as error:
                if server.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(
                        f"{arguments[0]} did not start:\n{(folder / 'log').read_text()[-3000:]}"
                    ) from error
                time.sleep(0.2)
        yield
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGKILL)
        server.wait()


def s3_client(endpoint):
    config = botocore.config.Config(retries={"max_attempts": 0}, s3={"addressing_style": "path"})
    keys = {f"aws_{name}": value for name, value in KEYS.items()}
    return botocore.session.Session().create_client("s3", "us-east-1", endpoint_url=endpoint, config=config, **keys)


@contextlib.contextmanager
def s3(folder):
    """Yield the endpoint of SeaweedFS, or else of moto, with the buckets `data` and `PUBLIC`."""
    port, *others = free_ports(8)
    client = s3_client(endpoint := f"http://127.0.0.1:{port}")

    def ready():
        for bucket in ("data", PUBLIC):
            with contextlib.suppress(client.exceptions.BucketAlreadyExists, client.exceptions.BucketAlreadyOwnedByYou):
                client.create_bucket(Bucket=bucket)
            client.put_object(Bucket=bucket, Key="ready", Body=bytes(100_000))
        if not weed:
            rule = {
                "Effect": "Allow",
                "Principal": "*",
                "Action": "s3:GetObject",
                "Resource": f"arn:aws:s3:::{PUBLIC}/*",
            }
            client.put_bucket_policy(Bucket=PUBLIC, Policy=json.dumps({"Version": "2012-10-17", "Statement": [rule]}))

    arguments = [sys.executable, "-m", "moto.server", "--host", "127.0.0.1", "--port", port]
    if weed := find("weed"):
        folder.mkdir(parents=True, exist_ok=True)
        identities = [
            {"name": "owner", "credentials": [{"accessKey": "dummy", "secretKey": "dummy"}], "actions": ["Admin"]},
            {"name": "reader", "credentials": [{"accessKey": "reader", "secretKey": "reader"}], "actions": ["Read"]},
            {"name": "anonymous", "actions": [f"{action}:{PUBLIC}" for action in ("Read", "List", "Write")]},
        ]
        (folder / "s3.json").write_text(json.dumps({"identities": identities}))
        names = "s3.port.grpc master.port master.port.grpc volume.port volume.port.grpc filer.port filer.port.grpc"
        arguments = [weed, "server", "-s3", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-dir=.", "-s3.config=s3.json"]
        arguments += ["-master.telemetry=false", "-master.volumeSizeLimitMB=4000", "-volume.max=100"]
        arguments += ["-master.raftHashicorp", "-master.electionTimeout=1s", "-s3.port.iceberg=0", f"-s3.port={port}"]
        arguments += [f"-{name}={number}" for name, number in zip(names.split(), others, strict=True)]
    with running(arguments, folder, ready):
        yield endpoint


@contextlib.contextmanager
def azurite(folder):
    """Yield the connection string of an Azurite that has the container `data`."""
    from azure.storage.blob import BlobServiceClient

    (port,) = free_ports(1)
    text = f"AccountName={AZURE_ACCOUNT};AccountKey={AZURE_KEY};BlobEndpoint=http://127.0.0.1:{port}/{AZURE_ACCOUNT}"
    arguments = [find("azurite-blob"), "--blobHost", "127.0.0.1", "--blobPort", port, "--silent"]
    arguments += ["--disableTelemetry", "--skipApiVersionCheck", "--inMemoryPersistence"]
    service = BlobServiceClient.from_connection_string(text, retry_total=0)
    accounts = {"AZURITE_ACCOUNTS": f"{AZURE_ACCOUNT}:{AZURE_KEY}"}
    with running(arguments, folder, lambda: service.create_container("data"), accounts):
        yield text
