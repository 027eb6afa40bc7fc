"""Bundles stored as release assets. An asset is never replaced or deleted."""

import re
import tempfile
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from raghelm_action.github.artifacts import create_archive, extract_archive
from raghelm_action.github.client import Client
from raghelm_action.github.commits import READ_PERMISSION
from raghelm_action.github.event import Json

_WRITE_PERMISSION = "contents: write"
_MAX_RELEASES = 100


def find_release(client: Client, tag: str) -> Json | None:
    """Return the release for `tag`, or None.

    The lookup-by-tag endpoint omits drafts. The list endpoint includes them if the token has write access.
    """
    return next(
        (release for release in client.iter_items("releases", READ_PERMISSION) if release["tag_name"] == tag),
        None,
    )


def create_draft(client: Client, tag: str) -> Json:
    return client.send_json(
        "POST", "releases", _WRITE_PERMISSION, {"tag_name": tag, "name": tag, "draft": True}
    )


def attach_bundle(
    client: Client, release: Json, slug: str, run_id: str, bundle: Path, temp_directory: Path
) -> None:
    """Upload `bundle` as an asset of `release`. The asset name includes `run_id`, so another run of the same
    tag adds a second asset.
    """
    url = release["upload_url"].partition("{")[0]
    client.upload_asset(
        url, _WRITE_PERMISSION, f"raghelm-{slug}-{run_id}.zip", create_archive(bundle, temp_directory)
    )


def find_newest_bundle_asset(release: Json, slug: str) -> Json | None:
    name_pattern = re.compile(rf"raghelm-{re.escape(slug)}-\d{{8}}T\w+-\w+\.zip")
    # A failed upload leaves an empty asset whose state is not "uploaded".
    uploaded_assets = [
        asset
        for asset in release["assets"]
        if name_pattern.fullmatch(asset["name"]) and asset["state"] == "uploaded"
    ]
    return max(uploaded_assets, key=lambda asset: (asset["created_at"], asset["id"]), default=None)


def iter_published_releases(client: Client, slug: str) -> Iterator[tuple[str, Json | None]]:
    """Yield the tag and newest bundle asset, if any, of each published release, newest release first."""
    published = [
        release
        for release in islice(client.iter_items("releases", READ_PERMISSION), _MAX_RELEASES)
        if not release["draft"]
    ]
    for release in sorted(published, key=lambda release: release["published_at"], reverse=True):
        yield release["tag_name"], find_newest_bundle_asset(release, slug)


def fetch_asset(client: Client, asset: Json, temp_directory: Path) -> Path:
    archive = Path(tempfile.mkdtemp(dir=temp_directory), "asset.zip")
    client.download_file(
        f"releases/assets/{asset['id']}", READ_PERMISSION, archive, accept="application/octet-stream"
    )
    return extract_archive(archive)
