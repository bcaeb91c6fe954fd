"""Storage areas in an S3 server on loopback: moto's, or the one at TEST_S3_URL."""

import uuid

import pytest

from pipelines.errors import StorageError
from pipelines.operations.register import maintenance
from tests.files.lifecycle import FIRST, LOADED, archive, as_text, export, feed, ingested, prices, through_duckdb
from tests.support.marks import slow_except
from tests.support.servers import PASSWORD
from tests.support.site import on_sqlite

pytestmark = on_sqlite
AREAS = ("inbox", "data", "archive", "trash", "failed")


@pytest.fixture
def bucket(site, s3_endpoint, monkeypatch):
    monkeypatch.setenv("S3_SECRET", PASSWORD)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    name = f"test-{uuid.uuid4().hex}"
    options = {"s3": {"endpoint_url": s3_endpoint, "key": "tester", "secret": "${S3_SECRET}"}}
    site.change(storage={"options": options, **{area: f"s3://{name}/{area}" for area in AREAS}})
    site.area("inbox").system.call_s3("create_bucket", Bucket=name)
    return name


@pytest.mark.parametrize("local", slow_except([(), ("inbox", "trash")], ()), ids=["all in the store", "across stores"])
def test_a_file_goes_from_inbox_to_purge(site, bucket, local):
    site.change(storage={area: area for area in local})
    ingested(site)
    site.put("prices_[3].csv", "id,day,price\nx,,\n")
    site.fail("prices")
    export(site, format="parquet", area="archive")
    archive(site)
    site.succeed("out")
    site.succeed("old")
    first = next(file for file in site.files() if file.name == "prices_1.csv")
    assert site.read("data", maintenance.restore(site.loaded(), first).path) == FIRST
    site.succeed("old")
    for file in site.files():
        if file.area == "trash":
            maintenance.purge(site.loaded(), file)

    assert [len(site.paths(area)) for area in AREAS] == [0, 0, 5, 0, 1]
    assert (prices(site), site.orphans()) == (LOADED, [])
    site.area("archive").system.get(f"{bucket}/archive", str(site.folder / "copy"), recursive=True)
    for folder in ("prices", "out"):
        assert as_text(through_duckdb(site.folder / "copy" / folder)) == LOADED


def test_a_pipeline_reads_a_glob_in_chunks_and_a_failed_write_leaves_nothing(site, bucket):
    site.put("a/1.csv", "id,v\n" + "".join(f"{number},{'x' * 60}\n" for number in range(100_000)), "data")
    source = {"path": f"s3://{bucket}/data/*/*.csv"}
    site.change(
        pipelines={"Orders": {"source": source, "chunking": {"rows": 40_000}, "destination": {"table": "orders"}}}
    )
    assert site.sync().chunks > 1
    assert site.database.run("SELECT COUNT(DISTINCT id), COUNT(*) FROM orders") == [(100_000, 100_000)]

    with pytest.raises(ZeroDivisionError), (site.area("data") / "half.csv").writing() as stream:
        stream.write(bytes(9 * 2**20)) / 0
    assert site.paths("data") == ["a/1.csv"]


def test_a_bucket_that_is_not_there_is_no_empty_inbox(site, bucket):
    feed(site)
    site.succeed("prices")
    site.change(storage={"inbox": f"s3://{bucket}-typo/inbox"})
    assert "The specified bucket does not exist" in site.fail("prices")
    inbox = site.area("inbox")
    for look in (inbox.files, (inbox / "a.csv").stamp, (inbox / "*.csv").matches):
        with pytest.raises(StorageError, match="bucket does not exist"):
            look()


def _listing(keys, token=None):
    more = f"<IsTruncated>true</IsTruncated><NextContinuationToken>{token}</NextContinuationToken>" if token else ""
    contents = "".join(f"<Contents><Key>{key}</Key><Size>1</Size></Contents>" for key in keys)
    return f"<ListBucketResult>{more}{contents}</ListBucketResult>"


@pytest.mark.parametrize("code", slow_except(["ExpiredToken", "InvalidAccessKeyId", "AccessDenied"], "ExpiredToken"))
def test_a_listing_has_all_its_pages_or_fails(site, web, monkeypatch, code):
    keys, refused = [f"inbox/prices_{number:04}.csv" for number in range(1001)], []

    def answer(request):
        if "list-type" not in request.query:
            return 404, {}, ""
        page = request.query.get("continuation-token", "first")
        if page in refused:
            return (
                400 if code == "ExpiredToken" else 403,
                {},
                f"<Error><Code>{code}</Code><Message>{code}</Message></Error>",
            )
        found = [key for key in keys if key.startswith(request.query["prefix"])]
        return _listing(found[1000:]) if page == "second" else _listing(found[:1000], "second" if found else None)

    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("S3_SECRET", PASSWORD)
    options = {"endpoint_url": web(answer).url, "key": "tester", "secret": "${S3_SECRET}", "use_listings_cache": True}
    site.change(storage={"options": {"s3": options}, "inbox": "s3://store/inbox"})
    feed(site)
    inbox = site.area("inbox")
    globs = [(inbox / pattern).matches for pattern in ("*.csv", "prices*", "**/*.csv")]
    listings = [inbox.files, lambda: inbox.files(pattern="prices*"), *globs]
    assert [len(listing()) for listing in listings] == [1001] * 5
    for page in ("second", "first"):
        refused.append(page)
        for listing in listings:
            with pytest.raises(StorageError, match=code):
                listing()
    assert code in site.fail("prices")
