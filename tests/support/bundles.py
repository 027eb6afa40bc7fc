"""Helpers that modify a bundle and recompute its hashes."""

import hashlib
import json


def edit_json(path, mutate):
    document = json.loads(path.read_bytes())
    mutate(document)
    path.write_text(json.dumps(document))


def rehash_bundle(bundle):
    def hash_file(name):
        return hashlib.sha256((bundle / name).read_bytes()).hexdigest()

    def update_hashes(manifest):
        for artifact in manifest["artifacts"]:
            if "sha256" in artifact:
                artifact["sha256"] = hash_file(artifact["path"])

    edit_json(bundle / "manifest.json", update_hashes)
    names = sorted(path.name for path in bundle.iterdir() if path.name != "SHA256SUMS")
    (bundle / "SHA256SUMS").write_text("".join(f"{hash_file(name)}  {name}\n" for name in names))


def read_all_text(directory):
    return "\n".join(path.read_text(errors="replace") for path in directory.rglob("*") if path.is_file())
