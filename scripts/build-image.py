#!/usr/bin/env python3
"""Write hostgate's image for amd64 and arm64 as an OCI archive, with what the Dockerfile gives it.

The same binaries always give the same archive.
"""

from __future__ import annotations

import argparse
import gzip
import hashlib
import io
import json
import tarfile
from pathlib import Path

ARCHITECTURES = ["amd64", "arm64"]
MEDIA = "application/vnd.oci.image"
RUN = {"User": "65532:65532", "Entrypoint": ["/hostgate"], "Env": ["HOSTGATE_AGENT_DIR=/agents"]}

Descriptor = dict[str, object]


def pack(entries: dict[str, bytes | str | None], mode: int) -> bytes:
    """Make a tar file. Bytes are a file, text is the target of a link, and None is a folder."""
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w", format=tarfile.USTAR_FORMAT) as archive:
        for name, content in entries.items():
            entry = tarfile.TarInfo(name)
            entry.mode = mode
            if isinstance(content, bytes):
                entry.size = len(content)
                archive.addfile(entry, io.BytesIO(content))
            else:
                entry.type = tarfile.SYMTYPE if content else tarfile.DIRTYPE
                entry.linkname = content or ""
                archive.addfile(entry)
    return packed.getvalue()


def digest(content: bytes) -> str:
    """Name content as OCI does."""
    return f"sha256:{hashlib.sha256(content).hexdigest()}"


class Layout:
    """The files of an OCI image layout."""

    def __init__(self) -> None:
        """Start without an image."""
        self.files: dict[str, bytes | str | None] = {
            "oci-layout": b'{"imageLayoutVersion":"1.0.0"}'
        }

    def add(self, kind: str, content: bytes) -> Descriptor:
        """Store a blob."""
        self.files[f"blobs/{digest(content).replace(':', '/')}"] = content
        return {"mediaType": f"{MEDIA}.{kind}", "digest": digest(content), "size": len(content)}

    def add_image(self, architecture: str, layers: list[bytes]) -> Descriptor:
        """Store the image for one architecture."""
        platform = {"os": "linux", "architecture": architecture}
        rootfs = {"type": "layers", "diff_ids": [digest(layer) for layer in layers]}
        config = json.dumps({**platform, "config": RUN, "rootfs": rootfs}).encode()
        manifest = document(
            "manifest",
            config=self.add("config.v1+json", config),
            layers=[self.add("layer.v1.tar+gzip", gzip.compress(it, 6, mtime=0)) for it in layers],
        )
        return {**self.add("manifest.v1+json", manifest), "platform": platform}


def document(kind: str, **fields: object) -> bytes:
    """Write a manifest or an index."""
    return json.dumps(
        {"schemaVersion": 2, "mediaType": f"{MEDIA}.{kind}.v1+json", **fields}
    ).encode()


def main() -> None:
    """Write the archive that the command line names."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "binaries", type=Path, help="the folder with hostgate-linux-amd64 and -arm64"
    )
    parser.add_argument("version")
    parser.add_argument("archive", type=Path)
    args = parser.parse_args()

    names = {architecture: f"hostgate-linux-{architecture}" for architecture in ARCHITECTURES}
    binaries = {f"agents/{name}": (args.binaries / name).read_bytes() for name in names.values()}
    agents = pack({"agents": None, **binaries}, 0o755)
    layout = Layout()
    images = [
        layout.add_image(architecture, [agents, pack({"hostgate": f"agents/{name}"}, 0o755)])
        for architecture, name in names.items()
    ]
    index = layout.add("index.v1+json", document("index", manifests=images))
    tagged = {**index, "annotations": {"org.opencontainers.image.ref.name": args.version}}
    layout.files["index.json"] = document("index", manifests=[tagged])
    args.archive.write_bytes(pack(layout.files, 0o644))


if __name__ == "__main__":
    main()
