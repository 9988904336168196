"""Connect to a bucket with the credentials, region and endpoint that its provider's own command would use."""

import contextlib
import datetime
import os
import pathlib
import re
from typing import Any

from obstore.store import AzureStore, GCSStore, S3Store

from shardline.optional import extra

# obstore asks again five minutes before the time that it is given. botocore's keys last at least ten more.
_ASK_AGAIN = datetime.timedelta(minutes=6)
_GOOGLE_KEYS = {"service_account", "service_account_key", "application_credentials", "bearer_token"}
_AZURE_KEYS = {"account_key", "access_key", "master_key", "sas_key", "token"}
_PUBLIC_S3 = re.compile(r"https://s3(\.[a-z0-9-]+)?\.amazonaws\.com")

Connection = tuple[type, dict[str, Any]]
"""One of obstore's classes, and its arguments besides the bucket."""


def s3_client(options: dict[str, Any]) -> tuple[Any, Any]:
    """Return botocore's client and session."""
    import botocore.config
    import botocore.session

    session = botocore.session.Session(profile=options.get("profile"))
    if "access_key_id" in options:
        session.set_credentials(options["access_key_id"], options["secret_access_key"], options.get("session_token"))
    signed = not (options.get("skip_signature") or "credential_provider" in options) and session.get_credentials()
    config = botocore.config.Config(
        signature_version=None if signed else botocore.UNSIGNED,
        connect_timeout=10,
        read_timeout=10,
        retries={"max_attempts": 2},
    )
    client = session.create_client("s3", options.get("region"), endpoint_url=options.get("endpoint"), config=config)
    return client, session


def s3(bucket: str, options: dict[str, Any]) -> Connection:
    import botocore.exceptions

    client, session = s3_client(options)
    config: dict[str, Any] = {"region": client.meta.region_name.replace("aws-global", "us-east-1")}
    # Files are removed one at a time anyway, and several compatible services have no other way.
    config["disable_bulk_delete"] = True
    if options.pop("endpoint", None) or not _PUBLIC_S3.fullmatch(client.meta.endpoint_url):
        endpoint = client.meta.endpoint_url
        if (client.meta.config.s3 or {}).get("addressing_style") == "virtual":
            endpoint, config["virtual_hosted_style_request"] = endpoint.replace("://", f"://{bucket}.", 1), True
        # Under this name it also wins over AWS_ENDPOINT_URL_S3, which obstore reads by itself.
        config["aws_endpoint_url_s3"] = endpoint
    elif "region" not in options:
        # Even a denial names the bucket's region.
        with contextlib.suppress(botocore.exceptions.BotoCoreError):
            try:
                reply = client.head_bucket(Bucket=bucket)
            except botocore.exceptions.ClientError as denial:
                reply = denial.response
            config["region"] = reply["ResponseMetadata"]["HTTPHeaders"].get("x-amz-bucket-region", config["region"])

    def keys() -> dict[str, Any]:
        found = session.get_credentials().get_frozen_credentials()
        expiry = datetime.datetime.now(datetime.timezone.utc) + _ASK_AGAIN
        names = {"access_key_id": found.access_key, "secret_access_key": found.secret_key, "token": found.token}
        return {**names, "expires_at": expiry}

    if bundle := session.get_config_variable("ca_bundle"):
        trusted = {"root_certificate": pathlib.Path(bundle).read_bytes()}
        options["client_options"] = {**trusted, **options.get("client_options", {})}
    if "credential_provider" not in options:
        if options.pop("skip_signature", False) or not session.get_credentials():
            config["skip_signature"] = True
        else:
            keys()  # A login that has run out is told now. A later failure may pass, and is tried again.
            config["credential_provider"] = keys
    return S3Store, {**config, **{name: value for name, value in options.items() if name != "profile"}}


