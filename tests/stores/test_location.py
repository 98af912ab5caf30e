import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from airflow_xcom_offload.errors import SettingsError
from airflow_xcom_offload.stores.location import Location

HADOOP = "box@acct.dfs.core.windows.net"


@pytest.mark.parametrize(
    ("typed", "url", "conn_id"),
    [
        ("s3://My_Conn@lake/a/b", "s3://lake/a/b", "My_Conn"),
        ("  S3A://lake//a/./b/ \n", "s3://lake/a/b", None),
        ("'s3://aws@lake/'", "s3://lake", "aws"),
        ('" s3://lake/a "', "s3://lake/a", None),
        ("s3://@lake/a", "s3://lake/a", None),
        ("gcs://g@my.lake_1/données été/50%25", "gs://my.lake_1/données été/50%25", "g"),
        ("s3://lake/me@home/12:30", "s3://lake/me@home/12:30", None),
        ("az://wasb_default@box/a", "abfs://box/a", "wasb_default"),
        (f"abfss://{HADOOP}/a", f"abfs://{HADOOP}/a", None),
        ("wasbs://conn@box@Acct.blob.core.windows.net/a", f"abfs://{HADOOP}/a", "conn"),
        ("sftp://conn@host:2222/srv/me@home", "sftp://host:2222/srv/me@home", "conn"),
        ("hdfs:///xcom", "hdfs:///xcom", None),
        ("/opt/airflow/dags/../my xcom//", "file:///opt/airflow/my xcom", None),
        ("FILE:///srv/xcom", "file:///srv/xcom", None),
        ("file:/srv/xcom", "file:///srv/xcom", None),
        ("file://localhost/srv/xcom", "file:///srv/xcom", None),
        ("local:///srv/xcom", "file:///srv/xcom", None),
        ("~/xcom", f"file://{os.path.expanduser('~/xcom')}", None),
    ],
)
def test_location_is_read_as_people_type_it(typed, url, conn_id):
    location = Location.parse(typed)
    assert (location.url, location.conn_id) == (url, conn_id)


@pytest.mark.parametrize(
    ("typed", "reason"),
    [
        ("''", "empty"),
        ("xcom/data", "relative folder"),
        ("file://tmp/xcom", "three slashes"),
        ("/", "root"),
        ("s3://", "no bucket"),
        ("s3://conn@/a", "no bucket"),
        ("s3:/lake/a", "scheme://bucket"),
        ("s3://my lake/a", "not the name of a bucket"),
        ("s3://minio:9000/lake", "server's address"),
        ("s3://lake/a/../b", r"'\.\.'"),
        ("s3://lake/a\nb", "line break"),
        ("s3://lake/a,s3://lake/b", "more than one"),
        ("simplecache::s3://lake/a", "not one URL"),
        ("https://lake.s3.amazonaws.com/a", "web address"),
        ("abfs://acct.dfs.core.windows.net/box", "no container"),
    ],
)
def test_unusable_location_is_refused_with_the_reason(typed, reason):
    with pytest.raises(SettingsError, match=reason):
        Location.parse(typed)


@pytest.mark.parametrize(
    "typed",
    [
        "s3://key:hunter2@lake/a",
        "s3://key:hunter2/+x@lake/a",
        "s3://key:12/hunter2@lake/a",
        "s3:/key:hunter2@lake/a",
        "'s3://key:hunter2@lake/a",
        "key:hunter2@lake/a",
        "file://me:hunter2@host/a",
        "sftp://me:hun@ter2@host/a",
        "sftp://me:hunter2/a",
        "abfs://box/a?sig=hunter2",
        "AccountName=a;AccountKey=hunter2",
    ],
)
def test_secret_is_refused_and_never_echoed(typed):
    with pytest.raises(SettingsError) as caught:
        Location.parse(typed)
    assert "ter2" not in str(caught.value)


@given(
    st.sampled_from(["s3://", "s3://c@b/", "az://c@a.b/", "sftp://", "/", "file://"]),
    st.text("ab/.@: '%é\\~", max_size=12),
)
def test_url_names_the_same_place_again(start, rest):
    try:
        location = Location.parse(start + rest)
    except SettingsError:
        return
    assert Location.parse(location.url).url == location.url
    assert location.key_of(location.uri("a/b")) == "a/b"


@pytest.mark.parametrize("rest", ["", "/", "-other/a", "/../a", "/a/../../b", "//a", "/a\0"])
def test_uri_elsewhere_has_no_key(rest):
    assert Location.parse("s3://lake/xcom").key_of(f"s3://lake/xcom{rest}") is None
