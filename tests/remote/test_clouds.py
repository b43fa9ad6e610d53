"""What the real clients of GCS and Azure taught, with neither installed. consumers/clouds runs them."""

import os

import pytest

from prep.core.addresses import bucket_address, bucket_name, split_bucket
from prep.core.errors import BadAddress
from prep.io.paths import Url
from prep.io.remote import client, objects
from prep.io.remote.client import Refused, RemoteError
from prep.io.remote.failures import permanent
from prep.io.remote.objects import FOLDER, Info, Page
from prep.io.remote.providers.azure_accounts import account_options

SPELLINGS = [
    "abfss://box@other.dfs.core.windows.net",
    "abfs://box@OTHER",
    "wasbs://box@other.blob.core.windows.net",
    "az://other.blob.core.windows.net/box",
]


@pytest.fixture(autouse=True)
def no_credentials(monkeypatch):
    for name in [name for name in os.environ if name.startswith("AZURE_STORAGE_")]:
        monkeypatch.delenv(name)


@pytest.mark.parametrize("root", SPELLINGS)
def test_every_spelling_leads_to_its_account(root):
    url = bucket_address(f"{root}/a/take #1?.wav")
    assert split_bucket(url) == (root, "a/take #1?.wav")
    assert (bucket_name(root), str(Url(url).parents[-1])) == ("box", root)
    expected = {"account_name": "other", "account_host": "other.blob.core.windows.net"}
    # A login serves every account, whichever is the default.
    for settings in ({}, {"account_name": "mine"}, {"connection_string": "accountname=other;AccountKey=a=="}):
        assert account_options(url, settings) == expected


@pytest.mark.parametrize(
    "variables",
    [
        {"CONNECTION_STRING": "AccountName=mine;AccountKey=a==", "ACCOUNT_NAME": "other"},
        {"CONNECTION_STRING": "AccountName=other;BlobEndpoint=https://mine.blob.core.windows.net/"},
        {"CONNECTION_STRING": "BlobEndpoint=http://127.0.0.1:10000/mine;SharedAccessSignature=sv=1&sig=a"},
        {"CONNECTION_STRING": "BlobEndpoint=https://files.example.com;SharedAccessSignature=sv=1&sig=a"},
        {"CONNECTION_STRING": "AccountName=other;EndpointSuffix=core.chinacloudapi.cn;AccountKey=a=="},
        {"CONNECTION_STRING": "UseDevelopmentStorage=true"},
        {"ACCOUNT_NAME": "mine", "ACCOUNT_KEY": "a=="},
        {"ACCOUNT_NAME": "mine", "SAS_TOKEN": "sv=1&sig=a"},
    ],
)
def test_credentials_of_another_account_are_an_error(variables, monkeypatch):
    for name, value in variables.items():
        monkeypatch.setenv(f"AZURE_STORAGE_{name}", value)
    with pytest.raises(RemoteError, match="is in the storage account 'other', but"):
        account_options(f"{SPELLINGS[0]}/a", {})


@pytest.mark.parametrize("root", [SPELLINGS[0], "az://box"])
@pytest.mark.parametrize(
    "settings",
    [
        {"connection_string": "AccountName=mine,AccountKey=s3cret=="},
        {"connection_string": "AccountName=mine\nAccountKey=s3cret=="},
        {"connection_string": "BlobEndpoint=https://files.example.com/mine SharedAccessSignature=sig=s3cret"},
        {"account_name": "s3cret==", "account_key": "mine"},
    ],
)
def test_mistyped_credentials_are_not_repeated(root, settings):
    with pytest.raises(Refused) as raised:
        account_options(f"{root}/a", settings)
    assert "s3cret" not in str(raised.value)


@pytest.mark.parametrize("host", ["example.com", "other.blob.core.windows.net.example.com"])
def test_only_azures_hosts_are_accounts(host):
    with pytest.raises(RemoteError, match="is no Azure storage account"):
        account_options(f"abfss://box@{host}/a", {})


@pytest.mark.parametrize(
    ("written", "message"),
    [
        ("https://mine.blob.core.windows.net/box/a", "as abfss://box@mine.dfs.core.windows.net/a$"),
        ("az://mine.blob.core.windows.net", "names no bucket"),
        ("abfss://@mine.dfs.core.windows.net/a", "names no bucket"),
    ],
)
def test_other_addresses_are_put_right(written, message):
    with pytest.raises(BadAddress, match=message):
        bucket_address(written)


def error(kind, message, **fields):
    return type(kind, (Exception,), fields)(message)


@pytest.mark.parametrize(
    ("raised", "kind", "words"),
    [
        (OSError("Forbidden: b/box/o\nme lacks storage.objects.list."), Refused, "(me lacks storage.objects.list)"),
        (error("HttpError", "Invalid Credentials, 401", code=401), Refused, "Invalid Credentials"),
        (error("HttpResponseError", "No.\nErrorCode:AuthorizationFailure", status_code=403), Refused, "Authorization"),
        (error("ClientAuthenticationError", "DefaultAzureCredential failed"), Refused, "DefaultAzureCredential"),
        (error("TokenRetrievalError", "Token has expired"), Refused, "Token has expired"),
        (error("ResourceNotFoundError", "No container", status_code=404), FileNotFoundError, "no such"),
        (error("ResourceExistsError", "No.\nErrorCode:BlobArchived", status_code=409), RemoteError, "BlobArchived"),
        (ModuleNotFoundError(name="gcsfs"), RemoteError, "extra 'gcs'"),
    ],
)
def test_a_refusal_is_named_and_not_tried_again(raised, kind, words):
    found = permanent("gs://box/a", raised)
    assert type(found) is kind
    assert words in str(found)


@pytest.mark.parametrize(
    "raised",
    [
        error("HttpError", "Slow down", code=429),
        error("HttpResponseError", "ServerBusy", status_code=503),
        error("HttpResponseError", "ErrorCode:Md5Mismatch", status_code=400),
        error("ContentLengthError", "Not enough data", code=400),
        ConnectionResetError(),
    ],
)
def test_an_outage_is_tried_again(raised):
    assert permanent("az://box/a", raised) is None


def test_placeholders_are_not_files(monkeypatch):
    empty, full = Info(0, "1"), Info(11, "1")
    keys = {"in/": empty, "in/a": empty, "in/a/x.wav": full, "in/b/": full, "in/c": FOLDER, "in/d.txt": empty}

    class Bucket:
        def describe(self, bucket, key):
            return keys[key]

        def list_page(self, bucket, prefix, query):
            return Page({key: info for key, info in keys.items() if key.startswith(prefix)}, None)

    monkeypatch.setattr(client, "_filesystem", lambda *_: Bucket())
    monkeypatch.setattr(objects, "_infos", {})
    assert list(objects.all_below("gs://box/in")) == ["a/x.wav", "d.txt"]
    assert [objects.look(f"gs://box/in/{name}").is_folder for name in ("a", "c", "d.txt")] == [True, True, False]