def google(bucket: str, options: dict[str, Any]) -> Connection:
    if endpoint := options.pop("endpoint", os.environ.get("STORAGE_EMULATOR_HOST")):
        options = {"base_url": endpoint if "://" in endpoint else f"http://{endpoint}", **options}
    # obstore signs writes even with skip_signature, and would ask the machine's metadata address for the token.
    anonymous = {"skip_signature": True, "credential_provider": lambda: {"token": "anonymous", "expires_at": None}}
    if options.keys() & {*_GOOGLE_KEYS, "credential_provider"}:
        return GCSStore, options
    if options.get("skip_signature") or os.environ.get("STORAGE_EMULATOR_HOST"):
        return GCSStore, {**options, **anonymous}
    auth, transport = extra("google.auth"), extra("google.auth.transport.requests")
    try:
        found, _ = auth.default(scopes=["https://www.googleapis.com/auth/devstorage.read_write"])
    except auth.exceptions.DefaultCredentialsError:
        return GCSStore, {**options, **anonymous}

    def token() -> dict[str, Any]:
        found.refresh(transport.Request())
        return {"token": found.token, "expires_at": found.expiry and found.expiry.replace(tzinfo=datetime.timezone.utc)}

    token()
    return GCSStore, {"credential_provider": token, **options}


def azure(container: str, options: dict[str, Any]) -> Connection:
    text = options.pop("connection_string", os.environ.get("AZURE_STORAGE_CONNECTION_STRING", ""))
    given = {name.lower(): value for name, _, value in (part.partition("=") for part in text.split(";"))}
    account = given.get("accountname") or os.environ.get("AZURE_STORAGE_ACCOUNT")
    suffix = given.get("endpointsuffix")
    found = {
        "account_name": account,
        "account_key": given.get("accountkey") or os.environ.get("AZURE_STORAGE_KEY"),
        "sas_key": given.get("sharedaccesssignature") or os.environ.get("AZURE_STORAGE_SAS_TOKEN"),
        "endpoint": given.get("blobendpoint") or (suffix and f"https://{account}.blob.{suffix}"),
        "use_emulator": given.get("usedevelopmentstorage"),
    }
    if options.get("account_name", account) != account and account:
        found = {}
    own = {*_AZURE_KEYS, "client_secret", "credential_provider", "skip_signature", "use_emulator"}
    # obstore prefers a key to a SAS, so one that was found must not stand beside one that was given.
    overridden = _AZURE_KEYS if own & options.keys() else ()
    config = {**{name: value for name, value in found.items() if value and name not in overridden}, **options}
    if own & config.keys() or any(os.environ.get(f"AZURE_STORAGE_{name.upper()}") for name in _AZURE_KEYS):
        return AzureStore, config
    identity = extra("azure.identity").DefaultAzureCredential()

    def token() -> dict[str, Any]:
        found = identity.get_token("https://storage.azure.com/.default")
        return {"token": found.token, "expires_at": datetime.datetime.fromtimestamp(found.expires_on).astimezone()}

    try:
        token()
    except extra("azure.core.exceptions").ClientAuthenticationError:
        return AzureStore, {"skip_signature": True, **config}
    return AzureStore, {"credential_provider": token, **config}


CONNECT = {"s3": s3, "gs": google, "az": azure}


def abort_uploads(bucket: str, folder: str, options: dict[str, Any]) -> None:
    """Abort a dataset's open multipart uploads, for which S3 would bill for ever. obstore cannot."""
    import botocore.exceptions

    with contextlib.suppress(botocore.exceptions.BotoCoreError, botocore.exceptions.ClientError):
        client, _ = s3_client(options)
        for stem in ("shard-", ".shardline/"):
            prefix = f"{folder}/{stem}".lstrip("/")
            for page in client.get_paginator("list_multipart_uploads").paginate(Bucket=bucket, Prefix=prefix):
                for upload in page.get("Uploads", ()):
                    if stem != "shard-" or "/" not in upload["Key"].removeprefix(prefix):
                        client.abort_multipart_upload(Bucket=bucket, Key=upload["Key"], UploadId=upload["UploadId"])
